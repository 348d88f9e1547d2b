//! Failures of storage that pass by themselves, and those that do not.

use std::io;

use anabranch::{ErrorKind, Health};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::SECOND;

const EIO: i32 = 5;
const EMFILE: i32 = 24;

fn fail_opening_segments(fs: &FaultyFs, code: i32) {
    fs.before_each(move |call, path| {
        match call == FileCall::Open && path.extension().is_some_and(|end| end == "segment") {
            true => Err(io::Error::from_raw_os_error(code)),
            false => Ok(()),
        }
    });
}

#[tokio::test(start_paused = true)]
async fn running_out_of_descriptors_shows_in_health_and_passes() {
    for has_state in [false, true] {
        let fs = FaultyFs::default();
        let rig = Rig::on(fs.clone());
        let small = |rig: &Rig| rig.builder().partitions(1).segment_bytes(4096_u64).create();
        let (source, dest) = (small(&rig).await.unwrap(), small(&rig.sibling()).await.unwrap());
        publish(&source, 0..500).await;
        let member = match has_state {
            true => {
                let passing = source.group("g").stateful(|_: &mut Option<()>, value| [*value]);
                passing.publish(&dest).exactly_once().spawn()
            }
            false => source.group("g").publish(&dest).exactly_once().spawn(),
        };
        member.caught_up().await.unwrap();
        member.pause();
        for round in 1..5 {
            publish(&source, round * 500..(round + 1) * 500).await;
        }

        fail_opening_segments(&fs, EMFILE);
        member.resume();
        sleep(3 * SECOND).await;
        let Health::Stuck(cause) = member.health() else { panic!("{}", member.health()) };
        assert!(cause.to_string().contains("ulimit -n"), "{cause}");

        fs.heal();
        member.caught_up().await.unwrap();
        eventually("health to recover", async || member.health().is_up()).await;
        member.shutdown().await.unwrap();
        assert_eq!(stored(&dest).await.values(), numbers(0..2500));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_disk_parks_the_partition() {
    let fs = FaultyFs::default();
    let rig = Rig::on(fs.clone());
    publish(&rig.create(1).await, 0..10).await;
    let source = rig.open().await;
    fail_opening_segments(&fs, EIO);
    let failing = source.group("g").for_each(async |_| Ok(())).run_to_end();
    assert_fails(bounded(failing).await, ErrorKind::Io, &["segment"]);
}

#[tokio::test(start_paused = true)]
async fn commits_that_cannot_be_read_or_written_show_in_health_and_pass() {
    for is_at_start in [true, false] {
        let (fs, seen) = (FaultyFs::default(), Seen::default());
        let source = Rig::on(fs.clone()).create(1).await;
        run_to_end(&source, "g").await;
        let member = source.group("g").for_each(seen.handler()).spawn();
        if !is_at_start {
            member.ready().await.unwrap();
        }
        fs.before_each(|call, path| match call == FileCall::Open && path.ends_with("commits") {
            true => Err(io::Error::from_raw_os_error(EMFILE)),
            false => Ok(()),
        });
        publish(&source, 0..10).await;
        eventually("health to show it", async || matches!(member.health(), Health::Stuck(_))).await;

        fs.heal();
        bounded(member.caught_up()).await.unwrap();
        member.shutdown().await.unwrap();
        assert_eq!(seen.values(), numbers(0..10));
    }
}
