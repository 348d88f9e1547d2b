//! Large appends to small segments, which are preallocated and get their indexes late.

use std::ops::Range;

use anabranch::{Start, Stream};
use anabranch_testkit::numbers;

use crate::Disk;

const SEGMENT_BYTES: u64 = 1 << 20;

/// Stores each value in an append of its own, whose size the key decides.
async fn append_each(stream: &Stream<u64>, values: Range<u64>, kib: usize) {
    let (producer, key) = (stream.producer().await.unwrap(), "k".repeat(kib << 10));
    for value in values {
        producer.send(&key, &value).await.unwrap().confirmed().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_bulk_load_writes_no_index_and_every_seek_finds_its_event() {
    let disk = Disk::with(|stream| stream.segment_bytes(SEGMENT_BYTES)).await;
    append_each(&disk.open().await, 0..7, 200).await;
    assert_eq!((disk.segments().len(), disk.fs.find(".index").len()), (2, 0));

    // Smaller appends write their entries, behind a hole.
    append_each(&disk.open().await, 7..12, 50).await;
    assert_eq!(disk.fs.find(".index").len(), 1);
    for offset in 0..12 {
        assert_eq!(disk.fork().read_from(Start::Offset(offset)).await.0, numbers(offset..12));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_bulk_load_reserves_the_rest_of_a_new_segment_and_leaves_its_length() {
    use std::os::unix::fs::MetadataExt;

    let dir = tempfile::tempdir().unwrap();
    let url = format!("file:{}", dir.path().display());
    let client = anabranch::Client::connect(url).await.unwrap();
    let builder = client.stream("bulk").partitions(1).segment_bytes(SEGMENT_BYTES);
    append_each(&builder.json().create().await.unwrap(), 0..6, 200).await;

    let entries = dir.path().join("streams/bulk").read_dir().unwrap();
    let mut paths = entries.map(|entry| entry.unwrap().path().join("0/000000000001.segment"));
    let segment = paths.find_map(|path| path.metadata().ok()).unwrap();
    assert_eq!(segment.len() >> 10, 200);
    assert!(segment.blocks() * 512 >= SEGMENT_BYTES, "it has {} blocks", segment.blocks());
}
