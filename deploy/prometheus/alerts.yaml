# Load through rule_files. MeshdDown expects the scrape job to be named meshd.
groups:
  - name: meshd-daemon
    rules:
      - alert: MeshdDown
        expr: up{job="meshd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "meshd on {{ $labels.instance }} does not answer. If it was killed its limits hold, but no breaker opens and queues refuse."

      - alert: MeshdNotReady
        expr: meshd_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Not every rule is in force on {{ $labels.instance }}. See meshd status."

      - alert: MeshdNothingAttached
        expr: meshd_build_info unless on (job, instance) meshd_interface_attached
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No interface is attached on {{ $labels.instance }}, so nothing is guarded. See meshd doctor."

      - alert: MeshdReloadFailed
        expr: meshd_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs older rules than its config holds. See meshd check."

      - alert: MeshdNameUnresolved
        expr: meshd_unresolved_names > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A DNS name in a rule has no address on {{ $labels.instance }}, so calls to it are not guarded. See meshd status."

      - alert: MeshdCallsUnguarded
        expr: increase(meshd_untracked_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A full table is leaving calls unguarded on {{ $labels.instance }}."

      - alert: MeshdQueuesOverflowing
        expr: increase(meshd_queue_overflows_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Queues on {{ $labels.instance }} are refusing packets for want of memory."

      - alert: MeshdFleetServerAway
        expr: meshd_cluster_state{state="away"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the fleet's server, and keeps to an even share of each shared limit."

  - name: meshd-traffic
    rules:
      - alert: MeshdBreakerOpen
        expr: meshd_breaker_state{state="closed"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of {{ $labels.rule }} for {{ $labels.endpoint }} is not closing on {{ $labels.instance }}."

      - alert: MeshdBreakerLeftForced
        expr: meshd_breaker_forced == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A breaker of {{ $labels.rule }} has been forced for an hour on {{ $labels.instance }}. See meshd breaker auto."

      - alert: MeshdBulkheadNearlyFull
        expr: avg_over_time(meshd_bulkhead_slots[5m]) / meshd_bulkhead_max_slots > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rule }} uses over 90% of its {{ $labels.unit }} on {{ $labels.instance }}."

      - alert: MeshdRefusingMuch
        expr: |
          sum without (mode, reason) (rate(meshd_refused_total{mode="enforce",reason!="breaker"}[5m]))
            > rate(meshd_admitted_total[5m]) / 3
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.rule }} refuses over a quarter of its traffic on {{ $labels.instance }}. meshd status says whose."

      - alert: MeshdNotHTTP
        expr: increase(meshd_unframed_total[5m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.rule }} keeps meeting traffic that is not plaintext HTTP/1.x on {{ $labels.instance }}. TLS and HTTP/2 need a tcp rule."
