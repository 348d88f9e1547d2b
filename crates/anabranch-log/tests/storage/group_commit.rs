//! `synced` appends that wait for one partition share a sync, and those of many share a few threads.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch::{ErrorKind, Producer, Receipt};
use anabranch_core::{BatchBuilder, BufferPool};
use anabranch_log::fs::{File, FileSystem, OpenMode};
use anabranch_testkit::{FaultyFs, FileCall, Rig, assert_fails, bounded, eventually};
use futures_util::FutureExt;
use tokio::task::yield_now;
use tokio::time::Instant;

use crate::Disk;

const HOUR: Duration = Duration::from_hours(1);

async fn blocking_disk(partitions: u32) -> Disk {
    let fs = FaultyFs::blocking();
    let disk = Disk { rig: Rig::on(fs.clone()), fs };
    disk.rig.create(partitions).await;
    disk
}

/// A producer of one process for each name. They have stored 0, and another process holds the lock.
async fn held_up(names: &[&str]) -> (Disk, Vec<Producer<u64>>, Box<dyn File>) {
    let (disk, mut producers) = (blocking_disk(1).await, Vec::new());
    let stream = disk.open().await;
    for &name in names {
        let time_limit = Duration::from_secs(if name == "impatient" { 1 } else { 3600 });
        producers.push(stream.producer().name(name).delivery_time_limit(time_limit).await.unwrap());
    }
    send(&producers[0], 0).await.confirmed().await.unwrap();
    let head = disk.fs.files.open(&disk.file("head"), OpenMode::Existing).unwrap();
    head.lock().unwrap();
    (disk, producers, head)
}

/// It returns once the append is waiting.
async fn send(producer: &Producer<u64>, value: u64) -> Receipt {
    let receipt = producer.event(&value).sequence(value).send().await.unwrap();
    yield_now().await;
    receipt
}

#[tokio::test]
async fn waiting_appends_share_one_sync_and_are_deduplicated_among_themselves() {
    let (disk, producers, head) = held_up(&["a", "b", "c", "c", "d"]).await;
    let (syncs, mut receipts) = (disk.count_calls(FileCall::Sync), Vec::new());
    for (producer, value) in producers.iter().zip([1, 2, 3, 3, 4]) {
        receipts.push(send(producer, value).await);
    }
    head.unlock().unwrap();
    for receipt in receipts {
        receipt.confirmed().await.unwrap();
    }
    assert_eq!((syncs.load(SeqCst), disk.values().await), (1, vec![0, 1, 2, 3, 4]));
}

#[tokio::test]
async fn an_append_with_a_commit_delay_is_stored_with_the_next_that_has_none() {
    let disk = blocking_disk(1).await;
    let stream = disk.rig.process().backend.open(disk.rig.name()).await.unwrap();
    let append = async |value: &[u8], delay| {
        let mut batch = BatchBuilder::new(Vec::new());
        batch.push(None, &[], None, |body| Ok(body.write_all(value)?)).unwrap();
        let mut writer = stream.writer(0, None).await.unwrap();
        writer.set_commit_delay(delay);
        let deadline = Instant::now() + 2 * HOUR;
        writer.append(vec![batch.finish(&BufferPool::new(0))], deadline).await.unwrap();
    };
    append(b"0", Duration::ZERO).await;
    let syncs = disk.count_calls(FileCall::Sync);
    let mut delayed = pin!(append(b"1", HOUR));
    for _ in 0..10 {
        assert!(delayed.as_mut().now_or_never().is_none());
        stream.bounds(0).await.unwrap();
    }
    append(b"2", Duration::ZERO).await;
    bounded(delayed).await;
    assert_eq!((syncs.load(SeqCst), disk.values().await), (1, vec![0, 1, 2]));
}

#[tokio::test]
async fn the_partitions_of_a_new_group_create_its_state_stream_only_once() {
    let disk = blocking_disk(8).await;
    let stream = disk.open().await;
    let manifests = Arc::new(Mutex::new(BTreeSet::new()));
    let noting = Arc::clone(&manifests);
    disk.fs.before_each(move |call, path| {
        if call == FileCall::Write && path.ends_with("manifest") {
            noting.lock().unwrap().insert(path.to_owned());
        }
        Ok(())
    });
    let counter = stream.group("counter").stateful(|_: &mut Option<u64>, _| None::<()>);
    counter.for_each(async |_| Ok(())).run_to_end().await.unwrap();
    assert_eq!(manifests.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn if_the_shared_sync_fails_no_append_is_confirmed_and_none_is_stored() {
    let (disk, producers, head) = held_up(&["a", "b"]).await;
    let syncs = AtomicUsize::new(0);
    disk.fs.before_each(move |call, _| {
        match call == FileCall::Sync && syncs.fetch_add(1, SeqCst) == 0 {
            true => Err(io::ErrorKind::Other.into()),
            false => Ok(()),
        }
    });
    let receipts = [send(&producers[0], 1).await, send(&producers[1], 2).await];
    head.unlock().unwrap();
    for receipt in receipts {
        assert!(!assert_fails(receipt.confirmed().await, ErrorKind::Io, &["sync"]).may_be_stored());
    }
    assert_eq!(disk.values().await, [0]);
}

#[tokio::test]
async fn an_append_that_has_given_up_is_not_stored_with_the_others() {
    let (disk, producers, head) = held_up(&["patient", "impatient"]).await;
    let receipts = [send(&producers[0], 1).await, send(&producers[1], 2).await];
    assert!(!assert_fails(receipts[1].confirmed().await, ErrorKind::TimedOut, &[]).may_be_stored());
    head.unlock().unwrap();
    receipts[0].confirmed().await.unwrap();
    assert_eq!(disk.values().await, [0, 1]);
}

#[tokio::test]
#[allow(clippy::await_holding_lock, reason = "the lock is what holds the disk up")]
async fn a_slow_disk_takes_a_bounded_number_of_threads_and_no_append_begins_past_its_time_limit() {
    let most = std::thread::available_parallelism().unwrap().get().max(32);
    let partitions = 3 * most as u32;
    let disk = blocking_disk(partitions + 1).await;
    let stream = disk.open().await;
    let producer = stream.producer().await.unwrap();
    producer.event(&0).partition(partitions).send().await.unwrap();
    let impatient = stream.producer().delivery_time_limit(Duration::from_millis(50)).await.unwrap();
    let send_to_all = async || {
        for partition in 0..partitions {
            producer.event(&0).partition(partition).send().await.unwrap();
        }
    };
    send_to_all().await;
    producer.flush().await.unwrap();

    let (gate, stuck) = (Arc::new(Mutex::new(())), Arc::new(AtomicUsize::new(0)));
    let (closed, passing, counting) = (gate.lock(), Arc::clone(&gate), Arc::clone(&stuck));
    disk.fs.before_each(move |call, _| {
        if call == FileCall::Sync {
            counting.fetch_add(1, SeqCst);
            drop(passing.lock());
        }
        Ok(())
    });
    send_to_all().await;
    eventually("stuck threads", async || stuck.load(SeqCst) >= most).await;
    let at_once = stuck.load(SeqCst);
    let too_late =
        impatient.event(&1).partition(partitions).send().await.unwrap().confirmed().await;
    drop(closed);
    producer.close().await.unwrap();
    assert_eq!((at_once, disk.values().await.len()), (most, 2 * partitions as usize + 1));
    assert!(!assert_fails(too_late, ErrorKind::TimedOut, &[]).may_be_stored());
}
