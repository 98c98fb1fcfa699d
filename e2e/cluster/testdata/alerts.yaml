# For `promtool test rules`.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - name: a rollout raises no alert
    input_series:
      - {series: 'lockstep_leader{model_name="m", instance="a"}', values: 1x9 0x20}
      - {series: 'lockstep_leader{model_name="m", instance="b"}', values: 0x9 1x20}
      - {series: 'lockstep_group_up{model_name="m", instance="a", engine="0"}', values: 1x9 0x20}
      - {series: 'lockstep_group_up{model_name="m", instance="b", engine="0"}', values: 0x10 1x19}
      - {series: 'lockstep_standbys{model_name="m", instance="b"}', values: _x10 0x5 1x13}
      - {series: 'lockstep_http_requests_total{model_name="m", route="/health", status="503"}', values: 0+5x30}
      - {series: 'lockstep_http_requests_total{model_name="m", route="/v1/completions", status="200"}', values: 0+50x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 11m, exp_samples: []}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}
  - name: every rule fires for a cluster that has fallen apart
    input_series:
      - {series: 'lockstep_leader{model_name="m"}', values: 0x30}
      - {series: 'lockstep_group_up{model_name="m", engine="0"}', values: 0x30}
      - {series: 'lockstep_group_ranks{model_name="m", engine="0"}', values: 1x30}
      - {series: 'lockstep_group_ranks_wanted{model_name="m", engine="0"}', values: 2x30}
      - {series: 'lockstep_standbys{model_name="m"}', values: 0x30}
      - {series: 'lockstep_spare_workers{model_name="m"}', values: 1 0x29}
      - {series: 'lockstep_stalls_total{model_name="m", cause="frozen"}', values: 0+1x30}
      - {series: 'lockstep_http_requests_total{model_name="m", route="/v1/completions", status="503"}', values: 0+5x30}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 7}]
