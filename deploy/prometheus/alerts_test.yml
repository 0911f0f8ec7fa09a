# promtool test rules alerts_test.yml
# Each case has series that must fire and near misses that must not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="resque-bridge", instance="a"}', values: 0x60 }
      - { series: 'up{job="resque-bridge", instance="b"}', values: 1x60 }
    alert_rule_test:
      - alertname: BridgeDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, job: resque-bridge, instance: a }
            exp_annotations: { summary: a cannot be scraped }

  - interval: 1m
    input_series:
      - { series: 'up{job="resque-bridge", instance="a"}', values: 0x60 }
      - { series: 'up{job="resque-bridge", instance="b"}', values: 1x40 stale }
    alert_rule_test:
      - { alertname: BridgeAbsent, eval_time: 30m }
      - alertname: BridgeAbsent
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No resque-bridge process answers }

  - interval: 1m
    input_series:
      - { series: 'bridge_redis_up{job="down", instance="a"}', values: 0x60 }
      - { series: 'bridge_redis_up{job="up", instance="b"}', values: 0x60 }
      - { series: 'bridge_redis_up{job="up", instance="c"}', values: 1x60 }
    alert_rule_test:
      - alertname: BridgeRedisDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, job: down }
            exp_annotations: { summary: No process can reach Redis }

  - interval: 1m
    input_series:
      - { series: 'bridge_redis_errors_total{instance="a"}', values: 0+5x60 }
      - { series: 'bridge_redis_errors_total{instance="blip"}', values: 0x56 3x3 }
    alert_rule_test:
      - alertname: BridgeRedisErrors
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Calls to Redis keep failing on a }

  - interval: 1m
    input_series:
      - { series: 'bridge_jobs_refused_total{status="503"}', values: 0+5x60 }
      - { series: 'bridge_jobs_refused_total{status="429"}', values: 7x60 }
      - { series: 'bridge_jobs_refused_total{status="422"}', values: 0+5x60 }
    alert_rule_test:
      - alertname: BridgeRefusingJobs
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, status: "503" }
            exp_annotations: { summary: The gateway is refusing jobs with 503 }

  - interval: 1m
    input_series:
      - { series: 'bridge_breaker_open{route="hook", instance="a"}', values: 1x60 }
      - { series: 'bridge_breaker_open{route="hook", instance="b"}', values: 1x60 }
      - { series: 'bridge_breaker_open{route="blip"}', values: 0x57 1x2 }
    alert_rule_test:
      - alertname: BridgeTargetDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, route: hook }
            exp_annotations: { summary: The target of route hook is down }

  - interval: 1m
    input_series:
      - { series: 'bridge_route_processes{route="hook"}', values: 0x60 }
      - { series: 'bridge_route_processes{route="served"}', values: 2x60 }
    alert_rule_test:
      - alertname: BridgeRouteUnserved
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, route: hook }
            exp_annotations: { summary: No process runs route hook }

  - interval: 1m
    input_series:
      - { series: 'bridge_route_paused{route="hook"}', values: 1x60 }
      - { series: 'bridge_route_paused{route="lately"}', values: 0x49 1x10 }
    alert_rule_test:
      - alertname: BridgeRoutePaused
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, route: hook }
            exp_annotations: { summary: Route hook has been paused for 30 minutes }

  - interval: 1m
    input_series:
      - { series: 'bridge_queue_length{queue="mail"}', values: 1000+100x60 }
      - { series: 'bridge_queue_length{queue="draining"}', values: 90000-100x60 }
      - { series: 'bridge_queue_length{queue="short"}', values: 0+1x60 }
    alert_rule_test:
      - alertname: BridgeBacklog
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, queue: mail }
            exp_annotations: { summary: Queue mail is long and not shrinking }

  - interval: 1m
    input_series:
      - { series: 'bridge_outcomes_total{route="hook", outcome="retrying"}', values: 0+5x60 }
      - { series: 'bridge_outcomes_total{route="hook", outcome="succeeded"}', values: 0+5x60 }
      - { series: 'bridge_outcomes_total{route="fine", outcome="retrying"}', values: 0+5x60 }
      - { series: 'bridge_outcomes_total{route="fine", outcome="succeeded"}', values: 0+50x60 }
      - { series: 'bridge_outcomes_total{route="idle", outcome="retrying"}', values: 0x60 }
    alert_rule_test:
      - alertname: BridgeJobsFailing
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, route: hook }
            exp_annotations: { summary: Over a quarter of the attempts on route hook fail }

  - interval: 1m
    input_series:
      - { series: 'bridge_outcomes_total{route="hook", outcome="buried"}', values: 0x55 1x4 }
      - { series: 'bridge_outcomes_total{route="earlier", outcome="buried"}', values: 0x10 1x49 }
    alert_rule_test:
      - alertname: BridgeJobsBuried
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, route: hook }
            exp_annotations: { summary: Jobs on route hook failed for good }

  - interval: 1m
    input_series:
      - { series: 'bridge_lease_lapses_total{route="hook"}', values: 0+1x60 }
      - { series: 'bridge_lease_lapses_total{route="one-crash"}', values: 0x52 16x7 }
    alert_rule_test:
      - alertname: BridgeLeasesLapsing
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, route: hook }
            exp_annotations: { summary: Leases on route hook keep running out }

  - interval: 1m
    input_series:
      - { series: 'bridge_held_jobs{queue="gone", state="retrying"}', values: 3x60 }
      - { series: 'bridge_held_jobs{queue="plain", state="delayed"}', values: 3x60 }
      - { series: 'bridge_held_jobs{queue="hook", route="hook", state="retrying"}', values: 3x60 }
    alert_rule_test:
      - alertname: BridgeJobsStranded
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, queue: gone }
            exp_annotations: { summary: Queue gone has held jobs but no route }
