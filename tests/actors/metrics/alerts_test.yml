# Unit tests of the alert rules, for `promtool test rules`.
rule_files: [../../../ops/alerts.yml]
evaluation_interval: 1m
tests:
  # Lag alerts only when it lasts, and not during a pause.
  - interval: 1m
    input_series:
      - {series: 'tailrace_lag_seconds{job="tailrace",instance="late"}', values: 120x10}
      - {series: 'tailrace_lag_seconds{job="tailrace",instance="spike"}', values: 0 0 0 0 900 900 0x5}
      - {series: 'tailrace_lag_seconds{job="tailrace",instance="paused"}', values: 120x10}
      - {series: 'tailrace_paused{job="tailrace",instance="paused"}', values: 1x10}
      - {series: 'tailrace_paused{job="tailrace",instance="late"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: TailraceLagging}
      - eval_time: 5m
        alertname: TailraceLagging
        exp_alerts:
          - exp_labels: {job: tailrace, instance: late, severity: warning}
            exp_annotations: {summary: late is 2m 0s behind. tailrace top names the bottleneck.}

  # A store that is freed now and then is still full.
  - interval: 1m
    input_series:
      - {series: 'tailrace_store_full{instance="slow"}', values: 1 1 1 0 1 1 1 0 1 1 1}
      - {series: 'tailrace_store_full{instance="burst"}', values: 0 0 0 1 0 0 0 1 0 0 0}
    alert_rule_test:
      - eval_time: 10m
        alertname: TailraceStoreFull
        exp_alerts:
          - exp_labels: {instance: slow, severity: critical}
            exp_annotations: {summary: "The store of slow is full, so all destinations wait for the slowest."}

  # Restarts add up over roles, and a new run is not one.
  - interval: 1m
    input_series:
      - {series: 'tailrace_restarts_total{instance="dying",role="worker"}', values: 0x15 1 2x4}
      - {series: 'tailrace_restarts_total{instance="dying",role="sink"}', values: 0x17 1x3}
      - {series: 'tailrace_restarts_total{instance="rerun",role="worker"}', values: 9x15 0x5}
    alert_rule_test:
      - {eval_time: 17m, alertname: TailraceRestarting}
      - eval_time: 20m
        alertname: TailraceRestarting
        exp_alerts:
          - exp_labels: {instance: dying, severity: warning}
            exp_annotations: {summary: Processes of dying keep dying or hanging.}

  # A destination that its first retry brings back raises no alert, and neither does a repair that ends in time.
  - interval: 1m
    input_series:
      - {series: 'tailrace_cursor_parked{cursor="refuses"}', values: 0 1x5}
      - {series: 'tailrace_cursor_parked{cursor="recovers"}', values: 0 0 1 0x3}
      - {series: 'tailrace_cursor_stale_tables{cursor="stuck"}', values: 2x61}
      - {series: 'tailrace_cursor_stale_tables{cursor="repaired"}', values: 2x30 0x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: TailraceDestinationParked
        exp_alerts:
          - exp_labels: {cursor: refuses, severity: critical}
            exp_annotations: {summary: "refuses is parked, and gets no changes. tailrace status shows the error."}
      - eval_time: 60m
        alertname: TailraceTablesStale
        exp_alerts:
          - exp_labels: {cursor: stuck, severity: warning}
            exp_annotations: {summary: Tables of stuck differ from the source. tailrace status names them.}

  # Only our own job's targets count as down.
  - interval: 1m
    input_series:
      - {series: 'up{job="tailrace",instance="gone"}', values: 1 0x5}
      - {series: 'up{job="other",instance="gone"}', values: 0x6}
    alert_rule_test:
      - eval_time: 3m
        alertname: TailraceDown
        exp_alerts:
          - exp_labels: {job: tailrace, instance: gone, severity: critical}
            exp_annotations: {summary: gone does not answer. The last message in its log names the cause.}

  # A run that never had a standby does not miss one.
  - interval: 1m
    input_series:
      - {series: 'tailrace_standbys{instance="left"}', values: 1 0x12}
      - {series: 'tailrace_holder{instance="left"}', values: 0 1x12}
      - {series: 'tailrace_standbys{instance="single"}', values: 0x13}
      - {series: 'tailrace_holder{instance="single"}', values: 1x13}
    alert_rule_test:
      - eval_time: 12m
        alertname: TailraceNoStandby
        exp_alerts:
          - exp_labels: {instance: left, severity: warning}
            exp_annotations: {summary: left has no standby left to take over from it.}
