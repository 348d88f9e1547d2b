# Members and monitors report the same gauges, so each is first reduced to one value per partition.
# Partition numbers repeat in each step of a pipeline, so `step` is kept. The first step has no such label.
# docs/operations.md and docs/metrics.md say what to do about each alert.
groups:
  - name: anabranch
    rules:
      - alert: AnabranchLagGrowing
        expr: |
          max by (stream, group, step) (anabranch_lag_seconds) > 2 * 60
          and
            sum by (stream, group, step) (max by (stream, group, step, partition) (anabranch_lag_events))
            > sum by (stream, group, step) (max by (stream, group, step, partition) (anabranch_lag_events offset 5m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.stream }}{{ with $labels.step }} in step {{ . }}{{ end }}, and its lag grows.

      # In a backfill, a source partition that is far ahead is paused while the others move the later steps'
      # watermark. One that is stuck stops that watermark once it is the slowest. So the last clauses excuse
      # only the steps that read a source: the first, and a join's inputs.
      - alert: AnabranchPartitionStuck
        expr: |
          max by (stream, group, step, partition) (anabranch_lag_seconds) > 5 * 60
          and max by (stream, group, step, partition) (changes(anabranch_committed_offset[5m])) == 0
          and max by (stream, group, step, partition) (anabranch_partition_active) == 1
          unless max by (stream, group, step, partition) (anabranch_partition_parked) == 1
          unless on (stream, group, step) (
            anabranch_partition_active{step=~"|.*[.]right"}
            and on (stream, group)
              max by (stream, group) (anabranch_watermark_seconds{step!~"|.*[.]right"})
              > max by (stream, group) (anabranch_watermark_seconds{step!~"|.*[.]right"} offset 5m > 0)
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Group {{ $labels.group }} holds partition {{ $labels.partition }} of {{ $labels.stream }}{{ with $labels.step }} in step {{ . }}{{ end }}, and commits nothing.

      - alert: AnabranchPartitionParked
        expr: max by (stream, group, step, partition) (anabranch_partition_parked) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A failure has stopped group {{ $labels.group }} on partition {{ $labels.partition }} of {{ $labels.stream }}{{ with $labels.step }} in step {{ . }}{{ end }}.

      # A commit that moves shows an owner that is not scraped, such as another client's consumer.
      - alert: AnabranchPartitionHasNoOwner
        expr: |
          max by (stream, group, step, partition) (anabranch_lag_events) > 0
          unless max by (stream, group, step, partition) (anabranch_partition_active) == 1
          unless max by (stream, group, step, partition) (changes(anabranch_committed_offset[2m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Events wait on partition {{ $labels.partition }} of {{ $labels.stream }}{{ with $labels.step }} in step {{ . }}{{ end }}, and no member of {{ $labels.group }} holds it.

      - alert: AnabranchDeadLetterRun
        expr: |
          sum by (stream, group, step) (increase(anabranch_processed_events_total{outcome="dead_letter"}[5m])) >= 10
          or sum by (stream, group, step) (max by (stream, group, step, partition) (delta(anabranch_dead_letters[5m]))) >= 10
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} keeps setting events aside{{ with $labels.step }} in step {{ . }}{{ end }}.

      # A member that starts behind retention has counted the gap before it is first scraped. With no
      # member, only the monitor sees it.
      - alert: AnabranchEventsLostToRetention
        expr: |
          sum by (stream, group, step) (
            (
              anabranch_retention_skipped_total{group!=""} > 0
              unless last_over_time(anabranch_retention_skipped_total[1d] offset 15m)
            )
            or increase(anabranch_retention_skipped_total{group!=""}[15m]) > 0
          )
          or sum by (stream, group, step) (anabranch_overtaken_events > 0)
        labels:
          severity: critical
        annotations:
          summary: Events of {{ $labels.stream }} were removed before group {{ $labels.group }} had read them{{ with $labels.step }} in step {{ . }}{{ end }}.

      - alert: AnabranchLateEvents
        expr: sum by (stream, group, step) (increase(anabranch_processed_events_total{outcome="late"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Group {{ $labels.group }} of {{ $labels.stream }} has had late events{{ with $labels.step }} in step {{ . }}{{ end }}, which its results leave out.

      # `for` is longer than the ranges, so that one burst of events after a silence does not fire it.
      - alert: AnabranchWatermarkStalled
        expr: |
          # A later step alerts once, and the value is the partition that holds it back. Its watermark may be 0.
          max by (stream, group, step, side) (
            max by (stream, group, step, partition, side) (anabranch_slowest_input_partition) >= 0
            and ignoring (side)
              max by (stream, group, step, partition) (anabranch_watermark_seconds)
              == max by (stream, group, step, partition) (anabranch_watermark_seconds offset 5m)
            # Input is this partition's or the source's. A backlog in a step further on is not input.
            and ignoring (side) (
              max by (stream, group, step, partition) (increase(anabranch_processed_events_total[5m]) > 0)
              or max by (stream, group, step, partition) (anabranch_watermark_seconds) and on (stream, group) (
                increase(anabranch_processed_events_total{step=~"|.*[.]right"}[5m]) > 0
                or anabranch_lag_seconds{step=~"|.*[.]right"} > 1 * 60
              )
            )
            # A partition that does not read its own input is stuck or parked, and no other is to blame.
            unless ignoring (side) (
              max by (stream, group, step, partition) (anabranch_lag_seconds) > 5 * 60
              and max by (stream, group, step, partition) (changes(anabranch_committed_offset[5m])) == 0
            )
          )
          # A source partition has its own clock. Lag is no sign here, since a backfill pauses partitions.
          or (
            max by (stream, group, partition) (anabranch_watermark_seconds{step=""} > 0)
            == max by (stream, group, partition) (anabranch_watermark_seconds{step=""} offset 5m)
            and on (stream, group, partition)
              increase(anabranch_processed_events_total{step="", outcome=~"ok|late"}[5m]) > 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The watermark of group {{ $labels.group }} of {{ $labels.stream }} stands still
            {{ if $labels.step -}}
            in step {{ $labels.step }}. Partition {{ $value }} of {{ with $labels.side }}its {{ . }} side{{ else }}the step before{{ end }} holds it back.
            {{- else -}}
            on partition {{ $labels.partition }}, whose new events have no later times.
            {{- end }}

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
