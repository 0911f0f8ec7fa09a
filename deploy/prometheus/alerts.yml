# docs/operations.md says what each alert means and what to do.
# Gauges read from Redis are the same in every process, hence `max`. Counters are per process, hence `sum`.
groups:
  - name: resque-bridge
    rules:
      - alert: BridgeDown
        expr: up{job="resque-bridge"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: BridgeAbsent
        expr: absent(up{job="resque-bridge"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No resque-bridge process answers"

      - alert: BridgeRedisDown
        expr: max by (job) (bridge_redis_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No process can reach Redis"

      - alert: BridgeRedisErrors
        expr: rate(bridge_redis_errors_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Calls to Redis keep failing on {{ $labels.instance }}"

      - alert: BridgeRefusingJobs
        expr: sum by (job, status) (rate(bridge_jobs_refused_total{status=~"429|503"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The gateway is refusing jobs with {{ $labels.status }}"

      - alert: BridgeTargetDown
        expr: max by (job, route) (bridge_breaker_open) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The target of route {{ $labels.route }} is down"

      - alert: BridgeRouteUnserved
        expr: max by (job, route) (bridge_route_processes) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No process runs route {{ $labels.route }}"

      - alert: BridgeRoutePaused
        expr: max by (job, route) (bridge_route_paused) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} has been paused for 30 minutes"

      - alert: BridgeBacklog
        expr: >-
          max by (job, queue) (bridge_queue_length) > 1000
          and max by (job, queue) (deriv(bridge_queue_length[15m])) >= 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} is long and not shrinking"

      - alert: BridgeJobsFailing
        expr: >-
          sum by (job, route) (rate(bridge_outcomes_total{outcome="retrying"}[5m]))
          / sum by (job, route) (rate(bridge_outcomes_total{outcome=~"succeeded|retrying|buried"}[5m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the attempts on route {{ $labels.route }} fail"

      - alert: BridgeJobsBuried
        expr: sum by (job, route) (increase(bridge_outcomes_total{outcome="buried"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs on route {{ $labels.route }} failed for good"

      - alert: BridgeLeasesLapsing
        expr: sum by (job, route) (increase(bridge_lease_lapses_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Leases on route {{ $labels.route }} keep running out"

      - alert: BridgeJobsStranded
        expr: max by (job, queue) (bridge_held_jobs{route="", state!="delayed"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Queue {{ $labels.queue }} has held jobs but no route"
