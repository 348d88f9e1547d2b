# Members and monitors report the same gauges, so each is first reduced to one value per partition.
# docs/operations.md says what to do about each alert.
groups:
  - name: anabranch
    rules:
      - alert: AnabranchLagGrowing
        expr: |
          max by (stream, group) (anabranch_lag_seconds) > 2 * 60
          and
            sum by (stream, group) (max by (stream, group, partition) (anabranch_lag_events))
            > sum by (stream, group) (max by (stream, group, partition) (anabranch_lag_events offset 5m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.stream }}, and its lag grows.

      - alert: AnabranchPartitionStuck
        expr: |
          max by (stream, group, partition) (anabranch_lag_seconds) > 5 * 60
          and max by (stream, group, partition) (changes(anabranch_committed_offset[5m])) == 0
          and max by (stream, group, partition) (anabranch_partition_active) == 1
          unless max by (stream, group, partition) (anabranch_partition_parked) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Group {{ $labels.group }} holds partition {{ $labels.partition }} of {{ $labels.stream }}, and commits nothing.

      - alert: AnabranchPartitionParked
        expr: max by (stream, group, partition) (anabranch_partition_parked) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A failure has stopped group {{ $labels.group }} on partition {{ $labels.partition }} of {{ $labels.stream }}.

      # A commit that moves shows an owner that is not scraped, such as another client's consumer.
      - alert: AnabranchPartitionHasNoOwner
        expr: |
          max by (stream, group, partition) (anabranch_lag_events) > 0
          unless max by (stream, group, partition) (anabranch_partition_active) == 1
          unless max by (stream, group, partition) (changes(anabranch_committed_offset[2m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Events wait on partition {{ $labels.partition }} of {{ $labels.stream }}, and no member of {{ $labels.group }} holds it.

      - alert: AnabranchDeadLetterRun
        expr: |
          sum by (stream, group) (increase(anabranch_processed_events_total{outcome="dead_letter"}[5m])) >= 10
          or sum by (stream, group) (max by (stream, group, partition) (delta(anabranch_dead_letters[5m]))) >= 10
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} keeps setting events aside.

      # A member that starts behind retention has counted the gap before it is first scraped. With no
      # member, only the monitor sees it.
      - alert: AnabranchEventsLostToRetention
        expr: |
          sum by (stream, group) (
            (
              anabranch_retention_skipped_total{group!=""} > 0
              unless last_over_time(anabranch_retention_skipped_total[1d] offset 15m)
            )
            or increase(anabranch_retention_skipped_total{group!=""}[15m]) > 0
          )
          or sum by (stream, group) (anabranch_overtaken_events > 0)
        labels:
          severity: critical
        annotations:
          summary: Events of {{ $labels.stream }} were removed before group {{ $labels.group }} had read them.

      - alert: AnabranchDiskLow
        expr: |
          min by (host) (label_replace(
            anabranch_disk_free_bytes < 2 ^ 30
            or anabranch_disk_free_bytes and predict_linear(anabranch_disk_free_bytes[60m], 240 * 60) < 0,
            "host", "$1", "instance", "(.*):.*"
          ))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The embedded log on {{ $labels.host }} has {{ $value | humanize1024 }}B left, which is under 1 GiB or four hours' worth.

      - alert: AnabranchMonitorBlind
        expr: max by (instance) (anabranch_monitor_up == 0 or up{job="anabranch-monitor"} == 0)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The monitor at {{ $labels.instance }} is down or cannot read everything, so other alerts may stay silent.
