# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: lag alerts once it is old and growing, and not while it drains or stays young
    interval: 1m
    input_series:
      - { series: 'anabranch_lag_seconds{stream="s",group="slow",partition="0",instance="monitor"}', values: 0+30x20 }
      - { series: 'anabranch_lag_events{stream="s",group="slow",partition="0",instance="monitor"}', values: 0+100x20 }
      - { series: 'anabranch_lag_seconds{stream="s",group="young",partition="0",instance="monitor"}', values: 5x20 }
      - { series: 'anabranch_lag_events{stream="s",group="young",partition="0",instance="monitor"}', values: 0+100x20 }
      - { series: 'anabranch_lag_seconds{stream="s",group="draining",partition="0",instance="monitor"}', values: 900x20 }
      - { series: 'anabranch_lag_events{stream="s",group="draining",partition="0",instance="monitor"}', values: 900-10x20 }
      # A member that joins reports the same lag again, which is no growth.
      - { series: 'anabranch_lag_events{stream="s",group="draining",partition="0",instance="a"}', values: _x6 840-10x14 }
    alert_rule_test:
      - { eval_time: 9m, alertname: AnabranchLagGrowing }
      - eval_time: 10m
        alertname: AnabranchLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: slow }
            exp_annotations: { summary: "Group slow is 5m 0s behind on s, and its lag grows." }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="AnabranchLagGrowing",group!="slow"}', eval_time: 10m }

  - name: a partition that stands still is stuck, parked or without an owner, and only one of them
    interval: 1m
    input_series:
      - { series: 'anabranch_lag_seconds{stream="s",group="g",partition="0"}', values: 0+60x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",partition="0"}', values: 7x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",partition="0"}', values: 5x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",partition="0"}', values: 1x20 }
      - { series: 'anabranch_lag_seconds{stream="s",group="g",partition="1"}', values: 0+60x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",partition="1"}', values: 7x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",partition="1"}', values: 5x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",partition="1"}', values: 1x20 }
      - { series: 'anabranch_partition_parked{stream="s",group="g",partition="1"}', values: 1x20 }
      - { series: 'anabranch_lag_seconds{stream="s",group="g",partition="2"}', values: 0+60x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",partition="2"}', values: 7x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",partition="2"}', values: 5x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",partition="2"}', values: 0x20 }
      # Far behind, but moving under an owner that is not scraped.
      - { series: 'anabranch_lag_seconds{stream="s",group="g",partition="3"}', values: 900x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",partition="3"}', values: 7x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",partition="3"}', values: 0+9x20 }
      # The same under one that is.
      - { series: 'anabranch_lag_seconds{stream="s",group="g",partition="4"}', values: 900x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",partition="4"}', values: 0+9x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",partition="4"}', values: 1x20 }
      # With no owner, and nothing to do.
      - { series: 'anabranch_lag_events{stream="s",group="g",partition="5"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 7m, alertname: AnabranchPartitionStuck }
      - eval_time: 8m
        alertname: AnabranchPartitionStuck
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, partition: "0" }
            exp_annotations: { summary: "Group g holds partition 0 of s, and commits nothing." }
      - eval_time: 1m
        alertname: AnabranchPartitionParked
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, partition: "1" }
            exp_annotations: { summary: "A failure has stopped group g on partition 1 of s." }
      - { eval_time: 1m, alertname: AnabranchPartitionHasNoOwner }
      - eval_time: 8m
        alertname: AnabranchPartitionHasNoOwner
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, partition: "2" }
            exp_annotations: { summary: "Events wait on partition 2 of s, and no member of g holds it." }

  - name: a run of dead letters alerts from either source, and a few seen by both do not
    interval: 1m
    input_series:
      - { series: 'anabranch_processed_events_total{stream="s",group="a",partition="0",outcome="dead_letter"}', values: 0+20x10 }
      - { series: 'anabranch_dead_letters{stream="s",group="b",partition="0"}', values: 0+20x10 }
      - { series: 'anabranch_processed_events_total{stream="s",group="c",partition="0",outcome="dead_letter"}', values: 0+1x10 }
      - { series: 'anabranch_processed_events_total{stream="s",group="c",partition="0",outcome="ok"}', values: 0+99x10 }
      - { series: 'anabranch_dead_letters{stream="s",group="c",partition="0"}', values: 500+1x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: AnabranchDeadLetterRun
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: a }
            exp_annotations: { summary: Group a of s keeps setting events aside. }
          - exp_labels: { severity: warning, stream: s, group: b }
            exp_annotations: { summary: Group b of s keeps setting events aside. }

  - name: a gap alerts for a while, also one that was counted before the first scrape
    interval: 1m
    input_series:
      - { series: 'anabranch_retention_skipped_total{stream="s",group="a",partition="0"}', values: 0x20 490x40 }
      - { series: 'anabranch_retention_skipped_total{stream="s",group="b",partition="0"}', values: _x20 490x40 }
      - { series: 'anabranch_retention_skipped_total{stream="s",group="c",partition="0"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 22m
        alertname: AnabranchEventsLostToRetention
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: a }
            exp_annotations: { summary: Events of s were removed before group a had read them. }
          - exp_labels: { severity: critical, stream: s, group: b }
            exp_annotations: { summary: Events of s were removed before group b had read them. }
      - { eval_time: 40m, alertname: AnabranchEventsLostToRetention }

  - name: a gap alerts while no member runs, and an old one not after a failed scrape
    interval: 1m
    input_series:
      - { series: 'anabranch_overtaken_events{stream="s",group="a",partition="0"}', values: 0x60 3x60 }
      - { series: 'anabranch_overtaken_events{stream="s",group="b",partition="0"}', values: 0x120 }
      - { series: 'anabranch_retention_skipped_total{stream="s",group="b",partition="0"}', values: 5x59 stale 5x60 }
    alert_rule_test:
      - eval_time: 75m
        alertname: AnabranchEventsLostToRetention
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: a }
            exp_annotations: { summary: Events of s were removed before group a had read them. }

  - name: a disk that is low or filling alerts once, however many processes report it
    interval: 1m
    input_series:
      - { series: 'anabranch_disk_free_bytes{instance="low:9464"}', values: 536870912x20 }
      - { series: 'anabranch_disk_free_bytes{instance="low:9465"}', values: 536870912x20 }
      - { series: 'anabranch_disk_free_bytes{instance="filling:9465"}', values: 107374182400-1073741824x20 }
      - { series: 'anabranch_disk_free_bytes{instance="roomy:9465"}', values: 107374182400-1048576x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: AnabranchDiskLow
        exp_alerts:
          - exp_labels: { severity: warning, host: low }
            exp_annotations: { summary: "The embedded log on low has 512MiB left, which is under 1 GiB or four hours' worth." }
          - exp_labels: { severity: warning, host: filling }
            exp_annotations: { summary: "The embedded log on filling has 80GiB left, which is under 1 GiB or four hours' worth." }

  - name: a monitor that is down or blind alerts
    interval: 1m
    input_series:
      - { series: 'up{job="anabranch-monitor",instance="a"}', values: 0x5 }
      - { series: 'anabranch_monitor_up{job="anabranch-monitor",instance="b"}', values: 0x5 }
      - { series: 'anabranch_monitor_up{job="anabranch-monitor",instance="c"}', values: 1x5 }
    alert_rule_test:
      - eval_time: 2m
        alertname: AnabranchMonitorBlind
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "The monitor at a is down or cannot read everything, so other alerts may stay silent." }
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: "The monitor at b is down or cannot read everything, so other alerts may stay silent." }
