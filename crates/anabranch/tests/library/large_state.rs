//! State that is too large for one turn of a checkpoint.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch::{Consumer, Event, Failure, Stream};
use anabranch_testkit::*;
use fastrand::Rng;
use serde::{Deserialize, Deserializer, Serialize};
use tokio::time::sleep;

use crate::{at, filled};

const KEYS: u64 = 300;
const BALLAST_BYTES: usize = 16 << 10;

/// Each key's sum, beside so many bytes. Keys take turns, and each event takes a millisecond.
fn summing(stream: &Stream<u64>, ballast: fn(u64) -> usize) -> Consumer {
    let keyed = stream.group("g").key_by(|number| (**number % KEYS).to_string());
    let summed = keyed.stateful(move |state: &mut Option<(u64, String)>, number| {
        *state = Some((
            state.as_ref().map_or(0, |state| state.0) + *number,
            "x".repeat(ballast(*number)),
        ));
        [()]
    });
    summed.for_each(take_a_millisecond)
}

async fn take_a_millisecond(_: Event<()>) -> Result<(), Failure> {
    sleep(Duration::from_millis(1)).await;
    Ok(())
}

/// How many events the stored sums are of, if they are those of exactly the first so many.
async fn events_in_state(stream: &Stream<u64>) -> u64 {
    let entries = stream.view::<(u64, String)>("g").await.unwrap().entries().unwrap();
    let total = entries.iter().map(|(_, state)| state.0).sum::<u64>();
    let events =
        (0..).find(|&events: &u64| events * events.saturating_sub(1) / 2 >= total).unwrap();
    for (key, (sum, _)) in entries {
        let key = String::from_utf8(key).unwrap().parse().unwrap();
        assert_eq!(
            sum,
            (key..events).step_by(KEYS as usize).sum::<u64>(),
            "key {key}, {events} events"
        );
    }
    events
}

#[tokio::test(start_paused = true)]
async fn events_go_on_during_a_checkpoint() {
    static SAVED: AtomicU64 = AtomicU64::new(0);
    static MOST_BETWEEN_EVENTS: AtomicU64 = AtomicU64::new(0);
    #[derive(Serialize, Deserialize)]
    struct Counted(#[serde(deserialize_with = "count")] String);
    // A checkpoint decodes each value once, to check it.
    fn count<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
        SAVED.fetch_add(1, Ordering::Relaxed);
        String::deserialize(input)
    }
    let (stream, process) = filled(1, 4000).await;
    let keyed = stream.group("g").key_by(|number| (**number % 600).to_string());
    let filling = keyed.stateful(|state, _| {
        MOST_BETWEEN_EVENTS.fetch_max(SAVED.swap(0, Ordering::Relaxed), Ordering::Relaxed);
        *state = Some(Counted("x".repeat(BALLAST_BYTES)));
        [()]
    });
    filling.for_each(take_a_millisecond).run_to_end().await.unwrap();
    assert_eq!(
        process.metric("anabranch_checkpoint_seconds_count", &[]).map(|turns| turns > 20.0),
        Some(true)
    );
    // A turn has 64 of the 600, and the first of a snapshot twice that.
    let most = MOST_BETWEEN_EVENTS.load(Ordering::Relaxed);
    assert!((64..200).contains(&most), "{most}");
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_has_none_of_the_events_between_its_turns() {
    let (rig, mut dice) = (Rig::in_memory(), Rng::with_seed(1));
    let (stream, mut stored) = (rig.create(1).await, Vec::new());
    publish(&stream, 0..30_000).await;
    for seed in 0..6 {
        let process = rig.process();
        process.faults.delay_at_random(seed);
        let _member = summing(&process.open().await, |_| BALLAST_BYTES).spawn();
        sleep(Duration::from_millis(dice.u64(1500..4000))).await;
        process.faults.kill();
        stored.push(events_in_state(&stream).await);
    }
    assert!(stored.is_sorted() && stored[5] > 5 * KEYS, "{stored:?}");
}

#[tokio::test(start_paused = true)]
async fn one_large_key_among_many_small_ones_takes_no_larger_stream() {
    let rig = Rig::in_memory();
    let stream = rig.create(1).await;
    for (start, end) in [(0, 1), (1, 60_000)] {
        publish(&stream, start..end).await;
        let keyed = stream.group("g").key_by(|number| number.to_string());
        keyed
            .table_of(|number| Some("x".repeat(if *number == 0 { 2 << 20 } else { 20 })))
            .run_to_end()
            .await
            .unwrap();
    }
    assert!(rig.state_stream("g", 1).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_outgrows_its_stream_half_way_loses_nothing() {
    let rig = Rig::in_memory();
    let stream = rig.create(1).await;
    rig.create_state_stream("g", 0, 8 << 20).await;
    // The keys that are saved first are small, and make the whole look small.
    let ballast = |number| {
        if (KEYS..KEYS + 100).contains(&number) { 12 * BALLAST_BYTES } else { BALLAST_BYTES / 3 }
    };
    for (start, end) in [(0, 3), (3, 2 * KEYS)] {
        publish(&stream, start..end).await;
        summing(&stream, ballast).run_to_end().await.unwrap();
        assert_eq!(events_in_state(&stream).await, end);
    }
    assert!(rig.state_stream("g", 1).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn held_events_and_timers_are_saved_as_they_were_when_a_checkpoint_began() {
    const EVENTS: u64 = 6000;
    let (rig, mut dice) = (Rig::in_memory(), Rng::with_seed(1));
    let (stream, sibling) = (rig.create(1).await, rig.sibling());
    let fired = sibling.create(1).await;
    publish(&stream, 0..EVENTS).await;
    let start = async |process: &Process| {
        let fired = process.client.stream(sibling.name()).json().open().await.unwrap();
        let (long_key, slowly) =
            (|number: &Event<u64>| format!("{:>2000}", **number), Duration::from_millis(1));
        let keyed = process.open().await.group("g").key_by(long_key).rate_limit(1, slowly);
        let ordered =
            keyed.event_time(|number| at(**number as i64)).in_time_order(Duration::from_secs(900));
        let timed = ordered.process(|state, number, context| {
            context.set_timer(at(*state.insert(*number) as i64 + 900));
        });
        timed
            .on_timer(|state: &mut Option<u64>, _, context| context.emit(state.take().unwrap()))
            .publish(&fired)
            .exactly_once()
    };
    for seed in 0..4 {
        let process = rig.process();
        process.faults.delay_at_random(seed);
        let _member = start(&process).await.spawn();
        sleep(Duration::from_millis(dice.u64(2500..4000))).await;
        process.faults.kill();
    }
    start(&rig.process()).await.run_to_end().await.unwrap();
    assert_eq!(stored(&fired).await.values(), numbers(0..EVENTS - 1801));
}
