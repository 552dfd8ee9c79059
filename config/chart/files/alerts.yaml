# Prometheus alert rules. The chart installs them as a PrometheusRule with monitoring.prometheusRule=true.
groups:
  - name: syncer
    rules:
      - alert: SyncerDown
        expr: absent(syncer_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No syncer reports metrics
          description: Nothing is being synced, or nothing is being scraped. Check the operator's pods.
      - alert: SyncerShardDown
        # A shard with no pods has no series, so it is known by its past. With none left, SyncerDown fires.
        expr: |
          (max by (namespace, job) (max_over_time(syncer_leader[1d])) unless max by (namespace, job) (syncer_leader))
            and on () syncer_leader
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} reports metrics
          description: Its policies are not being synced. Check its pods. If the shard was removed, silence this for a day.
      - alert: SyncerNoLeader
        expr: max without (instance, pod) (syncer_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} holds the Lease
          description: Its policies are not being synced. The pods' logs say why the Lease cannot be taken.
      - alert: SyncerPolicyNotReady
        expr: max without (instance, pod) (syncer_policy_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: SyncPolicy {{ $labels.policy }} is not ready
          description: kubectl describe syncpolicy {{ $labels.policy }} gives the reason and the remedy.
      - alert: SyncerFanOutStuck
        expr: max without (instance, pod) (syncer_fan_out_ready) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: SyncFanOut {{ $labels.fan_out }} has not finished rolling out
          description: syncer status syncfanout/{{ $labels.fan_out }} names the targets that it waits for.
      - alert: SyncerFanOutProblems
        expr: max without (instance, pod, state) (syncer_fan_out_targets{state="problem"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: SyncFanOut {{ $labels.fan_out }} has {{ $value }} targets with a problem
          description: Its status.problems names them.
      - alert: SyncerDeletionsHeld
        expr: max without (instance, pod) (syncer_held_deletions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: SyncPolicy {{ $labels.policy }} holds {{ $value }} deletions
          description: syncer deletions {{ $labels.policy }} lists them. Add --approve if they are meant, and --undo if not.
      - alert: SyncerCopyRecreated
        # A copy is often made again before a new pod's first scrape, and then the counter is never seen to rise.
        expr: |
          sum without (instance, pod) (
            increase(syncer_recreated_total[1h]) > 0
              or (syncer_recreated_total > 0 unless last_over_time(syncer_recreated_total[1h] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: SyncPolicy {{ $labels.policy }} has made a missing copy again
          description: The new copy lacks the old one's data. The events with the reason Recreated name it.
      - alert: SyncerWatchSilent
        # A healthy watch shows life at least every two minutes.
        expr: time() - max without (instance, pod) (syncer_watch_last_seen_timestamp_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: SyncPolicy {{ $labels.policy }} hears nothing of {{ $labels.kind }} from the {{ $labels.cluster }}
          description: Changes there are not being seen. Check the network, the credential and its rights.
      - alert: SyncerCredentialExpiring
        # A credential that is renewed is replaced at half its life, so it never reaches the last tenth.
        expr: |
          min without (instance, pod) (
            syncer_credential_expiry_timestamp_seconds - time() < 30 * 86400
              < (syncer_credential_expiry_timestamp_seconds - syncer_credential_issued_timestamp_seconds) / 10
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The credential of SyncPolicy {{ $labels.policy }} for the {{ $labels.cluster }} is about to expire
          description: Nothing has renewed it. Replace it, or see the operator's log for why renewal fails.
      - alert: SyncerWritesFailing
        expr: |
          sum without (instance, pod, verb, result) (rate(syncer_writes_total{result="error"}[10m]))
            / sum without (instance, pod, verb, result) (rate(syncer_writes_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the writes of SyncPolicy {{ $labels.policy }} to the {{ $labels.cluster }} fail
          description: They are being retried. The operator's log has the API server's answers.
      - alert: SyncerBacklog
        expr: max without (instance, pod) (syncer_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: SyncPolicy {{ $labels.policy }} is behind on {{ $labels.kind }}
          description: Check the API servers' latency and the pod's CPU, then raise --concurrency or add a shard.
      - alert: SyncerObjectProblems
        expr: max without (instance, pod) (syncer_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: SyncPolicy {{ $labels.policy }} has {{ $labels.kind }} objects with the problem {{ $labels.reason }}
          description: The policy's status.problems names them.
      - alert: SyncerOrphans
        expr: max without (instance, pod, state) (syncer_objects{state="orphaned"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: SyncPolicy {{ $labels.policy }} has orphaned {{ $labels.kind }} objects
          description: The policy's status.orphans names them. They stay until somebody decides.
