# For `promtool test rules`.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - name: a rollout raises no alert
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{model_name="m", instance="a"}', values: 1x9 0x20}
      - {series: 'lockstep_leader{model_name="m", instance="b"}', values: 0x9 1x20}
      - {series: 'lockstep_group_up{model_name="m", instance="a", engine="0"}', values: 1x9 0x20}
      - {series: 'lockstep_group_up{model_name="m", instance="b", engine="0"}', values: 0x10 1x19}
      - {series: 'lockstep_standbys{model_name="m", instance="b"}', values: _x10 0x5 1x13}
      - {series: 'lockstep_http_requests_total{model_name="m", route="/health", status="503"}', values: 0+5x30}
      - {series: 'lockstep_http_requests_total{model_name="m", route="/v1/completions", status="200"}', values: 0+50x30}
    alert_rule_test:
      - {alertname: LockstepHasNoLeader, eval_time: 11m, exp_alerts: []}
      - {alertname: LockstepServesNothing, eval_time: 11m, exp_alerts: []}
      - {alertname: LockstepGroupLacksRanks, eval_time: 11m, exp_alerts: []}
      - {alertname: LockstepHasNoStandby, eval_time: 11m, exp_alerts: []}
      - {alertname: LockstepHasLostItsSpares, eval_time: 11m, exp_alerts: []}
      - {alertname: LockstepStalled, eval_time: 11m, exp_alerts: []}
      - {alertname: LockstepFailsRequests, eval_time: 11m, exp_alerts: []}
  - name: every rule fires for a cluster that has fallen apart
    interval: 1m
    input_series:
      - {series: 'lockstep_leader{model_name="m"}', values: 0x30}
      - {series: 'lockstep_group_up{model_name="m", engine="0"}', values: 0x30}
      - {series: 'lockstep_group_ranks{model_name="m", engine="0"}', values: 1x30}
      - {series: 'lockstep_group_ranks_wanted{model_name="m", engine="0"}', values: 2x30}
      - {series: 'lockstep_standbys{model_name="m"}', values: 0x30}
      - {series: 'lockstep_spare_workers{model_name="m"}', values: 1 0x29}
      - {series: 'lockstep_stalls_total{model_name="m", cause="frozen"}', values: 0+1x30}
      - {series: 'lockstep_http_requests_total{model_name="m", route="/v1/completions", status="503"}', values: 0+5x30}
    alert_rule_test:
      - alertname: LockstepHasNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model_name: m, severity: critical}
            exp_annotations: {summary: "No coordinator leads. Check NATS and JetStream's quorum."}
      - alertname: LockstepServesNothing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model_name: m, severity: critical}
            exp_annotations: {summary: "No group serves. `lockstep status` says why."}
      - alertname: LockstepGroupLacksRanks
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model_name: m, severity: warning, engine: "0"}
            exp_annotations: {summary: "A group has fewer ranks than its layout. Start a worker."}
      - alertname: LockstepHasNoStandby
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model_name: m, severity: warning}
            exp_annotations: {summary: "The leader has no standby. Start another coordinator."}
      - alertname: LockstepHasLostItsSpares
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model_name: m, severity: warning}
            exp_annotations: {summary: "There was a spare worker today, and now there is none."}
      - alertname: LockstepStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model_name: m, severity: warning, cause: frozen}
            exp_annotations: {summary: "A group has stalled. `lockstep trace` names the rank."}
      - alertname: LockstepFailsRequests
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model_name: m, severity: critical}
            exp_annotations: {summary: "More than 1% of requests end in a server error."}
