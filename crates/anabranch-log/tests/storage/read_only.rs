//! A log that this process may not write to.

use std::time::Duration;

use anabranch::{Durability, ErrorKind, Start};
use anabranch_log::fs::FileSystem;
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{Disk, send};

const REFUSAL: &[&str] = &["this has to write, and may only read here"];

impl Disk {
    fn for_reading_only(&self) -> Self {
        Self {
            rig: Rig::on(self.fs.for_reading_only()).named(self.rig.name()),
            fs: self.fs.clone(),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn all_that_only_looks_works_and_all_else_says_that_it_has_to_write() {
    let disk = Disk::with_three_segments().await;
    let (seen, group) = (Seen::default(), disk.open().await.group("g").dead_letters());
    group.try_map(rejecting(&[107])).for_each(seen.handler()).run_to_end().await.unwrap();
    disk.append(160..165).await.close().await.unwrap();

    let (before, viewer) = (disk.image(), disk.for_reading_only());
    let process = viewer.rig.process();
    let stream = process.open().await;
    assert_eq!(viewer.values().await, numbers(100..165));
    assert_eq!(stream.describe_group("g").await.unwrap()[0].lag(), 5);
    assert_eq!(dead_numbers(&stream, "g").await, [107]);
    let verification = stream.verify().await.unwrap();
    assert_eq!((verification.events(), verification.damage().len()), (65, 0));
    assert_eq!(process.client.monitor().survey().await.streams().len(), 1);

    let sending = async { send(&stream.producer().await?, 1).await };
    let outcomes = [
        sending.await,
        stream.group("g").for_each(seen.handler()).run_to_end().await,
        stream.reset_group("g", Start::First).apply().await.map(drop),
        stream.skip("g", 0, 61).await,
        stream.redrive("g").await.map(drop),
        stream.delete_group("g").await,
        stream.change_retention().max_bytes(Some(1024.into())).apply().await,
        process.client.stream("new").create().await.map(drop),
        process.client.delete_stream(stream.name()).await,
    ];
    for outcome in outcomes {
        assert_fails(outcome, ErrorKind::Io, REFUSAL);
    }
    assert!(disk.image() == before);
}

#[tokio::test(start_paused = true)]
async fn a_reader_follows_a_writer_and_does_without_indexes() {
    let disk = Disk::with_three_segments().await;
    disk.fs.find(".index").iter().for_each(|index| disk.fs.files.remove_file(index).unwrap());
    let stream = disk.for_reading_only().open().await;
    let following = async {
        let mut reader = stream.reader(Start::Offset(30)).await.unwrap();
        for value in 130..200 {
            assert_eq!(*reader.next().await.unwrap().unwrap(), value);
        }
    };
    let writing = async {
        sleep(Duration::from_secs(1)).await;
        disk.append(160..200).await
    };
    assert_eq!(with_warnings(bounded(async { tokio::join!(following, writing) })).await.1, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn after_a_loss_of_power_it_shows_what_recovery_then_finds() {
    let fs = FaultyFs::recording();
    let disk = Disk { rig: Rig::on(fs.clone()), fs };
    let builder = disk.rig.builder().partitions(1).segment_bytes(1024);
    builder.durability(Durability::Buffered).create().await.unwrap();
    disk.append(100..130).await.close().await.unwrap();
    let _unsynced = disk.append(130..190).await;

    let mut counts = Vec::new();
    for seed in 0..40 {
        let fs = disk.fs.after_power_loss(seed);
        let crashed = Disk { rig: Rig::on(fs.clone()).named(disk.rig.name()), fs };
        let (before, viewer) = (crashed.image(), crashed.for_reading_only());
        let (shown, stream) = (viewer.values().await, viewer.open().await);
        assert!(stream.verify().await.unwrap().damage().is_empty(), "seed {seed}");
        assert!(crashed.image() == before);
        let mut reader = stream.reader(Start::Next).await.unwrap();

        assert_eq!(shown, crashed.values().await, "seed {seed}");
        crashed.append(500..501).await;
        assert_eq!(*bounded(reader.next()).await.unwrap().unwrap(), 500, "seed {seed}");
        counts.push(shown.len());
    }
    assert!(counts.iter().min() < counts.iter().max(), "no seed lost anything: {counts:?}");
}
