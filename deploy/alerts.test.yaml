# promtool test rules deploy/alerts.test.yaml
rule_files: [chart/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: failing or long-waiting Services alert, and many short waits do not
    interval: 1m
    input_series:
      - { series: 'slicekeeper_services_failing{instance="failing"}', values: 2x10 }
      - { series: 'slicekeeper_services_failing{instance="recovers"}', values: 1x3 0x6 }
      - { series: 'slicekeeper_services_awaiting_cache{instance="waiting"}', values: 3x10 }
      - { series: 'slicekeeper_services_awaiting_cache_seconds{instance="waiting"}', values: 100+180x10 }
      - { series: 'slicekeeper_services_awaiting_cache{instance="busy"}', values: 500x10 }
      - { series: 'slicekeeper_services_awaiting_cache_seconds{instance="busy"}', values: 50x10 }
      - { series: 'slicekeeper_services_awaiting_cache{instance="idle"}', values: 0x10 }
      - { series: 'slicekeeper_services_awaiting_cache_seconds{instance="idle"}', values: 0x10 }
    alert_rule_test:
      - { alertname: SlicekeeperServicesStuck, eval_time: 4m }
      - alertname: SlicekeeperServicesStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: failing }
            exp_annotations:
              summary: The endpoints of 2 Services are not being updated.
              description: The log of failing and the Events of each Service name the cause.
          - exp_labels: { severity: critical, instance: waiting }
            exp_annotations:
              summary: The endpoints of 3 Services are not being updated.
              description: The log of waiting and the Events of each Service name the cause.

  - name: only the lagging watch alerts
    interval: 1m
    input_series:
      - {
          series: 'slicekeeper_watch_lag_seconds_bucket{instance="a",resource="endpointslices",le="4.096"}',
          values: 0x20,
        }
      - {
          series: 'slicekeeper_watch_lag_seconds_bucket{instance="a",resource="endpointslices",le="8.192"}',
          values: 0+60x20,
        }
      - {
          series: 'slicekeeper_watch_lag_seconds_bucket{instance="a",resource="endpointslices",le="+Inf"}',
          values: 0+60x20,
        }
      - {
          series: 'slicekeeper_watch_lag_seconds_bucket{instance="a",resource="endpoints",le="4.096"}',
          values: 0+59x20,
        }
      - {
          series: 'slicekeeper_watch_lag_seconds_bucket{instance="a",resource="endpoints",le="8.192"}',
          values: 0+60x20,
        }
      - {
          series: 'slicekeeper_watch_lag_seconds_bucket{instance="a",resource="endpoints",le="+Inf"}',
          values: 0+60x20,
        }
    alert_rule_test:
      - alertname: SlicekeeperWatchLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, resource: endpointslices }
            exp_annotations:
              summary: The watch of endpointslices lags by more than 5 s.
              description: Check the load on the API server, and the CPU of a.

  - name: a watch that stays down alerts, and one that recovers does not
    interval: 1m
    input_series:
      - { series: 'slicekeeper_informer_blind{instance="a",resource="pods"}', values: 0 1 1 1 }
      - { series: 'slicekeeper_informer_blind{instance="a",resource="nodes"}', values: 0 1 0 1 }
    alert_rule_test:
      - alertname: SlicekeeperWatchDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, resource: pods }
            exp_annotations:
              summary: The watch of pods is failing or stalled.
              description: The log of a names the cause.

  - name: a failover does not alert, but only standbys or no replica does
    interval: 1m
    input_series:
      - {
          series: 'leader_election_master_status{instance="a",name="slicekeeper"}',
          values: 1 0 0 0 0 0 stale,
        }
      - {
          series: 'leader_election_master_status{instance="b",name="slicekeeper"}',
          values: 0 0 1 1 0 0 stale,
        }
      - { series: 'leader_election_master_status{instance="c",name="kube-scheduler"}', values: 1x10 }
    alert_rule_test:
      - { alertname: SlicekeeperNoLeader, eval_time: 1m }
      - { alertname: SlicekeeperNoLeader, eval_time: 3m }
      - { alertname: SlicekeeperShardMissing, eval_time: 5m }
      - alertname: SlicekeeperNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, name: slicekeeper }
            exp_annotations: &noLeader
              summary: No replica holds the Lease, so endpoints are not being updated.
              description: Check that the pods run, and that they can update their Lease.
      - alertname: SlicekeeperNoLeader
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: *noLeader

  - name: a change from two shards to three does not alert, but the loss of one does
    interval: 1m
    input_series:
      - { series: 'leader_election_master_status{name="slicekeeper.shard-0-of-2"}', values: 1x7 stale }
      - { series: 'leader_election_master_status{name="slicekeeper.shard-1-of-2"}', values: 1x7 stale }
      - { series: 'leader_election_master_status{name="slicekeeper.shard-0-of-3"}', values: _x6 1x20 }
      - { series: 'leader_election_master_status{name="slicekeeper.shard-1-of-3"}', values: _x6 1x20 }
      - { series: 'leader_election_master_status{name="slicekeeper.shard-2-of-3"}', values: _x6 1x8 stale }
    alert_rule_test:
      - { alertname: SlicekeeperShardMissing, eval_time: 7m }
      - { alertname: SlicekeeperShardMissing, eval_time: 14m }
      - alertname: SlicekeeperShardMissing
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: critical, lease: slicekeeper, shards: "3" }
            exp_annotations:
              summary: 2 of 3 shards are running.
              description: The namespaces of a missing shard are not being updated. Check its StatefulSet.

  - name: a second writer alerts while it keeps writing
    interval: 1m
    input_series:
      - { series: 'slicekeeper_second_writer_writes_total{instance="a"}', values: 0+2x20 40x20 }
    alert_rule_test:
      - { alertname: SlicekeeperSecondWriter, eval_time: 10m }
      - alertname: SlicekeeperSecondWriter
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: kube-controller-manager also writes endpoints, so slicekeeper delays its own writes.
              description: Disable the built-in controllers. slicekeeper's log names the flag.
      - { alertname: SlicekeeperSecondWriter, eval_time: 35m }

  - name: a persistently obstructed Service alerts with its cause
    interval: 1m
    input_series:
      - { series: 'slicekeeper_services_obstructed{cause="refused"}', values: 2x10 }
      - { series: 'slicekeeper_services_obstructed{cause="disputed"}', values: 1x2 0x8 }
    alert_rule_test:
      - { alertname: SlicekeeperServicesObstructed, eval_time: 4m }
      - alertname: SlicekeeperServicesObstructed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, cause: refused }
            exp_annotations:
              summary: "2 Services cannot be fully reconciled (cause: refused)."
              description: The Events of each Service, and slicekeeper explain, name the cause.

  - name: a certificate alerts two weeks before its expiry, and a token never does
    interval: 1m
    input_series:
      - {
          series: 'slicekeeper_client_certificate_expiry_timestamp_seconds{instance="soon"}',
          values: 864000x1600,
        }
      - {
          series: 'slicekeeper_client_certificate_expiry_timestamp_seconds{instance="later"}',
          values: 8640000x1600,
        }
      - {
          series: 'slicekeeper_client_certificate_expiry_timestamp_seconds{instance="token"}',
          values: 0x1600,
        }
    alert_rule_test:
      - alertname: SlicekeeperCertificateExpiring
        eval_time: 26h
        exp_alerts:
          - exp_labels: { severity: warning, instance: soon }
            exp_annotations:
              summary: The client certificate of soon expires within two weeks.
              description: Issue a new kubeconfig, and restart the pod.

  - name: a certificate that is rotated every 12 hours does not alert
    interval: 1m
    input_series:
      - series: 'slicekeeper_client_certificate_expiry_timestamp_seconds{instance="a"}'
        values: 43200x719 86400x719 129600x719
    alert_rule_test:
      - { alertname: SlicekeeperCertificateExpiring, eval_time: 2h }
      - { alertname: SlicekeeperCertificateExpiring, eval_time: 30h }

  - name: a controller without leader election does not alert
    interval: 1m
    input_series:
      - { series: 'slicekeeper_services_failing{instance="a"}', values: 0x10 }
    alert_rule_test:
      - { alertname: SlicekeeperNoLeader, eval_time: 5m }

  - name: two complete sharded installations do not alert
    interval: 1m
    input_series:
      - { series: 'leader_election_master_status{name="slicekeeper.a.shard-0-of-2"}', values: 1x10 }
      - { series: 'leader_election_master_status{name="slicekeeper.a.shard-1-of-2"}', values: 1x10 }
      - { series: 'leader_election_master_status{name="slicekeeper.b.shard-0-of-2"}', values: 1x10 }
      - { series: 'leader_election_master_status{name="slicekeeper.b.shard-1-of-2"}', values: 1x10 }
    alert_rule_test:
      - { alertname: SlicekeeperShardMissing, eval_time: 8m }
