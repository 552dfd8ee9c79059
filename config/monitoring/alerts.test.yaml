# promtool test rules config/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy leader and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'syncer_leader{job="syncer",pod="a"}', values: 1x70}
      - {series: 'syncer_leader{job="syncer",pod="b"}', values: 0x70}
      - {series: 'syncer_policy_ready{policy="db"}', values: 0x5 1x65}
      - {series: 'syncer_held_deletions{policy="db"}', values: 0x70}
      - {series: 'syncer_watch_last_seen_timestamp_seconds{policy="db"}', values: -120+60x70}
      - {series: 'syncer_writes_total{policy="db",result="ok"}', values: 0+50x70}
      - {series: 'syncer_writes_total{policy="db",result="conflict"}', values: 0+50x70}
      - {series: 'syncer_writes_total{policy="db",result="error"}', values: 0+1x70}
      - {series: 'syncer_queue_depth{policy="db"}', values: 5000x5 3x65}
      # A ten-minute token that is renewed, and a ten-year certificate with half a year left.
      - {series: 'syncer_credential_issued_timestamp_seconds{policy="db"}', values: -300+60x70}
      - {series: 'syncer_credential_expiry_timestamp_seconds{policy="db"}', values: 300+60x70}
      - {series: 'syncer_credential_issued_timestamp_seconds{policy="web"}', values: -300000000x70}
      - {series: 'syncer_credential_expiry_timestamp_seconds{policy="web"}', values: 15000000x70}
      - {series: 'syncer_problems{policy="db"}', values: 0x70}
      - {series: 'syncer_recreated_total{policy="db"}', values: 0x70}
      - {series: 'syncer_objects{policy="db",state="full"}', values: 9x70}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[70m])', eval_time: 70m, exp_samples: []}

  - name: silence raises SyncerDown alone
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="SyncerDown"}', value: 1}]

  - name: a shard that goes silent raises SyncerShardDown, and a replaced pod does not
    interval: 1m
    input_series:
      - {series: 'syncer_leader{job="syncer-eu",pod="a"}', values: 1x10 stale}
      - {series: 'syncer_leader{job="syncer-eu",pod="b"}', values: _x12 1x600 stale}
      - {series: 'syncer_leader{job="syncer-us",pod="c"}', values: 1x20 stale}
      - {series: 'syncer_leader{job="syncer-us",pod="d"}', values: 0x20 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[25m])', eval_time: 25m, exp_samples: []}
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 27m
        exp_samples: [{labels: '{alertname="SyncerShardDown",job="syncer-us"}', value: 1}]
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 10h
        exp_samples: [{labels: '{alertname="SyncerShardDown",job="syncer-us"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11h
        exp_samples: [{labels: '{alertname="SyncerDown"}', value: 1}]

  - name: a copy that is made again raises an alert for an hour, also before the first scrape
    interval: 1m
    input_series:
      - {series: 'syncer_leader{job="syncer",pod="a"}', values: 1x200}
      - {series: 'syncer_recreated_total{policy="db",pod="a"}', values: 0x99 1x100}
      - {series: 'syncer_recreated_total{policy="web",pod="b"}', values: _x100 2x100}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 95m, exp_samples: []}
      - expr: count by (alertname, policy) (ALERTS{alertstate="firing"})
        eval_time: 105m
        exp_samples:
          - {labels: '{alertname="SyncerCopyRecreated",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerCopyRecreated",policy="web"}', value: 1}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 170m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'syncer_leader{job="syncer-eu",pod="a"}', values: 1x70}
      - {series: 'syncer_leader{job="syncer-us",pod="b"}', values: 0x70}
      - {series: 'syncer_leader{job="syncer-us",pod="c"}', values: 0x70}
      - {series: 'syncer_policy_ready{policy="db"}', values: 0x70}
      - {series: 'syncer_held_deletions{policy="db"}', values: 25x70}
      - {series: 'syncer_fan_out_ready{fan_out="baseline"}', values: 0x70}
      - {series: 'syncer_fan_out_targets{fan_out="baseline",state="problem"}', values: 1x70}
      - {series: 'syncer_watch_last_seen_timestamp_seconds{policy="db"}', values: 60x70}
      - {series: 'syncer_writes_total{policy="db",verb="create",result="ok"}', values: 0+4x70}
      - {series: 'syncer_writes_total{policy="db",verb="update",result="error"}', values: 0+1x70}
      - {series: 'syncer_queue_depth{policy="db"}', values: 500x70}
      - {series: 'syncer_credential_issued_timestamp_seconds{policy="db"}', values: -80000x70}
      - {series: 'syncer_credential_expiry_timestamp_seconds{policy="db"}', values: 6400x70}
      - {series: 'syncer_problems{policy="db"}', values: 1x70}
      - {series: 'syncer_objects{policy="db",state="orphaned"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname, job, policy) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="SyncerNoLeader",job="syncer-us"}', value: 1}
          - {labels: '{alertname="SyncerPolicyNotReady",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerDeletionsHeld",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerFanOutStuck"}', value: 1}
          - {labels: '{alertname="SyncerFanOutProblems"}', value: 1}
          - {labels: '{alertname="SyncerWatchSilent",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerCredentialExpiring",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerWritesFailing",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerBacklog",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerObjectProblems",policy="db"}', value: 1}
          - {labels: '{alertname="SyncerOrphans",policy="db"}', value: 1}
