//! Bulk loads into small segments, which are preallocated and get their indexes late.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anabranch::Start;
use anabranch_core::{BatchBuilder, BufferPool};
use anabranch_testkit::{FileCall, numbers};
use tokio::time::Instant;

use crate::Disk;

/// Each value takes 200 KiB, in an append of its own.
async fn append_each(disk: &Disk, values: Range<u64>, is_bulk_load: bool) {
    let stream = disk.rig.process().backend.open(disk.rig.name()).await.unwrap();
    let (mut writer, key) = (stream.writer(0, None).await.unwrap(), vec![0; 200 << 10]);
    writer.set_bulk_load(is_bulk_load);
    for value in values {
        let mut batch = BatchBuilder::new(Vec::new());
        batch.push(Some(&key), &[], None, |body| Ok(write!(body, "{value}")?)).unwrap();
        let deadline = Instant::now() + Duration::from_hours(1);
        writer.append(vec![batch.finish(&BufferPool::new(0))], deadline).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_bulk_load_writes_no_index_and_every_seek_finds_its_event() {
    let disk = Disk::with(|stream| stream.segment_bytes(1 << 20)).await;
    append_each(&disk, 0..7, true).await;
    assert_eq!((disk.segments().len(), disk.fs.find(".index").len()), (2, 0));

    // These write their entries, behind a hole.
    append_each(&disk, 7..10, false).await;
    assert_eq!(disk.fs.find(".index").len(), 1);
    for offset in 0..10 {
        assert_eq!(disk.fork().read_from(Start::Offset(offset)).await.0, numbers(offset..10));
    }
}

#[tokio::test(start_paused = true)]
async fn large_segments_are_indexed_in_a_bulk_load_too() {
    let disk = Disk::with(|stream| stream.segment_bytes(16 << 20)).await;
    append_each(&disk, 0..2, true).await;
    assert_eq!(disk.fs.find(".index").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_bulk_load_preallocates_and_only_far_above_the_floor() {
    for (is_bulk_load, free_mib, expected) in [(true, 1000, 1), (true, 60, 0), (false, 1000, 0)] {
        let disk = Disk::with(|stream| stream.segment_bytes(1 << 20)).await;
        disk.fs.set_free_bytes(free_mib << 20);
        let calls = disk.count_calls(FileCall::Preallocate);
        append_each(&disk, 0..7, is_bulk_load).await;
        assert_eq!(calls.load(SeqCst), expected, "{is_bulk_load} with {free_mib} MiB free");
    }
}
