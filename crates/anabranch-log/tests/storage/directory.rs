//! Streams and groups as directories that several processes share.

use std::path::Path;
use std::time::Duration;

use anabranch::ErrorKind::{InvalidInput, NotFound};
use anabranch::{Compression, Start};
use anabranch_log::fs::FileSystem;
use anabranch_testkit::{
    FileCall, Rig, Seen, assert_fails, numbers, publish, run_to_end, with_warnings,
};
use tokio::time::{Instant, sleep};

use crate::Disk;

#[tokio::test(start_paused = true)]
async fn a_join_that_races_a_deletion_leaves_nothing_behind() {
    let disk = Disk::with(|stream| stream).await;
    let (stream, files) = (disk.open().await, disk.fs.files.clone());
    let path = Path::new("/data/streams").join(stream.name());
    disk.fs.before_each(move |call, to_create| {
        let is_due = call == FileCall::CreateDir && to_create.ends_with("leases");
        if is_due { files.remove_dir_all(&path) } else { Ok(()) }
    });
    let member = stream.group("g").for_each(Seen::default().handler()).spawn();
    assert_fails(member.ready().await, NotFound, &["deleted"]);
    assert_eq!(disk.rig.process().client.streams().await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_without_its_empty_directories_works() {
    let disk = Disk::with(|stream| stream).await;
    publish(&disk.open().await, 0..5).await;
    run_to_end(&disk.open().await, "old").await;
    let copy = disk.rebooted().open().await;
    assert_eq!(run_to_end(&copy, "old").await.values(), [0; 0]);
    assert_eq!(run_to_end(&copy, "new").await.values(), numbers(0..5));
}

#[tokio::test(start_paused = true)]
async fn names_may_not_differ_only_in_case() {
    let client = Rig::in_memory().process().client;
    let stream = client.stream("orders").json().create().await.unwrap();
    assert_fails(
        client.stream("Orders").create().await,
        InvalidInput,
        &["\"orders\" only in case"],
    );
    run_to_end(&stream, "billing").await;
    let twin = stream.group("Billing").for_each(Seen::default().handler());
    assert_fails(twin.run_to_end().await, InvalidInput, &["\"billing\" only in case"]);
}

#[tokio::test(start_paused = true)]
async fn settings_out_of_range_are_refused_with_value_and_limit() {
    let builder = || Rig::in_memory().builder();
    assert_fails(builder().segment_bytes(10).create().await, InvalidInput, &["10 B", "1.0 KiB"]);
    let inverted = builder().segment_bytes(4096).max_bytes(2048);
    assert_fails(inverted.create().await, InvalidInput, &["2.0 KiB", "4.0 KiB"]);
    assert_fails(builder().max_age(Duration::ZERO).create().await, InvalidInput, &["0ns", "1s"]);
}

#[tokio::test(start_paused = true)]
async fn compression_saves_space_and_changes_no_event() {
    let mut sizes = Vec::new();
    for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
        let disk = Disk::with(|stream| stream.compression(compression)).await;
        publish(&disk.open().await, 0..10_000).await;
        assert_eq!(disk.read_from(Start::Offset(4321)).await.0, numbers(4321..10_000));
        sizes.push(disk.fs.read(&disk.file(".segment")).len());
    }
    assert!(sizes[0] > sizes[1] && sizes[1] > sizes[2], "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_dead_member_s_partitions_are_taken_over_within_a_second() {
    let (rig, seen) = (Rig::in_memory(), Seen::default());
    let (stream, doomed) = (rig.create(16).await, rig.process());
    let _active = doomed.open().await.group("g").for_each(Seen::default().handler()).spawn();
    let _survivor = stream.group("g").for_each(seen.handler()).spawn();
    sleep(Duration::from_secs(10)).await;

    let killed_at = Instant::now();
    doomed.faults.kill();
    publish(&stream, 0..1000).await;
    seen.wait_for(1000).await;
    assert!(killed_at.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_joiner_takes_only_its_share_and_nothing_else_moves() {
    let rig = Rig::in_memory();
    rig.create(12).await;
    let (process, mut members) = (rig.process(), Vec::new());
    for moves in [12.0, 18.0, 22.0, 25.0] {
        members.push(process.open().await.group("g").for_each(Seen::default().handler()).spawn());
        sleep(Duration::from_secs(10)).await;
        assert_eq!(process.metric("anabranch_handovers_total", &[]), Some(moves));
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_member_gets_no_share() {
    let (disk, seen) = (Disk::with(|stream| stream).await, Seen::default());
    let stream = disk.open().await;
    let leaver = stream.group("g").for_each(Seen::default().handler()).spawn();
    leaver.ready().await.unwrap();
    // It ranks first and holds its lock, but its heartbeat stays as it is.
    let member_file =
        disk.fs.find("").into_iter().find(|path| path.parent().unwrap().ends_with("members"));
    let (member_file, files) = (member_file.unwrap(), &disk.fs.files);
    let frozen = member_file.with_file_name("00000000000000000000-0");
    disk.fs.edit(&frozen, |bytes| *bytes = disk.fs.read(&member_file));
    let lock = files.open(&frozen, anabranch_log::fs::OpenMode::Existing).unwrap();
    lock.lock().unwrap();
    leaver.shutdown().await.unwrap();

    publish(&stream, 0..3).await;
    let began = Instant::now();
    stream.group("g").for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!((began.elapsed().as_secs(), seen.values()), (5, numbers(0..3)));
}

#[tokio::test(start_paused = true)]
async fn locks_that_exclude_nobody_are_reported_once() {
    let disk = Disk::with(|stream| stream).await;
    let open_twice = async || {
        let process = disk.rig.process();
        with_warnings(async { (process.open().await, process.open().await) }).await.1
    };
    assert_eq!(open_twice().await, [""; 0]);
    disk.fs.grant_every_lock();
    let warnings = open_twice().await;
    assert!(matches!(&warnings[..], [only] if only.contains("do not exclude")), "{warnings:?}");
}
