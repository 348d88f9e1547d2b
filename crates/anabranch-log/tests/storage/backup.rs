//! Backups of a log that changes, fails or loses power meanwhile.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anabranch::{Backup, Client, Durability, ErrorKind, Result};
use anabranch_log::fs::{FileSystem, OpenMode};
use anabranch_log::{Clock, Log};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::workload::{ROUNDS, Workload};
use crate::{Disk, send};

const COPY: &str = "/copy";

impl Disk {
    async fn back_up(&self) -> Result<Backup> {
        self.rig.process().client.backup(COPY).await
    }

    fn restored(&self) -> Self {
        Self { rig: Rig::at(self.fs.clone(), COPY).named(self.rig.name()), fs: self.fs.clone() }
    }

    /// Runs `change` in another process, at the first call that a backup makes on such a path.
    async fn back_up_while(
        &self,
        (due_call, ending): (FileCall, &'static str),
        change: impl AsyncFnOnce(Self) + Send + 'static,
    ) -> Result<Backup> {
        let (files, name) = (self.fs.files.clone(), self.rig.name());
        let other = Self { rig: Rig::on(files).named(name), fs: self.fs.clone() };
        let waiting = Arc::new(std::sync::Mutex::new(Some((change, other))));
        let taking = Arc::clone(&waiting);
        self.fs.before_each(move |call, path| {
            let is_due = call == due_call && path.starts_with(COPY) && path.ends_with(ending);
            if is_due && let Some((change, other)) = taking.lock().unwrap().take() {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                let changing = move || runtime.unwrap().block_on(change(other));
                std::thread::spawn(changing).join().unwrap();
            }
            Ok(())
        });
        let outcome = self.back_up().await;
        assert!(waiting.lock().unwrap().is_none(), "the backup never got that far");
        outcome
    }
}

/// The streams that a program would find in the backup.
async fn streams_in_copy(fs: &FaultyFs) -> Result<Vec<String>> {
    let log = Log::new(Arc::new(fs.clone()), Path::new(COPY), Clock::system(), 0)?;
    Client::with_backend(Arc::new(log))?.streams().await
}

#[tokio::test(start_paused = true)]
async fn work_goes_on_exactly_from_a_backup_of_any_moment() {
    for durability in [Durability::Synced, Durability::Buffered] {
        let whole = Workload::new(durability);
        whole.run(ROUNDS).await.unwrap();
        let changes = whole.fs.changes();
        for at in (changes / 20..changes).step_by(if is_long_run() { 1 } else { changes / 15 }) {
            let killed = whole.killed_after(at);
            for state in [killed.after_power_loss(at as u64), killed] {
                let backup = Rig::on(state.fs.clone()).process().client.backup(COPY).await.unwrap();
                assert!(backup.damage().is_empty(), "change {at}: {backup:?}");
                state.fs.remove_dir_all(Path::new("/data")).unwrap();
                state.fs.rename(Path::new(COPY), Path::new("/data")).unwrap();
                state.recover_whole().await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_is_cut_off_never_opens_and_one_that_has_ended_outlasts_a_loss_of_power() {
    let fs = FaultyFs::recording();
    let disk = Disk { rig: Rig::on(fs.clone()), fs };
    let stream = disk.rig.builder().partitions(1).segment_bytes(1024).create().await.unwrap();
    disk.append(100..150).await.close().await.unwrap();
    run_to_end(&stream, "g").await;
    let start = disk.fs.changes();
    disk.back_up().await.unwrap();

    let (end, mut refusals) = (disk.fs.changes(), 0);
    for (at, seed) in (start..=end).flat_map(|at| (0..4).map(move |seed| (at, seed))) {
        let fs = disk.fs.rewound(at);
        let fs = if seed == 0 { fs } else { fs.after_power_loss(4 * at as u64 + seed) };
        match streams_in_copy(&fs).await {
            Ok(streams) if streams.is_empty() => {
                assert!(at < end && !fs.find("").iter().any(|file| file.starts_with(COPY)));
            }
            Ok(_) => {
                let copy = Disk { rig: Rig::at(fs.clone(), COPY).named(stream.name()), fs };
                assert_eq!(copy.values().await, numbers(100..150), "change {at}, seed {seed}");
                assert_eq!(committed(&copy.open().await, "g").await, Some(49));
            }
            refused => {
                assert_fails(refused, ErrorKind::Damaged, &["cut off"]);
                assert!(at < end);
                refusals += 1;
            }
        }
    }
    assert!(refusals > 0);
}

#[tokio::test(start_paused = true)]
async fn a_failing_call_gives_an_error_or_a_whole_copy_and_never_harms_the_log() {
    let original = Disk::with_three_segments().await;
    run_to_end(&original.open().await, "g").await;
    for failing in 0.. {
        let (disk, calls) = (original.fork(), Arc::new(AtomicUsize::new(0)));
        let counted = Arc::clone(&calls);
        disk.fs.before_each(move |_, _| match counted.fetch_add(1, Ordering::Relaxed) == failing {
            true => Err(io::ErrorKind::Other.into()),
            false => Ok(()),
        });
        let outcome = disk.back_up().await;
        disk.fs.heal();
        if outcome.is_ok() || streams_in_copy(&disk.fs).await.is_ok_and(|all| !all.is_empty()) {
            assert_eq!(disk.restored().values().await, numbers(100..160), "call {failing}");
            assert_eq!(committed(&disk.restored().open().await, "g").await, Some(59));
        }
        assert_eq!(disk.values().await, numbers(100..160), "call {failing}");
        if calls.load(Ordering::Relaxed) <= failing {
            return assert!(outcome.is_ok() && failing > 50);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retention_before_the_instant_counts_and_retention_after_it_does_not() {
    let moments = [("000000000000.segment", 220..280), ("000000000002.segment", 100..160)];
    for (segment, expected) in moments {
        let disk = Disk::with(|stream| stream.segment_bytes(1024).max_bytes(3300)).await;
        disk.append(100..160).await.close().await.unwrap();
        let overtake = async |other: Disk| other.append(160..280).await.close().await.unwrap();
        let backup = disk.back_up_while((FileCall::Open, segment), overtake).await.unwrap();
        assert!(backup.damage().is_empty(), "{backup:?}");
        assert_eq!(disk.values().await, numbers(220..280));
        assert_eq!(disk.restored().values().await, numbers(expected));
        assert_eq!(disk.segments().len(), 3 + 3);
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_come_and_go_before_the_instant_are_as_they_are_then() {
    let disk = Disk::with_three_segments().await;
    let replace = async |other: Disk| {
        let client = other.rig.process().client;
        client.delete_stream(other.rig.name()).await.unwrap();
        publish(&other.rig.create(1).await, 0..5).await;
        client.stream("another").create().await.unwrap();
    };
    let backup = disk.back_up_while((FileCall::Open, "000000000000.segment"), replace).await;
    assert_eq!(backup.unwrap().streams(), ["another", disk.rig.name()]);
    assert_eq!(disk.restored().values().await, numbers(0..5));
}

#[tokio::test(start_paused = true)]
async fn a_repair_during_the_copy_has_it_begin_again() {
    let disk = Disk::with_three_segments().await;
    disk.fs.edit(&disk.segments()[0], |bytes| bytes[500] ^= 1);
    let repair = async |other: Disk| drop(other.open().await.repair().await.unwrap());
    let backup =
        disk.back_up_while((FileCall::Open, "000000000002.segment"), repair).await.unwrap();
    assert_eq!((backup.events(), backup.damage().len()), (59, 0));
    assert_eq!(disk.restored().values().await, disk.values().await);
}

#[tokio::test(start_paused = true)]
async fn damage_is_copied_as_it_is_and_reported() {
    let disk = Disk::with_three_segments().await;
    run_to_end(&disk.open().await, "g").await;
    disk.fs.edit(&disk.segments()[0], |bytes| bytes[500] ^= 1);
    disk.fs.edit(&disk.file("commits"), |bytes| bytes.fill(0));
    let backup = disk.back_up().await.unwrap();
    assert_eq!((backup.events(), backup.damage().len()), (59, 2));
}

#[tokio::test(start_paused = true)]
async fn a_suspended_writer_holds_up_the_backup_but_no_other_writer() {
    let fs = FaultyFs::default();
    let disk = Disk { rig: Rig::on(fs.clone()), fs };
    let producer = disk.rig.create(2).await.producer().await.unwrap();
    let head = disk.fs.files.open(&disk.file("0/head"), OpenMode::Existing).unwrap();
    head.lock().unwrap();
    let writing = async {
        sleep(Duration::from_secs(60)).await;
        // Locks are waited for on threads, which a paused clock would run ahead of.
        tokio::time::resume();
        for value in 0..100 {
            producer.event(&value).partition(1).send().await.unwrap().confirmed().await.unwrap();
        }
        head.unlock().unwrap();
    };
    let ((backup, ()), warnings) =
        with_warnings(async { tokio::join!(disk.back_up(), writing) }).await;
    assert_eq!(backup.unwrap().events(), 100);
    assert!(matches!(&warnings[..], [only] if only.contains("suspended writer")), "{warnings:?}");
}

#[tokio::test(start_paused = true)]
async fn it_refuses_a_place_that_is_taken_or_too_small_and_a_log_that_is_not_there() {
    let disk = Disk::with_three_segments().await;
    let client = disk.rig.process().client;
    assert_fails(client.backup("/data").await, ErrorKind::InvalidInput, &["not empty"]);
    assert_fails(client.backup("/data/streams/x").await, ErrorKind::InvalidInput, &["own streams"]);
    let nowhere = Rig::at(disk.fs.clone(), "/mistyped").process().client;
    assert_fails(nowhere.backup(COPY).await, ErrorKind::NotFound, &["no log in"]);

    disk.fs.set_free_bytes(2000);
    assert_fails(disk.back_up().await, ErrorKind::DiskFull, &["more to copy"]);
    assert_fails(disk.back_up().await, ErrorKind::InvalidInput, &["cut off"]);
    send(&disk.append(160..161).await, 161).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_has_lost_its_folder_is_named() {
    let disk = Disk::with_three_segments().await;
    disk.fs.files.remove_dir_all(disk.file("0/head").ancestors().nth(2).unwrap()).unwrap();
    assert_fails(disk.back_up().await, ErrorKind::Damaged, &[disk.rig.name(), "lost its folder"]);
}
