//! Files that change or vanish behind the log's back.

use anabranch::{ErrorKind, Start};
use anabranch_log::fs::FileSystem;
use anabranch_testkit::{assert_fails, numbers, publish, run_to_end};

use crate::Disk;

#[tokio::test(start_paused = true)]
async fn a_flipped_bit_or_a_cut_in_a_sealed_segment_is_named_and_nothing_is_skipped() {
    let disk = Disk::with_three_segments().await;
    let (middle, whole) = (&disk.segments()[1], disk.fs.read(&disk.segments()[1]));
    // Readers have no use for the list of producer sequences.
    for at in (0..whole.len()).filter(|at| !(68..88).contains(at)) {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [flipped, whole[..at].to_vec()] {
            disk.fs.edit(middle, |bytes| *bytes = damaged);
            let (values, outcome) = disk.read_from(Start::First).await;
            assert_fails(outcome, ErrorKind::Damaged, &["000001.segment"]);
            assert_eq!(values, numbers(100..120 + at.saturating_sub(88) as u64 / 51), "byte {at}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_segment_stops_only_those_who_need_it() {
    let disk = Disk::with_three_segments().await;
    disk.fs.files.remove_file(&disk.segments()[1]).unwrap();
    let (values, outcome) = disk.read_from(Start::First).await;
    assert_eq!(values, numbers(100..120));
    assert_fails(outcome, ErrorKind::Damaged, &["000001.segment\" is missing"]);

    disk.append(160..161).await;
    assert_eq!(disk.read_from(Start::Offset(45)).await.0, numbers(145..161));
}

#[tokio::test(start_paused = true)]
async fn a_writer_refuses_a_tail_that_lost_synced_events() {
    let whole = Disk::with_three_segments().await;
    for disk in [whole.fork(), whole.rebooted()] {
        disk.fs.edit(&disk.file(".segment"), |bytes| bytes.truncate(bytes.len() - 60));
        let producer = disk.open().await.producer().await.unwrap();
        let refused = crate::send(&producer, 0).await;
        assert_fails(refused, ErrorKind::Damaged, &["000002.segment", "offset 60"]);
        assert_eq!(disk.read_from(Start::First).await.0, numbers(100..158));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_wrong_index_is_rebuilt() {
    let disk = Disk::with(|stream| stream).await;
    for thousand in 0..20 {
        publish(&disk.open().await, thousand * 1000..(thousand + 1) * 1000).await;
    }
    let (index, whole) = (disk.file(".index"), disk.fs.read(&disk.file(".index")));
    let mut shuffled = whole.clone();
    shuffled[20..].rotate_left(28);
    for wrong in [Vec::new(), whole[..whole.len() - 1].to_vec(), vec![0xff; whole.len()], shuffled]
    {
        disk.fs.edit(&index, |bytes| *bytes = wrong);
        assert_eq!(disk.read_from(Start::Offset(19_998)).await.0, [19_998, 19_999]);
    }
    disk.fs.files.remove_file(&index).unwrap();
    assert_eq!(disk.read_from(Start::Offset(19_999)).await.0, [19_999]);
    assert_eq!(disk.fs.read(&index), whole);
}

#[tokio::test(start_paused = true)]
async fn a_torn_commit_falls_back_to_the_one_before_and_never_to_none() {
    let disk = Disk::with(|stream| stream).await;
    publish(&disk.open().await, 0..10).await;
    run_to_end(&disk.open().await, "g").await;
    let damaged = |slots: &[usize]| {
        let disk = disk.fork();
        slots.iter().for_each(|slot| {
            disk.fs.edit(&disk.file("commits"), |bytes| bytes[slot * 4096 + 20] ^= 1);
        });
        disk
    };
    assert_eq!(run_to_end(&damaged(&[0]).open().await, "g").await.values(), [0; 0]);
    assert_eq!(run_to_end(&damaged(&[1]).open().await, "g").await.values(), numbers(0..10));
    let outcome =
        damaged(&[0, 1]).open().await.group("g").for_each(async |_| Ok(())).run_to_end().await;
    assert_fails(outcome, ErrorKind::Damaged, &["commits", "no whole copy"]);
}

#[tokio::test(start_paused = true)]
async fn a_later_release_s_files_are_refused_by_name_even_if_their_records_are_longer() {
    let whole = Disk::with_three_segments().await;
    for (ending, at) in [("manifest", 0), ("head", 8192), ("000000.segment", 0)] {
        let disk = whole.fork();
        disk.fs.edit(&disk.file(ending), |bytes| {
            let mut frame =
                [&bytes[at..at + 8], &[2, 0, 0, 0], &300_u32.to_le_bytes(), &[7; 300]].concat();
            frame.extend(crc32fast::hash(&frame).to_le_bytes());
            bytes.splice(at..(at + frame.len()).min(bytes.len()), frame);
        });
        let refused = disk.read_from(Start::First).await.1;
        assert_fails(refused, ErrorKind::NewerFormat, &[ending, "format version 2"]);
    }
}
