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

  - name: a later step alerts under its name, whatever the same partition of the first step does
    interval: 1m
    input_series:
      - { series: 'anabranch_lag_seconds{stream="s",group="g",partition="0"}', values: 0x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",partition="0"}', values: 9000-400x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",partition="0"}', values: 0+400x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",partition="0"}', values: 1x20 }
      - { series: 'anabranch_lag_seconds{stream="s",group="g",step="stuck",partition="0"}', values: 0+60x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",step="stuck",partition="0"}', values: 7+1x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",step="stuck",partition="0"}', values: 5x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",step="stuck",partition="0"}', values: 1x20 }
      - { series: 'anabranch_lag_seconds{stream="s",group="g",step="parked",partition="0"}', values: 0+60x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",step="parked",partition="0"}', values: 7x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",step="parked",partition="0"}', values: 5x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",step="parked",partition="0"}', values: 1x20 }
      - { series: 'anabranch_lag_seconds{stream="s",group="g",step="unowned",partition="0"}', values: 0+60x20 }
      - { series: 'anabranch_lag_events{stream="s",group="g",step="unowned",partition="0"}', values: 7x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",step="unowned",partition="0"}', values: 5x20 }
      - { series: 'anabranch_partition_active{stream="s",group="g",step="unowned",partition="0"}', values: 0x20 }
      - { series: 'anabranch_partition_parked{stream="s",group="g",step="parked",partition="0"}', values: 1x20 }
      - { series: 'anabranch_dead_letters{stream="s",group="g",step="failing",partition="0"}', values: 0+20x20 }
      - { series: 'anabranch_overtaken_events{stream="s",group="g",step="unowned",partition="0"}', values: 3x20 }
    alert_rule_test:
      - eval_time: 10m
        alertname: AnabranchLagGrowing
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: g, step: stuck }
            exp_annotations: { summary: "Group g is 10m 0s behind on s in step stuck, and its lag grows." }
      - eval_time: 10m
        alertname: AnabranchPartitionStuck
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, step: stuck, partition: "0" }
            exp_annotations: { summary: "Group g holds partition 0 of s in step stuck, and commits nothing." }
      - eval_time: 10m
        alertname: AnabranchPartitionParked
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, step: parked, partition: "0" }
            exp_annotations: { summary: "A failure has stopped group g on partition 0 of s in step parked." }
      - eval_time: 10m
        alertname: AnabranchPartitionHasNoOwner
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, step: unowned, partition: "0" }
            exp_annotations: { summary: "Events wait on partition 0 of s in step unowned, and no member of g holds it." }
      - eval_time: 10m
        alertname: AnabranchDeadLetterRun
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: g, step: failing }
            exp_annotations: { summary: "Group g of s keeps setting events aside in step failing." }
      - eval_time: 10m
        alertname: AnabranchEventsLostToRetention
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, step: unowned }
            exp_annotations: { summary: "Events of s were removed before group g had read them in step unowned." }

  - name: a source partition that a backfill has paused is stuck only once the watermark stops
    interval: 1m
    input_series:
      - { series: 'anabranch_lag_seconds{stream="s",group="g",partition="0"}', values: 9000+60x40 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",partition="0"}', values: 5x40 }
      - { series: 'anabranch_partition_active{stream="s",group="g",partition="0"}', values: 1x40 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="g",step="by-user",partition="0"}', values: 1000+100x20 3000x19 }
      # A later step has no such excuse.
      - { series: 'anabranch_lag_seconds{stream="s",group="g",step="by-user",partition="1"}', values: 9000+60x40 }
      - { series: 'anabranch_committed_offset{stream="s",group="g",step="by-user",partition="1"}', values: 5x40 }
      - { series: 'anabranch_partition_active{stream="s",group="g",step="by-user",partition="1"}', values: 1x40 }
    alert_rule_test:
      - eval_time: 20m
        alertname: AnabranchPartitionStuck
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, step: by-user, partition: "1" }
            exp_annotations: { summary: "Group g holds partition 1 of s in step by-user, and commits nothing." }
      - eval_time: 27m
        alertname: AnabranchPartitionStuck
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: g, step: by-user, partition: "1" }
            exp_annotations: { summary: "Group g holds partition 1 of s in step by-user, and commits nothing." }
          - exp_labels: { severity: critical, stream: s, group: g, partition: "0" }
            exp_annotations: { summary: "Group g holds partition 0 of s, and commits nothing." }

  - name: late events alert for a while, in the step that had them
    interval: 1m
    input_series:
      - { series: 'anabranch_processed_events_total{stream="s",group="a",partition="0",outcome="late"}', values: 0x10 1x30 }
      - { series: 'anabranch_processed_events_total{stream="s",group="b",partition="0",outcome="late"}', values: 0x40 }
      - { series: 'anabranch_processed_events_total{stream="s",group="b",step="by-user",partition="0",outcome="late"}', values: 0x10 7x30 }
      - { series: 'anabranch_processed_events_total{stream="s",group="c",partition="0",outcome="late"}', values: 9x40 }
      - { series: 'anabranch_processed_events_total{stream="s",group="c",partition="0",outcome="ok"}', values: 0+99x40 }
    alert_rule_test:
      - { eval_time: 10m, alertname: AnabranchLateEvents }
      - eval_time: 11m
        alertname: AnabranchLateEvents
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: a }
            exp_annotations: { summary: "Group a of s has had late events, which its results leave out." }
          - exp_labels: { severity: warning, stream: s, group: b, step: by-user }
            exp_annotations: { summary: "Group b of s has had late events in step by-user, which its results leave out." }
      - { eval_time: 27m, alertname: AnabranchLateEvents }

  - name: a watermark that stands still while input arrives or waits alerts, and names what holds it back
    interval: 1m
    input_series:
      # Both partitions of the step wait for the same one, and a former owner still reports.
      - { series: 'anabranch_processed_events_total{stream="s",group="arriving",partition="0",outcome="ok"}', values: 0+99x20 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="arriving",step="by-user",partition="0",instance="a"}', values: 1000x20 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="arriving",step="by-user",partition="0",instance="a"}', values: 3x20 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="arriving",step="by-user",partition="1",instance="a"}', values: 1000x20 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="arriving",step="by-user",partition="1",instance="a"}', values: 3x20 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="arriving",step="by-user",partition="0",instance="b"}', values: 0x20 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="arriving",step="by-user",partition="0",instance="b"}', values: -1x20 }
      # Source partition 0 has never had an owner, so there is no time yet.
      - { series: 'anabranch_lag_seconds{stream="s",group="waiting",partition="0",instance="monitor"}', values: 900+60x20 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="waiting",step="by-user",partition="1"}', values: 0x20 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="waiting",step="by-user",partition="1"}', values: 0x20 }
      # The source is done, and the step works through a backlog. A hand-over does not start the wait again.
      - { series: 'anabranch_processed_events_total{stream="s",group="backlog",step="by-user",partition="0",outcome="ok"}', values: 0+99x20 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="backlog",step="by-user",partition="0",instance="a"}', values: 1000x8 0x11 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="backlog",step="by-user",partition="0",instance="a"}', values: 2x8 -1x11 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="backlog",step="by-user",partition="0",instance="b"}', values: _x9 1000x11 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="backlog",step="by-user",partition="0",instance="b"}', values: _x9 2x11 }
      # A join waits for its right input, which has no owner.
      - { series: 'anabranch_lag_seconds{stream="s",group="join",step="j.right",partition="4",instance="monitor"}', values: 900+60x20 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="join",step="j",partition="0"}', values: 1000x20 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="join",step="j",partition="0",side="left"}', values: -1x20 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="join",step="j",partition="0",side="right"}', values: 4x20 }
      # One event was dated far ahead.
      - { series: 'anabranch_watermark_seconds{stream="s",group="one-step",partition="4"}', values: 9000x20 }
      - { series: 'anabranch_processed_events_total{stream="s",group="one-step",partition="4",outcome="late"}', values: 0+99x20 }
    alert_rule_test:
      - { eval_time: 14m, alertname: AnabranchWatermarkStalled }
      - eval_time: 15m
        alertname: AnabranchWatermarkStalled
        exp_alerts:
          - exp_labels: { severity: warning, stream: s, group: arriving, step: by-user }
            exp_annotations: { summary: "The watermark of group arriving of s stands still in step by-user. Partition 3 of the step before holds it back." }
          - exp_labels: { severity: warning, stream: s, group: waiting, step: by-user }
            exp_annotations: { summary: "The watermark of group waiting of s stands still in step by-user. Partition 0 of the step before holds it back." }
          - exp_labels: { severity: warning, stream: s, group: backlog, step: by-user }
            exp_annotations: { summary: "The watermark of group backlog of s stands still in step by-user. Partition 2 of the step before holds it back." }
          - exp_labels: { severity: warning, stream: s, group: join, step: j, side: right }
            exp_annotations: { summary: "The watermark of group join of s stands still in step j. Partition 4 of its right side holds it back." }
          - exp_labels: { severity: warning, stream: s, group: one-step, partition: "4" }
            exp_annotations: { summary: "The watermark of group one-step of s stands still on partition 4, whose new events have no later times." }

  - name: a watermark does not alert while input is silent, a backfill moves, or another alert has the cause
    interval: 1m
    input_series:
      # Caught up, with events held, and one burst that does not move time.
      - { series: 'anabranch_watermark_seconds{stream="s",group="silent",partition="0"}', values: 1000x40 }
      - { series: 'anabranch_lag_seconds{stream="s",group="silent",partition="0"}', values: 0x40 }
      - { series: 'anabranch_processed_events_total{stream="s",group="silent",partition="0",outcome="ok"}', values: 50x20 60x19 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="silent",step="by-user",partition="0"}', values: 1000x40 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="silent",step="by-user",partition="0"}', values: 0x40 }
      - { series: 'anabranch_held_events{stream="s",group="silent",step="by-user",partition="0"}', values: 12x40 }
      # Only a step further on still has work.
      - { series: 'anabranch_lag_seconds{stream="s",group="silent",step="last",partition="0"}', values: 900x40 }
      - { series: 'anabranch_processed_events_total{stream="s",group="silent",step="last",partition="0",outcome="ok"}', values: 0+99x40 }
      # Years behind the wall clock. Source partition 1 is far ahead, and paused.
      - { series: 'anabranch_watermark_seconds{stream="s",group="backfill",partition="0"}', values: 1000+100x40 }
      - { series: 'anabranch_lag_seconds{stream="s",group="backfill",partition="0"}', values: 9000x40 }
      - { series: 'anabranch_processed_events_total{stream="s",group="backfill",partition="0",outcome="ok"}', values: 0+99x40 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="backfill",partition="1"}', values: 900000x40 }
      - { series: 'anabranch_lag_seconds{stream="s",group="backfill",partition="1"}', values: 9000x40 }
      - { series: 'anabranch_processed_events_total{stream="s",group="backfill",partition="1",outcome="ok"}', values: 50x40 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="backfill",step="by-user",partition="0"}', values: 1000+100x40 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="backfill",step="by-user",partition="0"}', values: 0x40 }
      # The later step's partition 0 has been given up, and its partition 1 is stuck.
      - { series: 'anabranch_processed_events_total{stream="s",group="other",partition="0",outcome="ok"}', values: 0+99x40 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="other",step="by-user",partition="0"}', values: 0x40 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="other",step="by-user",partition="0"}', values: -1x40 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="other",step="by-user",partition="1"}', values: 1000x40 }
      - { series: 'anabranch_slowest_input_partition{stream="s",group="other",step="by-user",partition="1"}', values: 0x40 }
      - { series: 'anabranch_lag_seconds{stream="s",group="other",step="by-user",partition="1"}', values: 0+60x40 }
      - { series: 'anabranch_committed_offset{stream="s",group="other",step="by-user",partition="1"}', values: 5x40 }
      # No event gets past a filter to the state.
      - { series: 'anabranch_watermark_seconds{stream="s",group="filtered",partition="0"}', values: 1000x40 }
      - { series: 'anabranch_processed_events_total{stream="s",group="filtered",partition="0",outcome="filtered"}', values: 0+99x40 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertname="AnabranchWatermarkStalled",alertstate="firing"}[40m])', eval_time: 40m }

  - name: a join's input that waits for the other is not stuck
    interval: 1m
    input_series:
      - { series: 'anabranch_lag_seconds{stream="s",group="join",step="j.right",partition="0"}', values: 9000x20 }
      - { series: 'anabranch_committed_offset{stream="s",group="join",step="j.right",partition="0"}', values: 5x20 }
      - { series: 'anabranch_partition_active{stream="s",group="join",step="j.right",partition="0"}', values: 1x20 }
      - { series: 'anabranch_watermark_seconds{stream="s",group="join",step="j.right",partition="0"}', values: 900000x20 }
      # It moves for ten minutes, and then stands still.
      - { series: 'anabranch_watermark_seconds{stream="s",group="join",step="j",partition="0"}', values: 1000+100x10 2000x9 }
    alert_rule_test:
      - { eval_time: 14m, alertname: AnabranchPartitionStuck }
      - eval_time: 20m
        alertname: AnabranchPartitionStuck
        exp_alerts:
          - exp_labels: { severity: critical, stream: s, group: join, step: j.right, partition: "0" }
            exp_annotations: { summary: "Group join holds partition 0 of s in step j.right, and commits nothing." }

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
