//! Which threads `buffered` appends run on, and what happens when one of them has to wait.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch::{Durability, ErrorKind, Producer, Receipt};
use anabranch_log::fs::{FileSystem, OpenMode};
use anabranch_testkit::{FaultyFs, FileCall, Rig, assert_fails};
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::Disk;

/// It has stored each partition's number on that partition.
async fn producer_on_blocking_disk(partitions: u32) -> (Disk, Producer<u64>) {
    let fs = FaultyFs::blocking();
    let disk = Disk { rig: Rig::on(fs.clone()), fs };
    let builder = disk.rig.builder().partitions(partitions).durability(Durability::Buffered);
    let producer = builder.create().await.unwrap().producer().await.unwrap();
    for partition in 0..partitions {
        send_to(&producer, partition, partition.into()).await.confirmed().await.unwrap();
    }
    (disk, producer)
}

async fn send_to(producer: &Producer<u64>, partition: u32, value: u64) -> Receipt {
    let receipt = producer.event(&value).partition(partition).send().await.unwrap();
    yield_now().await;
    receipt
}

#[tokio::test(start_paused = true)]
async fn a_locked_partition_holds_up_no_other_and_goes_on_once_it_is_free() {
    let (disk, producer) = producer_on_blocking_disk(2).await;
    let head = disk.fs.files.open(&disk.file("0/head"), OpenMode::Existing).unwrap();
    head.lock().unwrap();
    let held_up = send_to(&producer, 0, 100).await;
    send_to(&producer, 1, 101).await.confirmed().await.unwrap();
    assert_fails(held_up.confirmed().await, ErrorKind::TimedOut, &["other writers"]);

    head.unlock().unwrap();
    tokio::time::resume();
    send_to(&producer, 0, 102).await.confirmed().await.unwrap();
    let mut values = disk.values().await;
    values.sort_unstable();
    assert_eq!(values, [0, 1, 101, 102]);
}

#[tokio::test(start_paused = true)]
#[allow(clippy::await_holding_lock, reason = "the lock is what holds the disk up")]
async fn an_append_whose_turn_does_not_come_in_time_is_never_stored() {
    // More than there are threads for them.
    let last = std::thread::available_parallelism().unwrap().get() as u32;
    let (disk, producer) = producer_on_blocking_disk(last + 1).await;
    let (gate, is_stuck) = (Arc::new(Mutex::new(())), Arc::new(Notify::new()));
    let (closed, passing, telling) = (gate.lock(), Arc::clone(&gate), Arc::clone(&is_stuck));
    disk.fs.before_each(move |call, _| {
        if call == FileCall::Write {
            telling.notify_one();
            drop(passing.lock());
        }
        // With nothing in the cache, even these small appends go through the queue.
        if call == FileCall::ReadCached {
            Err(std::io::ErrorKind::WouldBlock.into())
        } else {
            Ok(())
        }
    });
    let begun = send_to(&producer, 0, 1000).await;
    is_stuck.notified().await;
    for partition in 1..last {
        send_to(&producer, partition, 1001).await;
    }
    let waiting = send_to(&producer, last, 1002).await;

    tokio::time::advance(Duration::from_secs(31)).await;
    assert!(assert_fails(begun.confirmed().await, ErrorKind::TimedOut, &[]).may_be_stored());
    assert!(!assert_fails(waiting.confirmed().await, ErrorKind::TimedOut, &[]).may_be_stored());
    drop(closed);
    producer.close().await.unwrap_err();
    let values = disk.values().await;
    assert!(values.contains(&1000) && !values.contains(&1002), "{values:?}");
}

#[tokio::test]
async fn only_writes_to_the_cache_are_made_on_the_senders_thread() {
    let fs = FaultyFs::blocking();
    let disk = Disk { rig: Rig::on(fs.clone()), fs };
    let builder = disk.rig.builder().partitions(1).durability(Durability::Buffered);
    let stream = builder.segment_bytes(1024).max_bytes(4096).create().await.unwrap();
    let (calls, sender) = (Arc::new(Mutex::new(Vec::new())), std::thread::current().id());
    let noting = Arc::clone(&calls);
    disk.fs.before_each(move |call, _| {
        noting.lock().unwrap().extend((std::thread::current().id() == sender).then_some(call));
        Ok(())
    });
    // Two writers, so that each has to catch up with the other's segments and sequences.
    let producers = [
        stream.producer().name("one").await.unwrap(),
        disk.open().await.producer().name("two").await.unwrap(),
    ];
    for value in 0..300 {
        let sending = producers[value as usize / 7 % 2].event(&value).sequence(value).send();
        sending.await.unwrap().confirmed().await.unwrap();
    }
    let mut calls = std::mem::take(&mut *calls.lock().unwrap());
    calls.retain(|&call| call != FileCall::ReadCached);
    assert!(!calls.is_empty() && calls.iter().all(|&call| call == FileCall::Write), "{calls:?}");
    let values = disk.values().await;
    assert!(values.iter().copied().eq(values[0]..300), "{values:?}");
}

#[tokio::test]
async fn a_small_append_after_a_killed_writer_keeps_what_that_one_wrote() {
    let (disk, producer) = producer_on_blocking_disk(1).await;
    let (head, before) = (disk.file("head"), disk.fs.read(&disk.file("head")));
    let _killed = disk.append(1..2).await;
    disk.fs.edit(&head, |bytes| *bytes = before);
    send_to(&producer, 0, 2).await.confirmed().await.unwrap();
    assert_eq!(disk.values().await, [0, 1, 2]);
}
