//! Sharing partitions, handing them over, and lag.

use std::time::Duration;

use anabranch::{Handle, Start};
use futures_util::future::try_join_all;
use tokio_util::sync::CancellationToken;

use super::resuming::OFTEN;
use crate::{Call, Process, Rig, Seen, caught_up, eventually, publish, run_to_end};

async fn join(rig: &Rig, seen: &Seen) -> (Process, Handle) {
    let process = rig.process();
    let pipeline = process.open().await.group("g").commit_interval(OFTEN);
    let member = pipeline.for_each(seen.handler()).spawn();
    member.ready().await.unwrap();
    (process, member)
}

/// Waits until the processes hold these numbers of partitions, in any order.
async fn wait_for_shares<const N: usize>(processes: [&Process; N], shares: [u32; N]) {
    eventually(&format!("shares of {shares:?}"), async || {
        let held = |process: &Process| process.metric("anabranch_partition_active", &[]);
        let mut held = processes.map(|process| held(process).unwrap_or(0.0) as u32);
        held.sort_unstable();
        held == shares
    })
    .await;
}

pub async fn groups_do_not_affect_each_other(rig: &Rig) {
    let (stream, stuck, never) = (rig.create(4).await, Seen::default(), CancellationToken::new());
    publish(&stream, 0..1000).await;
    let _stuck = stream.group("stuck").for_each(stuck.blocking_at(0, &never)).spawn();
    stuck.wait_for(1).await;
    run_to_end(&stream, "one").await.assert_once_in_key_order(1000);
    run_to_end(&stream, "two").await.assert_once_in_key_order(1000);
    assert_eq!(stream.groups().await.unwrap(), ["one", "stuck", "two"]);
}

pub async fn a_hundred_groups_read_one_stream(rig: &Rig) {
    let (stream, groups) = (rig.create(2).await, [(); 100].map(|()| Seen::default()));
    let join = |(number, seen): (usize, &Seen)| {
        stream.group(format!("g{number}")).for_each(seen.handler()).spawn()
    };
    let members: Vec<_> = groups.iter().enumerate().map(join).collect();
    try_join_all(members.iter().map(Handle::ready)).await.unwrap();
    publish(&stream, 0..200).await;
    for seen in &groups {
        seen.wait_for(200).await;
    }
    try_join_all(members.into_iter().map(Handle::shutdown)).await.unwrap();
    groups.iter().for_each(|seen| seen.assert_once_in_key_order(200));
    assert!(run_to_end(&stream, "g99").await.values().is_empty());
}

pub async fn members_share_partitions_evenly(rig: &Rig) {
    let (stream, seen) = (rig.create(4).await, Seen::default());
    let ((a, first), (b, second)) = (join(rig, &seen).await, join(rig, &seen).await);
    publish(&stream, 0..500).await;
    wait_for_shares([&a, &b], [2, 2]).await;
    let (c, third) = join(rig, &seen).await;
    publish(&stream, 500..1000).await;
    wait_for_shares([&a, &b, &c], [1, 1, 2]).await;

    first.shutdown().await.unwrap();
    wait_for_shares([&a, &b, &c], [0, 2, 2]).await;
    caught_up(&stream, "g").await;
    try_join_all([second.shutdown(), third.shutdown()]).await.unwrap();
    seen.assert_once_in_key_order(1000);
}

pub async fn all_partitions_resume_together(rig: &Rig) {
    let (stream, seen) = (rig.create(16).await, Seen::default());
    for end in [1000, 2000] {
        publish(&stream, end - 1000..end).await;
        rig.open().await.group("g").for_each(seen.handler()).run_to_end().await.unwrap();
        seen.assert_once_in_key_order(end);
    }
}

pub async fn a_partition_moves_there_and_back_with_a_fetch_under_way(rig: &Rig) {
    let (stream, seen) = (rig.create(2).await, Seen::default());
    let (a, stayer) = join(rig, &seen).await;
    a.faults.stall(Call::Fetch);
    publish(&stream, 0..300).await;
    a.faults.struck(Call::Fetch).await;

    let (b, visitor) = join(rig, &seen).await;
    wait_for_shares([&a, &b], [1, 1]).await;
    publish(&stream, 300..600).await;
    visitor.shutdown().await.unwrap();
    wait_for_shares([&a], [2]).await;
    publish(&stream, 600..900).await;

    a.faults.heal(Call::Fetch);
    caught_up(&stream, "g").await;
    stayer.shutdown().await.unwrap();
    seen.assert_once_in_key_order(900);
}

pub async fn a_blocked_handler_cannot_hold_up_a_hand_over(rig: &Rig) {
    let (stream, a, started) = (rig.create(2).await, rig.process(), Seen::default());
    publish(&stream, 0..30_000).await;
    let (gate, finished) = (CancellationToken::new(), Seen::default());
    let (on_start, at_gate) = (started.clone(), gate.clone());
    let pipeline = a.open().await.group("g").drain_time_limit(Duration::from_secs(3));
    let gated = pipeline.then(move |event| {
        on_start.record(&event);
        let gate = at_gate.clone();
        async move {
            gate.cancelled().await;
            Ok(*event)
        }
    });
    let blocked = gated.for_each(finished.handler()).spawn();
    started.wait_for(2).await;

    let (b, newcomer) = join(rig, &finished).await;
    wait_for_shares([&a, &b], [1, 1]).await;
    // The member is still in the group, and goes on with the partition that it kept.
    gate.cancel();
    caught_up(&stream, "g").await;
    try_join_all([blocked.shutdown(), newcomer.shutdown()]).await.unwrap();
    finished.assert_once_in_key_order(30_000);
}

pub async fn members_run_to_the_end_together(rig: &Rig) {
    let (stream, seen) = (rig.create(6).await, Seen::default());
    publish(&stream, 0..5000).await;
    let members = (0..3).map(async |_| {
        rig.open().await.group("g").for_each(seen.handler()).run_to_end().await?;
        // Whichever member returns, the whole group is done.
        seen.assert_once_in_key_order(5000);
        Ok::<_, anabranch::Error>(())
    });
    try_join_all(members).await.unwrap();
}

pub async fn lag_follows_finished_work(rig: &Rig) {
    let (stream, process) = (rig.create(1).await, rig.process());
    publish(&stream, 0..1000).await;
    let (seen, gate) = (Seen::default(), CancellationToken::new());
    let pipeline = process.open().await.group("g").start(Start::Next).commit_interval(OFTEN);
    let member = pipeline.for_each(seen.blocking_at(1000, &gate)).spawn();
    member.ready().await.unwrap();
    let lag_reaches = async |events: u64| {
        eventually(&format!("a lag of {events}"), async || {
            let described = &stream.describe_group("g").await.unwrap()[0];
            let seconds = process.metric("anabranch_lag_seconds", &[]).unwrap();
            process.metric("anabranch_lag_events", &[]) == Some(events as f64)
                && described.lag() == events
                && [seconds > 0.0, !described.lag_time().is_zero()] == [events > 0; 2]
        })
        .await;
    };
    let end = async || stream.describe().await.unwrap().partitions()[0].last_offset().unwrap();

    let old_end = end().await;
    lag_reaches(0).await;
    publish(&stream, 1000..1007).await;
    lag_reaches(end().await - old_end).await;
    gate.cancel();
    lag_reaches(0).await;
    member.shutdown().await.unwrap();
    assert_eq!(seen.values().len(), 7);
    lag_reaches(0).await;
}
