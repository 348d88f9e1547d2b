//! Removing old segments.

use std::io;
use std::time::Duration;

use anabranch::Start;
use anabranch_testkit::{FileCall, Seen, numbers, offset_of, run_to_end, with_warnings};
use tokio::time::sleep;

use crate::Disk;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_size_limit_removes_whole_segments_and_keeps_offsets() {
    let disk = Disk::with(|stream| stream.segment_bytes(1024).max_bytes(3000)).await;
    disk.append(100..205).await;
    assert_eq!((disk.values().await, disk.segments().len()), (numbers(160..205), 3));
    assert_eq!(offset_of(&disk.open().await, 160).await, 60);
}

#[tokio::test(start_paused = true)]
async fn an_idle_stream_empties_by_age_and_has_no_lag() {
    let disk = Disk::with(|stream| stream.max_age(MINUTE)).await;
    let stream = disk.open().await;
    stream.group("g").limit(0).for_each(Seen::default().handler()).spawn().wait().await.unwrap();
    disk.append(100..110).await;
    sleep(MINUTE / 2).await;
    disk.append(110..120).await;
    sleep(MINUTE / 2 - Duration::from_secs(1)).await;
    assert_eq!(disk.values().await, numbers(100..120));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(disk.values().await, numbers(110..120));
    sleep(MINUTE).await;
    assert_eq!((disk.values().await, disk.segments().len()), (vec![], 1));

    let standing = &stream.describe_group("g").await.unwrap()[0];
    assert_eq!(
        (standing.committed(), standing.lag(), standing.lag_time()),
        (None, 0, Duration::ZERO)
    );
    disk.append(120..121).await;
    assert_eq!(offset_of(&stream, 120).await, 20);
}

#[tokio::test(start_paused = true)]
async fn events_that_expired_while_nobody_had_the_stream_open_are_not_shown() {
    let disk = Disk::with(|stream| stream.max_age(MINUTE)).await;
    disk.append(100..110).await.close().await.unwrap();
    sleep(2 * MINUTE).await;
    let (values, warnings) = with_warnings(disk.values()).await;
    assert_eq!(values, [0; 0]);
    assert!(matches!(&warnings[..], [only] if only.contains("read_only=true")), "{warnings:?}");
}

/// Three segments, all past the age limit, that no process has open.
async fn old_copy() -> Disk {
    let disk = Disk::with(|stream| stream.segment_bytes(1024).max_age(MINUTE)).await;
    disk.append(100..160).await.close().await.unwrap();
    sleep(60 * MINUTE).await;
    disk
}

#[tokio::test(start_paused = true)]
async fn looking_at_an_old_copy_removes_nothing_and_its_limit_can_be_lifted() {
    for lifted in [None, Some(120 * MINUTE)] {
        let disk = old_copy().await;
        let (before, stream) = (disk.image(), disk.open().await);
        assert_eq!(stream.describe().await.unwrap().partitions()[0].events(), 60);
        assert_eq!(stream.verify().await.unwrap().events(), 60);
        assert_eq!(disk.values().await, [0; 0]);
        sleep(MINUTE).await;
        assert!(disk.image() == before);

        stream.change_retention().max_age(lifted.map(Into::into)).apply().await.unwrap();
        disk.append(160..161).await;
        assert_eq!(disk.values().await, numbers(100..161));
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_a_member_and_a_monitor_each_remove_what_has_expired() {
    for role in ["producer", "member", "monitor"] {
        let disk = old_copy().await;
        let process = disk.rig.process();
        let (stream, monitor) = (process.open().await, process.client.monitor());
        match role {
            "producer" => drop(stream.producer().await.unwrap()),
            "member" => assert_eq!(run_to_end(&stream, "g").await.values(), [0; 0]),
            _ => drop(monitor.survey().await),
        }
        sleep(Duration::from_secs(2)).await;
        assert_eq!(stream.describe().await.unwrap().partitions()[0].events(), 0, "{role}");
    }
}

#[tokio::test(start_paused = true)]
async fn sequences_outlive_the_events_that_carried_them() {
    let disk = Disk::with(|stream| stream.segment_bytes(1024).max_bytes(1024)).await;
    let load = async |sequence: u64| {
        let producer = disk.open().await.producer().name("loader").await.unwrap();
        producer.event(&sequence).sequence(sequence).send().await.unwrap();
        producer.close().await.unwrap();
        producer.totals().confirmed()
    };
    assert_eq!(load(7).await, 1);
    disk.append(100..200).await;
    assert!(!disk.values().await.contains(&7));
    assert_eq!((load(7).await, load(8).await), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn retention_frees_a_full_disk() {
    let disk = Disk::with(|stream| stream.segment_bytes(1024).max_age(MINUTE)).await;
    disk.append(100..150).await.close().await.unwrap();
    disk.fs.fail(FileCall::Open, "000003.segment", io::ErrorKind::StorageFull);
    sleep(2 * MINUTE).await;
    let _producer = disk.open().await.producer().name("any").await.unwrap();
    assert_eq!(disk.segments().len(), 1);
    assert_eq!(disk.read_from(Start::Offset(40)).await.0, numbers(140..150));
}

#[tokio::test(start_paused = true)]
async fn retention_gets_past_a_damaged_header() {
    let disk = Disk::with(|stream| stream.segment_bytes(1024).max_bytes(3100)).await;
    disk.append(100..160).await;
    disk.fs.edit(&disk.segments()[1], |bytes| bytes[20] ^= 1);
    disk.append(160..161).await;
    assert_eq!(disk.values().await, numbers(140..161));
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_was_cut_off_is_finished_by_the_next_to_open() {
    let disk = Disk::with(|stream| stream.segment_bytes(1024).max_bytes(1024)).await;
    disk.fs.fail(FileCall::Remove, "", io::ErrorKind::Other);
    disk.append(100..121).await;
    disk.fs.heal();
    assert_eq!(disk.segments().len(), 2);
    assert_eq!((disk.read_from(Start::First).await.0, disk.segments().len()), (vec![120], 1));
}

#[tokio::test(start_paused = true)]
async fn a_process_that_has_the_stream_open_follows_new_limits() {
    let disk = Disk::with_three_segments().await;
    let (running, second) = (disk.append(160..161).await, Duration::from_secs(1));
    let change = async |max_bytes: Option<u64>| {
        let change = disk.open().await.change_retention().max_bytes(max_bytes.map(Into::into));
        change.apply().await.unwrap();
    };
    change(Some(2200)).await;
    assert_eq!(disk.values().await, numbers(120..161));
    sleep(2 * second).await;
    for value in 161..181 {
        crate::send(&running, value).await.unwrap();
    }
    assert_eq!(disk.segments().len(), 3);

    // With no time to notice, it must still remove nothing by the old limit.
    change(None).await;
    for value in 181..300 {
        crate::send(&running, value).await.unwrap();
    }
    assert_eq!(disk.rebooted().values().await, numbers(140..300));
}
