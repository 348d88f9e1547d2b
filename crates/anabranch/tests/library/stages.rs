//! What each stage passes on.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use anabranch_testkit::{Seen, bounded, committed, key_of, numbers, stored};
use tokio::time::{Instant, sleep};

use crate::filled;

#[tokio::test(start_paused = true)]
async fn stages_compose_in_order_and_outputs_keep_their_origin() {
    let ((stream, _), seen) = (filled(1, 10).await, Seen::default());
    let pipeline = stream
        .group("g")
        .filter(|number| **number % 3 == 0)
        .map(|number| number.to_string())
        .try_map(|text| Ok(text.parse::<u64>()?))
        .flat_map(|number| (0..*number / 3).map(move |copy| *number * 10 + copy))
        .par_map(|number| *number + 1000)
        .then(|number| async move { Ok(*number * 2) });
    pipeline.for_each(seen.handler()).run_to_end().await.unwrap();

    let outputs = [(3, 2060), (6, 2120), (6, 2122), (9, 2180), (9, 2182), (9, 2184)];
    let wanted = outputs.map(|(from, value)| (from, Some(key_of(from).into_bytes()), value));
    let got = seen.deliveries().into_iter().map(|output| (output.offset, output.key, output.value));
    assert_eq!(got.collect::<Vec<_>>(), wanted);
}

#[tokio::test(start_paused = true)]
async fn events_that_are_filtered_out_are_committed() {
    let (stream, _) = filled(1, 100).await;
    let nothing = stream.group("g").filter(|_| false).par_map(|number| *number);
    nothing.for_each(Seen::default().handler()).run_to_end().await.unwrap();
    assert_eq!(committed(&stream, "g").await, Some(99));
}

#[tokio::test(start_paused = true)]
async fn partitions_run_at_once_and_each_one_event_at_a_time() {
    let ((stream, _), seen) = (filled(4, 200).await, Seen::default());
    let events = stored(&stream).await.deliveries();
    let longest = (0..4).map(|p| events.iter().filter(|event| event.partition == p).count()).max();

    let began = Instant::now();
    let slow = stream.group("g").then(|number| async move {
        sleep(Duration::from_secs(1)).await;
        Ok(*number)
    });
    slow.for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(Some(began.elapsed().as_secs() as usize), longest);
    seen.assert_once_in_key_order(200);
}

#[tokio::test]
async fn par_map_works_on_several_events_of_a_partition_and_keeps_their_order() {
    let ((stream, _), seen) = (filled(1, 20_000).await, Seen::default());
    // The first two can only finish together, if the pool has a second thread.
    let together = Arc::new(Barrier::new(rayon::current_num_threads().min(2)));
    let pipeline = stream.group("g").par_map(move |number| {
        if *number < 2 {
            together.wait();
        }
        *number
    });
    bounded(pipeline.for_each(seen.handler()).run_to_end()).await.unwrap();
    assert_eq!(seen.values(), numbers(0..20_000));
}

#[tokio::test(start_paused = true)]
async fn a_slow_stage_before_par_map_does_not_hold_back_commits() {
    let ((stream, _), seen) = (filled(1, 5000).await, Seen::default());
    let slow = stream.group("g").then(|number| async move {
        sleep(Duration::from_millis(100)).await;
        Ok(*number)
    });
    let _member = slow.par_map(|number| *number).for_each(seen.handler()).spawn();
    sleep(Duration::from_secs(80)).await;
    // 800 have passed the slow stage, and a commit is at most a second old.
    assert!(committed(&stream, "g").await >= Some(785), "{:?}", seen.values().last());
}
