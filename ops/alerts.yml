# Alert rules for Prometheus. They expect the scrape job to be named "tailrace".
# docs/operations.md says what each one means, and what to do.
groups:
  - name: tailrace
    rules:
      - alert: TailraceDown
        expr: up{job="tailrace"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. The last message in its log names the cause."

      - alert: TailraceSourceDisconnected
        expr: tailrace_source_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its source. tailrace status shows the error."

      - alert: TailraceStateUnavailable
        expr: tailrace_state_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its state database. Its log has the error."

      - alert: TailraceNoStandby
        expr: tailrace_standbys == 0 and tailrace_holder == 1 and max_over_time(tailrace_standbys[1d]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no standby left to take over from it."

      - alert: TailraceLagging
        expr: tailrace_lag_seconds > 60 unless on (job, instance) tailrace_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind. tailrace top names the bottleneck."

      - alert: TailraceStoreFilling
        expr: tailrace_store_bytes / tailrace_store_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."

      # Use an average, because a slow destination frees a little space between some scrapes.
      - alert: TailraceStoreFull
        expr: avg_over_time(tailrace_store_full[5m]) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} is full, so all destinations wait for the slowest."

      - alert: TailraceCursorBehind
        expr: tailrace_cursor_behind_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cursor }} has not taken changes from {{ $value | humanizeDuration }} ago."

      - alert: TailraceDestinationUnavailable
        expr: tailrace_cursor_unavailable_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cursor }} is unavailable. tailrace status shows the error."

      - alert: TailraceDestinationParked
        expr: tailrace_cursor_parked == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cursor }} is parked, and gets no changes. tailrace status shows the error."

      - alert: TailraceTablesStale
        expr: tailrace_cursor_stale_tables > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Tables of {{ $labels.cursor }} differ from the source. tailrace status names them."

      - alert: TailraceHandlerStuck
        expr: tailrace_hook_seconds > 60
        labels: {severity: warning}
        annotations:
          summary: "A handler of {{ $labels.instance }} has spent {{ $value | humanizeDuration }} on one batch."

      - alert: TailraceRestarting
        expr: sum without (role) (increase(tailrace_restarts_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Processes of {{ $labels.instance }} keep dying or hanging."

      - alert: TailracePaused
        expr: tailrace_paused == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still paused, while its source's logs expire."
