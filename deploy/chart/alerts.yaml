groups:
  - name: slicekeeper
    rules:
      - alert: SlicekeeperServicesStuck
        # The quotient is the mean wait, which stays near zero when many Services each wait briefly.
        expr: |
          slicekeeper_services_failing > 0
          or slicekeeper_services_awaiting_cache
            and slicekeeper_services_awaiting_cache_seconds / slicekeeper_services_awaiting_cache > 30
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The endpoints of {{ $value }} Services are not being updated.
          description: The log of {{ $labels.instance }} and the Events of each Service name the cause.

      - alert: SlicekeeperWatchLag
        expr: |
          histogram_quantile(0.9, sum by (instance, resource, le) (rate(slicekeeper_watch_lag_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The watch of {{ $labels.resource }} lags by more than 5 s.
          description: Check the load on the API server, and the CPU of {{ $labels.instance }}.

      - alert: SlicekeeperWatchDown
        expr: slicekeeper_informer_blind == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The watch of {{ $labels.resource }} is failing or stalled.
          description: The log of {{ $labels.instance }} names the cause.

      - alert: SlicekeeperNoLeader
        # Without leader election a controller has no leader series, but it has the other gauges.
        expr: |
          max by (name) (leader_election_master_status{name=~"slicekeeper.*"}) == 0
          or (absent(leader_election_master_status{name=~"slicekeeper.*"}) unless on () slicekeeper_services_failing)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No replica holds the Lease, so endpoints are not being updated.
          description: Check that the pods run, and that they can update their Lease.

      - alert: SlicekeeperShardMissing
        # A shard without pods has no series. So this compares the shard count in the Lease names with the number of Leases.
        expr: |
          count by (lease, shards) (
            label_replace(label_replace(max by (name) (leader_election_master_status{name=~"slicekeeper.*shard-.*"}), "shards", "$1", "name", ".*-of-(.+)"), "lease", "$1", "name", "(.*).shard-.*")
          )
          unless count_values by (lease) ("shards", count by (lease, shards) (
            label_replace(label_replace(max by (name) (leader_election_master_status{name=~"slicekeeper.*shard-.*"}), "shards", "$1", "name", ".*-of-(.+)"), "lease", "$1", "name", "(.*).shard-.*")
          ))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} of {{ $labels.shards }} shards are running."
          description: The namespaces of a missing shard are not being updated. Check its StatefulSet.

      - alert: SlicekeeperServicesObstructed
        expr: sum by (cause) (slicekeeper_services_obstructed) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} Services cannot be fully reconciled (cause: {{ $labels.cause }})."
          description: The Events of each Service, and slicekeeper explain, name the cause.

      - alert: SlicekeeperSecondWriter
        expr: sum(rate(slicekeeper_second_writer_writes_total[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: kube-controller-manager also writes endpoints, so slicekeeper delays its own writes.
          description: Disable the built-in controllers. slicekeeper's log names the flag.

      - alert: SlicekeeperCertificateExpiring
        # A short-lived certificate that is rotated is always near its expiry, so it alerts only once it has expired.
        expr: |
          (slicekeeper_client_certificate_expiry_timestamp_seconds > 0) - time() < 0
          or (
            (slicekeeper_client_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
            and slicekeeper_client_certificate_expiry_timestamp_seconds offset 1d
            unless changes(slicekeeper_client_certificate_expiry_timestamp_seconds[14d]) > 0
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The client certificate of {{ $labels.instance }} expires within two weeks.
          description: Issue a new kubeconfig, and restart the pod.
