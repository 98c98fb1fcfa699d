# Prometheus alert rules. Scrape every coordinator: only the one that leads reports groups and workers.
# If several clusters serve one model name, add the label that tells them apart to each `by`.
groups:
  - name: lockstep
    rules:
      - alert: LockstepHasNoLeader
        expr: max by (model_name) (lockstep_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No coordinator leads. Check NATS and JetStream's quorum."}
      - alert: LockstepServesNothing
        expr: max by (model_name) (lockstep_group_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No group serves. `lockstep status` says why."}
      - alert: LockstepGroupLacksRanks
        expr: max by (model_name, engine) (lockstep_group_ranks_wanted - lockstep_group_ranks) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A group has fewer ranks than its layout. Start a worker."}
      - alert: LockstepHasNoStandby
        expr: max by (model_name) (lockstep_standbys) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The leader has no standby. Start another coordinator."}
      - alert: LockstepHasLostItsSpares
        expr: max by (model_name) (lockstep_spare_workers) == 0 and max by (model_name) (max_over_time(lockstep_spare_workers[1d])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "There was a spare worker today, and now there is none."}
      - alert: LockstepStalled
        expr: sum by (model_name, cause) (increase(lockstep_stalls_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A group has stalled. `lockstep trace` names the rank."}
      - alert: LockstepFailsRequests
        expr: >-
          sum by (model_name) (rate(lockstep_http_requests_total{status=~"5..", route!~".*(health|ping)"}[5m]))
          / sum by (model_name) (rate(lockstep_http_requests_total{route!~".*(health|ping|metrics|debug/)"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "More than 1% of requests end in a server error."}
