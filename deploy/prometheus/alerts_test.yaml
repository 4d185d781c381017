# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]

tests:
  - name: a daemon stops answering; other jobs are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="meshd",instance="a"}', values: 1x4 0x10}
      - {series: 'up{job="node",instance="a"}', values: 0x15}
    alert_rule_test:
      - {alertname: MeshdDown, eval_time: 6m}
      - alertname: MeshdDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: meshd}
            exp_annotations:
              summary: "meshd on a does not answer. If it was killed its limits hold, but no breaker opens and queues refuse."

  - name: a daemon never gets ready; a slow start is no alarm
    interval: 1m
    input_series:
      - {series: 'meshd_ready{instance="a"}', values: 0x10}
      - {series: 'meshd_ready{instance="b"}', values: 0 1x10}
    alert_rule_test:
      - {alertname: MeshdNotReady, eval_time: 4m}
      - alertname: MeshdNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "Not every rule is in force on a. See meshd status."

  - name: one host of two has no hook
    interval: 1m
    input_series:
      - {series: 'meshd_build_info{instance="a"}', values: 1x10}
      - {series: 'meshd_build_info{instance="b"}', values: 1x10}
      - {series: 'meshd_interface_attached{instance="b",interface="eth0",hook="tcx"}', values: 1x10}
    alert_rule_test:
      - {alertname: MeshdNothingAttached, eval_time: 4m}
      - alertname: MeshdNothingAttached
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "No interface is attached on a, so nothing is guarded. See meshd doctor."

  - name: a bad config stays; one that is mended is no alarm
    interval: 1m
    input_series:
      - {series: 'meshd_last_reload_successful{instance="a"}', values: 1 0x10}
      - {series: 'meshd_last_reload_successful{instance="b"}', values: 1 0 0 1x10}
    alert_rule_test:
      - {alertname: MeshdReloadFailed, eval_time: 5m}
      - alertname: MeshdReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a runs older rules than its config holds. See meshd check."

  - name: a name never resolves
    interval: 1m
    input_series:
      - {series: 'meshd_unresolved_names{instance="a"}', values: 1x10}
      - {series: 'meshd_unresolved_names{instance="b"}', values: 1 0x10}
    alert_rule_test:
      - {alertname: MeshdNameUnresolved, eval_time: 4m}
      - alertname: MeshdNameUnresolved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "A DNS name in a rule has no address on a, so calls to it are not guarded. See meshd status."

  - name: a table fills
    interval: 1m
    input_series:
      - {series: 'meshd_untracked_total{instance="a"}', values: 0x5 9x5}
    alert_rule_test:
      - {alertname: MeshdCallsUnguarded, eval_time: 5m}
      - alertname: MeshdCallsUnguarded
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "A full table is leaving calls unguarded on a."

  - name: overflow goes on; one burst at a restart is no alarm
    interval: 1m
    input_series:
      - {series: 'meshd_queue_overflows_total{instance="a"}', values: 0+50x15}
      - {series: 'meshd_queue_overflows_total{instance="b"}', values: 0 50x15}
    alert_rule_test:
      - {alertname: MeshdQueuesOverflowing, eval_time: 9m}
      - alertname: MeshdQueuesOverflowing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Queues on a are refusing packets for want of memory."

  - name: the server goes away
    interval: 1m
    input_series:
      - {series: 'meshd_cluster_state{instance="a",state="away"}', values: 0 0 1x10}
      - {series: 'meshd_cluster_state{instance="a",state="sharing"}', values: 1 1 0x10}
    alert_rule_test:
      - {alertname: MeshdFleetServerAway, eval_time: 3m}
      - alertname: MeshdFleetServerAway
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, state: away}
            exp_annotations:
              summary: "a cannot reach the fleet's server, and keeps to an even share of each shared limit."

  - name: a breaker goes between open and half-open; one that recovers is no alarm
    interval: 1m
    input_series:
      - {series: 'meshd_breaker_state{instance="a",rule="db",endpoint="10.0.0.5:5432",state="closed"}', values: 1 0x10}
      - {series: 'meshd_breaker_state{instance="a",rule="db",endpoint="10.0.0.5:5432",state="open"}', values: 0 1 0 1 0 1 0}
      - {series: 'meshd_breaker_state{instance="a",rule="db",endpoint="10.0.0.6:5432",state="closed"}', values: 1 0 1x10}
    alert_rule_test:
      - {alertname: MeshdBreakerOpen, eval_time: 2m}
      - alertname: MeshdBreakerOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, rule: db, endpoint: "10.0.0.5:5432", state: closed}
            exp_annotations:
              summary: "The breaker of db for 10.0.0.5:5432 is not closing on a."

  - name: an order is forgotten
    interval: 1m
    input_series:
      - {series: 'meshd_breaker_forced{instance="a",rule="db"}', values: 1x70}
    alert_rule_test:
      - {alertname: MeshdBreakerLeftForced, eval_time: 59m}
      - alertname: MeshdBreakerLeftForced
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, rule: db}
            exp_annotations:
              summary: "A breaker of db has been forced for an hour on a. See meshd breaker auto."

  - name: one bulkhead of two fills
    interval: 1m
    input_series:
      - {series: 'meshd_bulkhead_slots{instance="a",rule="db",unit="connections"}', values: 19x10}
      - {series: 'meshd_bulkhead_max_slots{instance="a",rule="db",unit="connections"}', values: 20x10}
      - {series: 'meshd_bulkhead_slots{instance="a",rule="api",unit="requests"}', values: 10x10}
      - {series: 'meshd_bulkhead_max_slots{instance="a",rule="api",unit="requests"}', values: 20x10}
    alert_rule_test:
      - {alertname: MeshdBulkheadNearlyFull, eval_time: 4m}
      - alertname: MeshdBulkheadNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, rule: db, unit: connections}
            exp_annotations:
              summary: "db uses over 90% of its connections on a."

  - name: refusals add up over reasons; shadow ones do not count
    interval: 1m
    input_series:
      - {series: 'meshd_admitted_total{instance="a",rule="api"}', values: 0+600x15}
      - {series: 'meshd_refused_total{instance="a",rule="api",mode="enforce",reason="token_bucket"}', values: 0+150x15}
      - {series: 'meshd_refused_total{instance="a",rule="api",mode="enforce",reason="bulkhead"}', values: 0+150x15}
      - {series: 'meshd_admitted_total{instance="a",rule="trial"}', values: 0+600x15}
      - {series: 'meshd_refused_total{instance="a",rule="trial",mode="shadow",reason="token_bucket"}', values: 0+600x15}
    alert_rule_test:
      - {alertname: MeshdRefusingMuch, eval_time: 9m}
      - alertname: MeshdRefusingMuch
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, rule: api}
            exp_annotations:
              summary: "api refuses over a quarter of its traffic on a. meshd status says whose."

  - name: an http rule sits on a TLS port
    interval: 1m
    input_series:
      - {series: 'meshd_unframed_total{instance="a",rule="api"}', values: 0+5x40}
    alert_rule_test:
      - {alertname: MeshdNotHTTP, eval_time: 29m}
      - alertname: MeshdNotHTTP
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: info, instance: a, rule: api}
            exp_annotations:
              summary: "api keeps meeting traffic that is not plaintext HTTP/1.x on a. TLS and HTTP/2 need a tcp rule."
