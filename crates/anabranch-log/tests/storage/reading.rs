//! Readers, which try the cache first and the disk after that.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anabranch::{ErrorKind, Start};
use anabranch_testkit::{FileCall, assert_fails, numbers};
use tokio::time::{Instant, timeout};

use crate::Disk;

#[tokio::test(start_paused = true)]
async fn whichever_read_misses_the_cache_no_event_is_left_out_or_repeated() {
    let disk = Disk::with_three_segments().await;
    for missing in 0.. {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&calls);
        disk.fs.before_each(move |call, _| {
            let is_miss =
                call == FileCall::ReadCached && counted.fetch_add(1, Ordering::Relaxed) == missing;
            if is_miss { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        // A segment that has grown is read on in the cache.
        let mut reader = disk.open().await.reader(Start::First).await.unwrap();
        let end = 160 + 2 * missing as u64;
        let mut values = Vec::new();
        for total in [end, end + 1, end + 2] {
            disk.append(total.max(end + 1) - 1..total).await;
            while (values.len() as u64) < total - 100 {
                values.push(*reader.next().await.unwrap().unwrap());
            }
        }
        assert_eq!(values, numbers(100..end + 2), "read {missing}");
        if calls.load(Ordering::Relaxed) <= missing {
            assert!(missing > 6, "the hook saw only {missing} reads");
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_system_with_no_cached_reads_gives_the_same_events() {
    let disk = Disk::with_three_segments().await;
    disk.fs.fail(FileCall::ReadCached, "", io::ErrorKind::Unsupported);
    assert_eq!(disk.values().await, numbers(100..160));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_is_cancelled_again_and_again_still_notices_a_deletion() {
    let disk = Disk::with(|stream| stream).await;
    let stream = disk.open().await;
    let mut reader = stream.reader(Start::First).await.unwrap();
    let patience = Duration::from_millis(10);
    assert!(timeout(patience, reader.next()).await.is_err());
    disk.rig.process().client.delete_stream(stream.name()).await.unwrap();

    let deleted_at = Instant::now();
    let outcome = loop {
        assert!(deleted_at.elapsed() < Duration::from_secs(2));
        if let Ok(outcome) = timeout(patience, reader.next()).await {
            break outcome.unwrap();
        }
    };
    assert_fails(outcome, ErrorKind::NotFound, &["deleted"]);
}
