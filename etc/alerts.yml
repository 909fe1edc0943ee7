# Prometheus alert rules, for a scrape job named pve-placement.
# Every replica reports the same state, so `without (instance)` makes one alert of it.

groups:
  - name: pve-placement
    rules:
      - alert: PlacementReplicaDown
        expr: up{job="pve-placement"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, cannot reach its database, or refuses the token."

      - alert: PlacementDown
        expr: absent(up{job="pve-placement"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of pve-placement answers."

      - alert: PlacementClusterStale
        expr: max without (instance) (pve_placement_sync_state{state="stale"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The cluster {{ $labels.cluster }} takes no claims. `pve-placement nodes` has the cause."

      - alert: PlacementSyncLagging
        expr: max without (instance) (pve_placement_sync_age_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sync of {{ $labels.cluster }} is more than a minute behind."

      - alert: PlacementNodeOverfull
        expr: max without (instance) (pve_placement_node_excess) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} uses {{ $value }} {{ $labels.resource_class }} beyond its capacity."

      - alert: PlacementPoolNearlyFull
        expr: max without (instance) (pve_placement_pool_used / pve_placement_pool_capacity) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has given out {{ $value | humanizePercentage }} of its {{ $labels.resource_class }}."

      - alert: PlacementStorageNearlyFull
        expr: max without (instance) (pve_placement_storage_used / pve_placement_storage_capacity) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.storage }} ({{ $labels.provider }}) is {{ $value | humanizePercentage }} allocated."

      - alert: PlacementClaimsRefused
        expr: >-
          sum without (instance) (increase(pve_placement_claim_requests_total{
          outcome=~"not_enough_resources|no_available_vm_id|no_available_ip"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Claims are being refused with {{ $labels.outcome }}."

      - alert: PlacementQueueNotEmptying
        expr: max without (instance) (pve_placement_queue_length) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The queue has not been empty for an hour. {{ $value }} claims wait for capacity."

      - alert: PlacementPaused
        expr: max without (instance) (pve_placement_paused) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Expiry, preemption and jobs are paused. `pve-placement jobs` says why."

      - alert: PlacementDestroysWaiting
        expr: max without (instance) (pve_placement_destroys_waiting) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} destroys fell due in an outage or a jump of the clock. Check the clock and `pve-placement jobs`."

      - alert: PlacementJobStuck
        expr: max without (instance) (pve_placement_oldest_job_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "A job has been under way for {{ $value | humanizeDuration }}."

      - alert: PlacementJobFailed
        expr: time() - max without (instance) (pve_placement_last_job_failure_timestamp_seconds) < 900
        labels: {severity: warning}
        annotations:
          summary: "A job failed. `pve-placement jobs --state failed` says why."

      - alert: PlacementRuleBroken
        expr: max by (job, cluster) (pve_placement_violations) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Guests of {{ $labels.cluster }} break a rule. `pve-placement violations` says which."

      - alert: PlacementFailoverAtRisk
        expr: max by (job, cluster) (pve_placement_failover_survives) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} would not survive a node. `pve-placement failover` says why."

      - alert: PlacementErrors
        # A route's first 500 begins a series, in which `increase` sees nothing.
        expr: >-
          count by (job, instance) (increase(pve_placement_requests_total{status="500"}[5m]) > 0
          or (pve_placement_requests_total{status="500"}
          unless pve_placement_requests_total{status="500"} offset 5m))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails requests. Its log has the cause."

      - alert: PlacementSlowClaims
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le) (rate(
          pve_placement_request_duration_seconds_bucket{method="PUT", route="/claims/<name>"}[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The slowest claims on {{ $labels.instance }} take more than a second."
