//! Steps that were only half made, have lost their plan, or have outlived their source.

use anabranch::{ErrorKind, Start, Stream};
use anabranch_testkit::*;

use crate::filled;

async fn run(stream: &Stream<u64>, step: &str) -> anabranch::Result<Vec<u64>> {
    let seen = Seen::default();
    stream.group("g").repartition(step, |_| "").for_each(seen.handler()).run_to_end().await?;
    Ok(seen.sorted())
}

#[tokio::test(start_paused = true)]
async fn a_reset_frees_a_group_whose_first_start_was_cut_off() {
    let (stream, process) = filled(2, 3).await;
    for (cut_off, wanted) in [("a", "b"), ("c", "d")] {
        process.faults.fail(Call::Commit);
        run(&stream, cut_off).await.unwrap_err();
        process.faults.heal(Call::Commit);
        assert_fails(run(&stream, wanted).await, ErrorKind::Mismatch, &["group reset"]);
        stream.reset_group("g", Start::First).apply().await.unwrap();
        assert_eq!(run(&stream, wanted).await.unwrap(), [0, 1, 2]);
        stream.reset_group("g", Start::First).apply().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_finds_the_steps_of_a_plan_that_is_gone() {
    let (stream, process) = filled(2, 3).await;
    run(&stream, "a").await.unwrap();
    process.backend.delete(&format!("{}~plan~g", stream.name())).await.unwrap();
    assert_fails(run(&stream, "a").await, ErrorKind::Damaged, &["reset the group"]);
    stream.reset_group("g", Start::First).apply().await.unwrap();
    assert_eq!(run(&stream, "a").await.unwrap(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn steps_that_have_outlived_their_source_are_refused_until_the_group_is_deleted() {
    let (stream, process) = filled(2, 3).await;
    run(&stream, "a").await.unwrap();
    process.backend.delete(stream.name()).await.unwrap();
    let again = process.builder().partitions(2).create().await.unwrap();
    assert_fails(run(&again, "a").await, ErrorKind::Mismatch, &["is left from", "group delete"]);
    again.delete_group("g").await.unwrap();
    assert!(run(&again, "a").await.unwrap().is_empty());
}
