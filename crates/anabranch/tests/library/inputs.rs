//! A second input as its operator meets it.

use anabranch::{ErrorKind, Event, Failure, GroupPartition, Retry, Start, Window};
use anabranch_testkit::*;

use crate::SECOND;
use crate::trips::Trip;
use crate::two_inputs::{NONE, TwoInputs, destination, row_of, time_of};

async fn filled_inputs() -> (TwoInputs, Process) {
    let process = Rig::in_memory().process();
    let both = TwoInputs::on(&process.client, [2, 3]).await;
    both.left.send([(0, 10, 1), (1, 20, 2)]).await;
    both.right.send([(2, 5, 1), (0, 6, 2)]).await;
    (both, process)
}

#[tokio::test(start_paused = true)]
async fn an_event_of_either_side_with_no_key_is_a_dead_letter_of_that_side() {
    let (both, _) = filled_inputs().await;
    both.left.send([(0, 30, 0)]).await;
    both.right.send([(1, 7, 0)]).await;
    let key = |trip: &Event<Trip>| (trip.to > 0).then_some(trip.to);
    let lefts = both.left.trips.group("g").dead_letters().event_time(time_of);
    let relay = lefts.join_as_of("j", both.rights(), key, key).map(row_of).publish(&both.left.rows);
    relay.close_at_end().run_to_end().await.unwrap();

    assert_eq!(both.rows().await, [[10, 5], [20, 6]]);
    let letters = dead_letters(&both.left.trips, "g").await;
    let found =
        letters.iter().map(|letter| (letter.step(), letter.decode(&both.right.trips).unwrap().id));
    assert_eq!(Vec::from_iter(found), [(None, 30), (Some("j.right"), 7)]);
    assert!(letters.iter().all(|letter| letter.error().contains("it has no key")), "{letters:?}");
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_a_merge_names_the_input_that_the_event_came_from() {
    let (both, _) = filled_inputs().await;
    let merged = both.left.trips.group("g").merge("m", both.right.trips.input(), destination);
    let picky = merged.repartition("again", |_| "").for_each(async |trip| match trip.id {
        5 => Err(Failure::reject("bad trip")),
        _ => Ok(()),
    });
    assert_fails(
        picky.run_to_end().await,
        ErrorKind::Handler,
        &["from offset 0 of partition 2 of \"others\""],
    );
}

#[tokio::test(start_paused = true)]
async fn a_parked_input_ends_a_run_and_closes_nothing() {
    let (both, _) = filled_inputs().await;
    let rights = both
        .rights()
        .try_map(|trip| if trip.id == 6 { Err(Failure::reject("bad trip")) } else { Ok(*trip) });
    let joined = both.lefts().left_join_as_of("j", rights, destination, destination);
    let run = joined.map(row_of).publish(&both.left.rows).close_at_end().run_to_end();
    let error =
        assert_fails(bounded(run).await, ErrorKind::Handler, &["stream \"others\", partition 0"]);
    assert_eq!((error.step(), both.rows().await), (Some("j.right"), vec![]));

    both.left.trips.skip_in_step("g", Some("j.right"), 0, 0).await.unwrap();
    both.as_of().close_at_end().run_to_end().await.unwrap();
    assert_eq!(both.rows().await, [[10, 5], [20, NONE]]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_counts_the_source_s_events_and_stops_all_inputs() {
    let (both, _) = filled_inputs().await;
    let lefts = both.left.trips.group("g").limit(1).event_time(time_of);
    let joined = lefts.join("j", both.rights(), destination, destination);
    bounded(joined.map(row_of).publish(&both.left.rows).spawn().wait()).await.unwrap();
    let described = both.left.trips.describe_group("g").await.unwrap();
    assert_eq!(described[..2].iter().map(GroupPartition::lag).sum::<u64>(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_input_starts_where_the_pipeline_does_unless_it_has_its_own_start() {
    for (start, reading) in [(None, NONE), (Some(Start::First), 5)] {
        let (both, _) = filled_inputs().await;
        let run = || {
            let rights =
                start.into_iter().fold(both.right.trips.input(), anabranch::Pipeline::start);
            let lefts = both.left.trips.group("g").start(Start::Next).event_time(time_of);
            let joined =
                lefts.left_join_as_of("j", rights.event_time(time_of), destination, destination);
            joined.map(row_of).publish(&both.left.rows).close_at_end().run_to_end()
        };
        run().await.unwrap();
        both.left.send([(0, 30, 1)]).await;
        run().await.unwrap();
        assert_eq!(both.rows().await, [[30, reading]]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_keeps_an_option_that_it_was_given_even_if_that_is_the_default() {
    for own in [None, Some(Retry::default())] {
        let (both, _) = filled_inputs().await;
        let rights = own.into_iter().fold(both.right.trips.input(), anabranch::Pipeline::retry);
        let rights = rights.event_time(time_of).try_map(|trip| match trip.attempt() {
            1 => Err("not yet".into()),
            _ => Ok(*trip),
        });
        let lefts = both.left.trips.group("g").retry(Retry::none()).event_time(time_of);
        let joined = lefts.left_join_as_of("j", rights, destination, destination);
        let run = joined.map(row_of).publish(&both.left.rows).close_at_end().run_to_end();
        assert_eq!(bounded(run).await.is_ok(), own.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn retention_that_overtakes_an_input_is_reported() {
    let process = Rig::in_memory().process();
    process
        .client
        .stream("others")
        .partitions(1)
        .max_bytes(64 << 10)
        .segment_bytes(16 << 10)
        .create()
        .await
        .unwrap();
    let both = TwoInputs::on(&process.client, [1, 1]).await;
    both.as_of().run_to_end().await.unwrap();
    for round in 0..20 {
        both.right.send((0..500).map(|second| (0, round * 500 + second, 1))).await;
    }
    let is_overtaken =
        |one: &GroupPartition| one.step() == Some("j.right") && one.overtaken_by() > 0;
    eventually("retention", async || {
        both.left.trips.describe_group("g").await.unwrap().iter().any(is_overtaken)
    })
    .await;
    let lefts = both.left.trips.group("g").stop_if_overtaken().event_time(time_of);
    let relay = lefts
        .left_join_as_of("j", both.rights(), destination, destination)
        .map(row_of)
        .publish(&both.left.rows);
    assert_fails(relay.run_to_end().await, ErrorKind::Overtaken, &["step \"j.right\""]);
}

#[tokio::test(start_paused = true)]
async fn an_input_that_was_created_again_is_reported_until_the_group_is_reset() {
    let (both, process) = filled_inputs().await;
    both.as_of().close_at_end().run_to_end().await.unwrap();
    process.client.delete_stream("others").await.unwrap();
    let reported = ["its input \"others\" was deleted", "anabranch group reset trips g"];
    assert_fails(both.left.trips.describe_group("g").await, ErrorKind::Mismatch, &reported);

    let again = TwoInputs::on(&process.client, [2, 1]).await;
    again.right.send([(0, 7, 1)]).await;
    assert_fails(again.as_of().run_to_end().await, ErrorKind::Mismatch, &reported);
    again.left.trips.reset_group("g", Start::First).apply().await.unwrap();
    again.as_of().close_at_end().run_to_end().await.unwrap();
    assert_eq!(both.rows().await, [[10, 5], [10, 7], [20, NONE], [20, 6]]);
}

#[tokio::test(start_paused = true)]
async fn an_input_s_group_goes_with_its_source_or_else_is_reported() {
    let (both, process) = filled_inputs().await;
    both.as_of().run_to_end().await.unwrap();
    process.client.delete_stream("trips").await.unwrap();
    assert!(both.right.trips.groups().await.unwrap().is_empty());

    let both = TwoInputs::on(&process.client, [2, 3]).await;
    both.as_of().run_to_end().await.unwrap();
    for name in
        process.backend.list().await.unwrap().iter().filter(|name| name.starts_with("trips"))
    {
        process.backend.delete(name).await.unwrap();
    }
    let (both, left_over) = (
        TwoInputs::on(&process.client, [2, 3]).await,
        &both.right.trips.groups().await.unwrap()[0],
    );
    assert_fails(
        both.as_of().run_to_end().await,
        ErrorKind::Mismatch,
        &[&format!("group delete others {left_over}")],
    );
    both.right.trips.delete_group(left_over).await.unwrap();
    both.as_of().run_to_end().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_reset_moves_every_input_also_when_it_is_repeated() {
    let (both, _) = filled_inputs().await;
    let (source, run) = (&both.left.trips, || both.as_of().close_at_end().run_to_end());
    run().await.unwrap();
    assert_fails(
        source.reset_group("g", Start::Offset(0)).preview().await,
        ErrorKind::InvalidInput,
        &["several inputs"],
    );
    let of_input =
        both.right.trips.reset_group(&both.right.trips.groups().await.unwrap()[0], Start::First);
    assert_fails(of_input.apply().await, ErrorKind::InvalidInput, &["reset that group"]);

    source.reset_group("g", Start::First).apply().await.unwrap();
    let moves = source.reset_group("g", Start::Next).apply().await.unwrap();
    let moves = Vec::from_iter(moves.iter().map(|one| (one.step(), one.new_offset())));
    assert_eq!(
        moves,
        [(None, 1), (None, 1), (Some("j.right"), 1), (Some("j.right"), 0), (Some("j.right"), 1)]
    );
    both.left.send([(0, 30, 1)]).await;
    run().await.unwrap();
    assert_eq!(both.rows().await, [[10, 5], [20, 6], [30, NONE]]);

    source.reset_group("g", Start::First).apply().await.unwrap();
    source.delete_group("g").await.unwrap();
    assert!(both.right.trips.groups().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_metrics_and_the_status_name_the_side_and_the_partition_that_hold_time_back() {
    let (both, process) = filled_inputs().await;
    both.right.send([(1, 4, 1)]).await;
    let lefts = both.left.trips.group("g").idle_after(3600 * SECOND).event_time(time_of);
    let _member =
        lefts.join("j", both.rights(), destination, destination).discard_outputs().spawn();
    let slowest =
        |side| process.metric("anabranch_slowest_input_partition", &["partition=\"0\"", side]);
    let sides = || ["side=\"left\"", "side=\"right\""].map(slowest);
    eventually("the slowest input", async || sides() == [Some(-1.0), Some(1.0)]).await;
    let of_input = ["stream=\"trips\"", "group=\"g\"", "step=\"j.right\"", "partition=\"1\""];
    eventually("its watermark", async || {
        process.metric("anabranch_watermark_seconds", &of_input) == Some(4.0)
    })
    .await;
    eventually("the status to name the same", async || {
        let joining = both.left.trips.inspect_group("g").await.unwrap().pop().unwrap();
        joining
            .figures
            .is_some_and(|all| all.slowest_partition == Some(1) && all.is_slowest_on_the_right)
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_input_that_a_reset_could_not_find_is_not_taken_up_where_it_stood() {
    let (both, process) = filled_inputs().await;
    both.as_of().run_to_end().await.unwrap();
    process.backend.delete("trips~plan~g").await.unwrap();
    both.left.trips.reset_group("g", Start::First).apply().await.unwrap();
    assert_fails(both.as_of().run_to_end().await, ErrorKind::Mismatch, &["group delete others"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_has_given_up_its_join_is_reset_as_any_other() {
    let (both, _) = filled_inputs().await;
    let source = &both.left.trips;
    both.as_of().run_to_end().await.unwrap();
    source.reset_group("g", Start::First).apply().await.unwrap();
    source.group("g").table().run_to_end().await.unwrap();
    source.reset_group("g", Start::First).partition(0).apply().await.unwrap();
    assert_eq!(source.reset_group("g", Start::Offset(0)).apply().await.unwrap().len(), 2);
    assert!(both.right.trips.groups().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_input_can_ask_for_more_time_before_it_counts_as_idle() {
    let (both, _) = filled_inputs().await;
    let slow = both.right.trips.input().idle_after(3600 * SECOND).event_time(time_of);
    let member = both
        .lefts()
        .join_as_of("j", slow, destination, destination)
        .map(row_of)
        .publish(&both.left.rows)
        .spawn();
    tokio::time::sleep(600 * SECOND).await;
    both.right.send([(1, 8, 1)]).await;
    member.shutdown().await.unwrap();
    both.as_of().close_at_end().run_to_end().await.unwrap();
    assert_eq!(both.rows().await, [[10, 8], [20, 6]]);
}

#[tokio::test(start_paused = true)]
async fn an_input_that_parks_after_its_end_does_not_hold_a_run_up_for_ever() {
    let both = TwoInputs::on(&Rig::in_memory().process().client, [1, 1]).await;
    both.right.send([(0, 1, 1)]).await;
    let (producer, padding) = (both.left.trips.producer().await.unwrap(), "x".repeat(100_000));
    for second in 0..200 {
        producer
            .event(&Trip { id: second, second, to: 1 })
            .header("padding", &padding)
            .send()
            .await
            .unwrap();
    }
    producer.close().await.unwrap();
    let counts =
        both.rights().window(Window::tumbling(10 * SECOND)).fold(0, |count, _| *count += 1);
    let lefts = both.left.trips.group("g").rate_limit(10, SECOND).event_time(time_of);
    let run = lefts.join("j", counts, destination, |_| None::<u8>).discard_outputs().run_to_end();
    assert_fails(bounded(run).await, ErrorKind::Handler, &["step \"j.right\"", "it has no key"]);
}

#[tokio::test(start_paused = true)]
async fn the_producer_names_of_both_sides_must_fit_in_what_a_broker_remembers() {
    // Each of the 2 and 3 partitions needs one for its values and one for its clock, and one for redrives.
    for (has_dead_letters, names) in [(false, 10), (true, 15)] {
        let (both, process) = filled_inputs().await;
        let run = || {
            let lefts = both.left.trips.group("g");
            let lefts =
                if has_dead_letters { lefts.dead_letters() } else { lefts }.event_time(time_of);
            lefts.join("j", both.rights(), destination, destination).discard_outputs().run_to_end()
        };
        process.faults.limit_producer_names(names - 1);
        assert_fails(
            run().await,
            ErrorKind::InvalidInput,
            &[&format!("5 partitions need {names} producer names")],
        );
        process.faults.limit_producer_names(names);
        run().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_input_is_named_beside_the_streams_that_exist() {
    let (both, process) = filled_inputs().await;
    both.as_of().run_to_end().await.unwrap();
    let words = r#"stream "other" does not exist; there are ["late", "others", "rows", "trips"]"#;
    assert_fails(process.client.stream("other").open().await, ErrorKind::NotFound, &[words]);
}
