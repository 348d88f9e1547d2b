//! The end of a run with several steps or timers: what it waits for, and what it must not overtake.

use std::sync::atomic::{AtomicBool, Ordering};

use anabranch::{Bytes, ErrorKind, Event, Failure};
use anabranch_testkit::*;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::trips::{Streams, Trip};
use crate::{SECOND, at, filled};

#[tokio::test(start_paused = true)]
async fn a_run_with_no_new_events_redrives_a_later_step() {
    static IS_MENDED: AtomicBool = AtomicBool::new(false);
    let ((stream, process), seen) = (filled(2, 6).await, Seen::default());
    process.faults.delay_at_random(1);
    let run = async || {
        let later = stream.group("g").dead_letters().repartition("all", |_| "");
        let checked = later.then(async |number| {
            sleep(SECOND).await;
            let is_mended = IS_MENDED.load(Ordering::Relaxed);
            if is_mended { Ok(*number) } else { Err(Failure::reject("not yet")) }
        });
        checked.for_each(seen.handler()).run_to_end().await.unwrap();
    };
    run().await;
    IS_MENDED.store(true, Ordering::Relaxed);
    stream.redrive("g").await.unwrap();
    run().await;
    assert_eq!(seen.sorted(), numbers(0..6));
}

#[tokio::test(start_paused = true)]
async fn a_finished_partition_does_not_follow_a_live_member_over_its_own_unread_events() {
    // Whichever partitions it keeps, in some of these one is busy and so holds the other at its end.
    for busy in 0..4 {
        let (rig, gate) = (Rig::in_memory(), CancellationToken::new());
        let streams = Streams::of(&rig.process(), 4).await;
        let counting = |streams: &Streams| {
            let gate = gate.clone();
            let gated = streams.trips.group("g").then(move |trip: Event<Trip>| {
                let gate = gate.clone();
                async move {
                    if trip.to == 9 {
                        gate.cancelled().await;
                    }
                    Ok(*trip)
                }
            });
            streams.count_in(gated.event_time(|trip| at(trip.second)).repartition("all", |_| [0]))
        };
        streams.send([(busy, 1, 9)]).await;
        let ending = counting(&streams).until_end().spawn();
        ending.ready().await.unwrap();
        let live = counting(&Streams::of(&rig.process(), 4).await).spawn();
        sleep(25 * SECOND).await;

        for second in [15, 25, 35] {
            streams.send((0..4).map(|partition| (partition, second, 0))).await;
        }
        sleep(10 * SECOND).await;
        gate.cancel();
        sleep(60 * SECOND).await;
        live.caught_up().await.unwrap();
        assert_eq!(
            (streams.sorted_rows().await, streams.late_ids().await),
            (vec![vec![0, 0, 1], vec![0, 10, 4], vec![0, 20, 4]], vec![])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_parked_step_ends_the_run_even_if_it_is_another_member_that_waits_for_it() {
    for loaded in 0..2 {
        let rig = Rig::in_memory();
        let streams = [Streams::of(&rig.process(), 2).await, Streams::of(&rig.process(), 2).await];
        streams[0].send((0..400).map(|second| (loaded, second, 0))).await;
        let run = |streams: &Streams| {
            let slow = streams.trips.group("g").then(async |_| {
                sleep(SECOND / 10).await;
                Ok(Bytes::from(vec![0; 300 << 10]))
            });
            slow.repartition("all", |_| "")
                .for_each(async |_| Err(Failure::reject("no")))
                .run_to_end()
        };
        let both = futures_util::future::join(run(&streams[0]), run(&streams[1]));
        let (first, second) = tokio::time::timeout(600 * SECOND, both).await.unwrap();
        assert_fails(first, ErrorKind::Handler, &["step \"all\""]);
        assert_fails(second, ErrorKind::Handler, &["step \"all\""]);
    }
}
