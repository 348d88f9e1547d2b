//! Calls that the disk refuses.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anabranch::Durability::{Buffered, Synced};
use anabranch::ErrorKind;
use anabranch_testkit::{FileCall, assert_fails, numbers, run_to_end};
use tokio::time::sleep;

use crate::{Disk, send};

#[tokio::test(start_paused = true)]
async fn whichever_call_fails_each_send_is_as_it_was_reported() {
    for durability in [Synced, Buffered] {
        let original = Disk::with_small_segments(durability).await;
        original.append(100..119).await.close().await.unwrap();
        for failing in 0.. {
            let (disk, calls) = (original.fork(), Arc::new(AtomicUsize::new(0)));
            let producer = disk.open().await.producer().await.unwrap();
            let counted = Arc::clone(&calls);
            disk.fs.before_each(move |_, _| match counted.fetch_add(1, Ordering::Relaxed) {
                call if call == failing => Err(io::Error::other("injected")),
                _ => Ok(()),
            });
            let mut outcomes = Vec::new();
            for value in 119..123 {
                outcomes.push((value, send(&producer, value).await));
            }
            let _ = producer.close().await;
            disk.fs.heal();

            let values = disk.values().await;
            let is_stored = |(value, outcome): &(u64, anabranch::Result<()>)| match outcome {
                Ok(()) => true,
                Err(error) => error.may_be_stored() && values.contains(value),
            };
            let stored = outcomes.iter().filter(|sent| is_stored(sent)).map(|(value, _)| *value);
            assert_eq!(values, (100..119).chain(stored).collect::<Vec<_>>(), "call {failing}");
            assert!(outcomes.iter().filter(|(_, outcome)| outcome.is_err()).count() <= 1);
            if calls.load(Ordering::Relaxed) <= failing {
                assert!(failing > 20, "the hook saw only {failing} calls");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn below_the_floor_appends_are_refused_and_groups_go_on() {
    let disk = Disk::with(|stream| stream).await;
    let producer = disk.append(100..103).await;
    disk.fs.set_free_bytes(5);
    let refused =
        assert_fails(send(&producer, 103).await, ErrorKind::DiskFull, &["5 B free", "min_free"]);
    assert!(!refused.may_be_stored());
    assert_eq!(run_to_end(&disk.open().await, "g").await.values(), numbers(100..103));

    disk.fs.set_free_bytes(1 << 20);
    send(&producer, 104).await.unwrap();
    assert_eq!(disk.values().await, [100, 101, 102, 104]);
}

/// Two buffered events whose sync in the background has failed.
async fn after_a_failed_sync() -> (Disk, anabranch::Producer<u64>) {
    let disk = Disk::with(|stream| stream.durability(Buffered)).await;
    let producer = disk.append(100..102).await;
    disk.fs.fail(FileCall::Sync, ".segment", io::ErrorKind::Other);
    sleep(Duration::from_secs(1)).await;
    disk.fs.heal();
    (disk, producer)
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_sync_the_events_are_written_again_before_the_next() {
    let (disk, producer) = after_a_failed_sync().await;
    let writes = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&writes);
    disk.fs.before_each(move |call, path| {
        let is_rewrite = call == FileCall::Write && path.extension() == Some("segment".as_ref());
        counted.fetch_add(is_rewrite.into(), Ordering::Relaxed);
        Ok(())
    });
    producer.close().await.unwrap();
    assert_eq!((writes.load(Ordering::Relaxed), disk.values().await), (2, vec![100, 101]));
}

#[tokio::test(start_paused = true)]
async fn a_producer_whose_confirmed_events_were_lost_says_so_and_stops() {
    let (disk, producer) = after_a_failed_sync().await;
    // The kernel has dropped the pages that it could not write.
    disk.fs.edit(&disk.file(".segment"), |bytes| bytes[88 + 51..].fill(0));
    assert_fails(send(&producer, 102).await, ErrorKind::Io, &["lost buffered events"]);
    assert_fails(producer.close().await, ErrorKind::Io, &["lost buffered events"]);

    disk.append(101..103).await;
    assert_eq!(disk.values().await, numbers(100..103));
}
