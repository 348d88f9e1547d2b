//! Killed writers and losses of power.

use std::time::Duration;

use anabranch::Durability::{Buffered, Synced};
use anabranch::{ErrorKind, Start};
use anabranch_log::fs::{FileSystem, OpenMode};
use anabranch_testkit::{
    FileCall, assert_fails, eventually, numbers, offset_of, publish, run_to_end,
};
use tokio::time::sleep;

use crate::{Disk, send};

const CHUNK_BYTES: usize = 51;

/// Where the slot that readers go by starts in a head file.
const LIVE_HEAD: usize = 8192;

#[tokio::test(start_paused = true)]
async fn a_tail_that_power_loss_cuts_at_any_byte_keeps_its_whole_chunks() {
    let disk = Disk::with(|stream| stream.durability(Buffered)).await;
    disk.append(100..103).await.close().await.unwrap();
    let _unsynced = disk.append(103..105).await;
    let (segment, original) = (disk.file(".segment"), disk.fork());
    for cut in 0..=2 * CHUNK_BYTES {
        let disk = original.rebooted();
        disk.fs.edit(&segment, |bytes| bytes.truncate(bytes.len() - cut));
        let mut whole = numbers(100..105 - cut.div_ceil(CHUNK_BYTES) as u64);
        assert_eq!(disk.values().await, whole, "cut by {cut}");
        disk.append(200..201).await;
        whole.push(200);
        assert_eq!(disk.values().await, whole, "cut by {cut}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_killed_writer_wrote_past_the_head_is_adopted_if_it_is_whole() {
    let disk = Disk::with_small_segments(Synced).await;
    let producer = disk.append(100..119).await;
    let old_head = disk.fs.read(&disk.file("head"));
    for value in 119..122 {
        send(&producer, value).await.unwrap();
    }
    assert_eq!(disk.segments().len(), 2);
    for cut in 0..=2 * CHUNK_BYTES + 20 {
        let disk = disk.fork();
        disk.fs.edit(&disk.file("head"), |head| head.clone_from(&old_head));
        disk.fs.edit(&disk.file(".segment"), |bytes| bytes.truncate(bytes.len() - cut));
        let end = 122 - cut.div_ceil(CHUNK_BYTES).min(2) as u64;
        disk.append(end..125).await;
        assert_eq!(disk.values().await, numbers(100..125), "cut by {cut}");
        assert_eq!(offset_of(&disk.open().await, 124).await, 24, "a kill leaves no gap");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_saw_lost_events_still_gets_all_the_new_ones() {
    let disk = Disk::with(|stream| stream.durability(Buffered)).await;
    let producer = disk.append(100..190).await;
    let kept = [disk.file(".segment"), disk.file("head")].map(|path| (disk.fs.read(&path), path));
    for value in 190..200 {
        send(&producer, value).await.unwrap();
    }
    assert_eq!(run_to_end(&disk.open().await, "g").await.values().len(), 100);

    // The head is as old as the data, so nothing shows that there was ever more.
    let disk = disk.rebooted();
    kept.into_iter().for_each(|(bytes, path)| disk.fs.edit(&path, |file| *file = bytes));
    disk.append(200..210).await;
    assert_eq!(run_to_end(&disk.open().await, "g").await.values(), numbers(200..210));
}

#[tokio::test(start_paused = true)]
async fn a_reboot_that_loses_nothing_for_certain_skips_no_offset() {
    for (durability, is_closed) in [(Synced, false), (Buffered, true)] {
        let disk = Disk::with_small_segments(durability).await;
        let producer = disk.append(100..150).await;
        if is_closed {
            producer.close().await.unwrap();
        }
        let disk = disk.rebooted();
        disk.append(150..151).await;
        assert_eq!(offset_of(&disk.open().await, 150).await, 50, "{durability}");
    }
}

#[tokio::test(start_paused = true)]
async fn old_damage_is_not_taken_for_a_torn_tail_when_the_live_head_is_lost() {
    let disk = Disk::with_small_segments(Synced).await;
    let _open = disk.append(100..200).await;
    let disk = disk.rebooted();
    disk.fs.edit(&disk.segments()[1], |bytes| bytes[200] ^= 1);
    disk.fs.edit(&disk.file("head"), |head| head[LIVE_HEAD..].fill(0));

    assert_fails(disk.read_from(Start::First).await.1, ErrorKind::Damaged, &["000001.segment"]);
    assert_eq!(disk.read_from(Start::Offset(40)).await.0, numbers(140..200));
}

#[tokio::test(start_paused = true)]
async fn offsets_are_not_reused_when_damage_passes_for_a_torn_tail() {
    let disk = Disk::with(|stream| stream).await;
    let _open = disk.append(100..110).await;
    run_to_end(&disk.open().await, "g").await;
    let disk = disk.rebooted();
    disk.fs.edit(&disk.file(".segment"), |bytes| *bytes.last_mut().unwrap() ^= 1);
    disk.fs.edit(&disk.file("head"), |head| head[LIVE_HEAD..].fill(0));

    disk.append(110..112).await;
    assert_eq!(run_to_end(&disk.open().await, "g").await.values(), [110, 111]);
}

#[tokio::test(start_paused = true)]
async fn buffered_events_are_synced_within_a_second_also_after_their_writer_dies() {
    let disk = Disk::with(|stream| stream.durability(Buffered)).await;
    let _open = disk.append(100..103).await;
    let orphaned = disk.fork();
    let _reader = orphaned.open().await.reader(Start::First).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    for disk in [disk, orphaned] {
        // Only what is known to be synced counts as damage when it goes missing.
        let disk = disk.rebooted();
        disk.fs.edit(&disk.file(".segment"), |bytes| bytes.truncate(bytes.len() - 1));
        let (values, outcome) = disk.read_from(Start::First).await;
        assert_eq!(values, [100, 101], "the events before the damage stay readable");
        assert_fails(outcome, ErrorKind::Damaged, &["offset 2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_synced_confirm_comes_after_the_sync_and_before_any_reader_sees_the_event() {
    let disk = Disk::with(|stream| stream).await;
    let producer = disk.append(100..101).await;
    let (calls, heard) = std::sync::mpsc::channel();
    disk.fs.before_each(move |call, path| {
        let file = path.extension().or(path.file_name()).unwrap().to_string_lossy();
        if matches!(call, FileCall::Write | FileCall::Sync) {
            calls.send(format!("{call:?} {file}")).unwrap();
        }
        Ok(())
    });
    send(&producer, 101).await.unwrap();
    disk.fs.heal();
    assert_eq!(heard.iter().collect::<Vec<_>>(), ["Write segment", "Sync segment", "Write head"]);
}

#[tokio::test]
async fn others_wait_for_a_suspended_writer_and_carry_on_when_it_dies() {
    let disk = Disk::with(|stream| stream).await;
    publish(&disk.open().await, 0..5).await;
    let suspended = disk.fs.files.open(&disk.file("head"), OpenMode::Existing).unwrap();
    suspended.lock().unwrap();
    assert_eq!(disk.values().await, numbers(0..5), "readers take no lock");

    let stream = disk.open().await;
    let hasty = stream.producer().delivery_time_limit(Duration::from_millis(20)).await.unwrap();
    assert_fails(send(&hasty, 99).await, ErrorKind::TimedOut, &[]);
    eventually("the send to be given up", async || hasty.close().await.is_err()).await;
    let patient = stream.producer().await.unwrap();
    let receipt = patient.send("k", &5).await.unwrap();
    drop(suspended);
    receipt.confirmed().await.unwrap();
    assert_eq!(disk.values().await.last(), Some(&5));
}

#[tokio::test(start_paused = true)]
async fn a_time_is_not_resolved_while_an_earlier_append_is_under_way() {
    let disk = Disk::with(|stream| stream).await;
    let (process, producer) = (disk.rig.process(), disk.append(100..101).await);
    let old_head = disk.fs.read(&disk.file("head"));
    send(&producer, 101).await.unwrap();
    let stream = process.open().await;
    stream.describe().await.unwrap();
    // As between a writer's sync and its publishing the head.
    disk.fs.edit(&disk.file("head"), |head| *head = old_head);

    sleep(Duration::from_millis(5)).await;
    let before_now =
        anabranch_testkit::drain(stream.reader(Start::First).until(process.now())).await;
    assert_eq!(before_now.values(), [100, 101]);
}
