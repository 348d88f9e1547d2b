//! Waiting for members that run on, and running several together.

use std::future::pending;

use anabranch::{ErrorKind, Members};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, filled};

#[tokio::test(start_paused = true)]
async fn catching_up_follows_outputs_from_one_member_to_the_next() {
    let ((stream, Process { client, .. }), seen) = (filled(4, 20).await, Seen::default());
    let doubled = client.stream("doubled").json::<u64>().create().await.unwrap();
    let slowly = stream.group("first").then(async |number| {
        sleep(SECOND).await;
        Ok(2 * *number)
    });
    let members = Members::new()
        .spawn(slowly.publish(&doubled))
        .spawn(doubled.group("second").for_each(seen.handler()));
    members.caught_up().await.unwrap();
    assert_eq!(seen.sorted(), Vec::from_iter((0..40).step_by(2)));

    publish(&stream, 20..21).await;
    members.caught_up().await.unwrap();
    assert_eq!(seen.values().last(), Some(&40));
    assert!(members.handles().iter().all(|member| member.health().is_up()));
    members.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn catching_up_says_why_it_cannot() {
    let (stream, _) = filled(1, 5).await;
    let parking = stream.group("a").try_map(rejecting(&[3])).for_each(async |_| Ok(())).spawn();
    assert_fails(parking.caught_up().await, ErrorKind::Handler, &["offset 3"]);
    assert!(parking.health().to_string().starts_with("parked: group \"a\""));

    stream.skip("a", 0, 3).await.unwrap();
    parking.caught_up().await.unwrap();

    let limited = stream.group("b").limit(2).for_each(async |_| Ok(())).spawn();
    assert_fails(limited.caught_up().await, ErrorKind::Closed, &["ended before it caught up"]);

    let ending = stream.group("c").for_each(async |_| Ok(())).until_end().spawn();
    ending.wait().await.unwrap();
    ending.caught_up().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn catching_up_waits_for_a_redrive() {
    let ((stream, _), seen) = (filled(1, 5).await, Seen::default());
    let refusing = stream.group("g").dead_letters().try_map(rejecting(&[3]));
    refusing.for_each(async |_| Ok(())).run_to_end().await.unwrap();
    let member = stream.group("g").for_each(seen.handler()).spawn();
    member.caught_up().await.unwrap();
    stream.redrive("g").await.unwrap();
    member.caught_up().await.unwrap();
    assert_eq!(seen.values(), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_fails_drains_the_others_and_one_that_ends_does_not() {
    let ((stream, Process { client, .. }), seen) = (filled(1, 3).await, Seen::default());
    let doomed = client.stream("doomed").create().await.unwrap();
    let members = Members::new()
        .spawn(stream.group("ends").for_each(async |_| Ok(())).until_end())
        .spawn(stream.group("stays").commit_interval(1000 * SECOND).for_each(seen.handler()))
        .spawn(doomed.group("fails").for_each(async |_| Ok(())));
    let running = tokio::spawn(members.run_until(pending::<()>()));
    sleep(10 * SECOND).await;
    assert!(!running.is_finished());

    client.delete_stream("doomed").await.unwrap();
    assert_fails(running.await.unwrap(), ErrorKind::NotFound, &["\"fails\"", "deleted"]);
    assert_eq!(stream.describe_group("stays").await.unwrap()[0].committed(), Some(2));
}
