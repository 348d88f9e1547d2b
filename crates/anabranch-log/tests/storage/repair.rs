//! Finding damage, and setting it aside.

use std::ops::Range;

use anabranch::Durability::{Buffered, Synced};
use anabranch::{ErrorKind, Start, Verification};
use anabranch_log::fs::FileSystem;
use anabranch_testkit::{assert_fails, numbers, publish, rejecting, run_to_end};

use crate::Disk;

const HEADER_BYTES: usize = 88;
const CHUNK_BYTES: usize = 51;

fn losses(verification: &Verification) -> Vec<Option<Range<u64>>> {
    verification.damage().iter().map(anabranch::Damage::lost_offsets).collect()
}

/// How many offsets a reader is told that it has missed.
async fn skipped(disk: &Disk, start: Start) -> usize {
    let process = disk.rig.process();
    let mut reader = process.open().await.reader(start).until_end().await.unwrap();
    while reader.next().await.transpose().unwrap().is_some() {}
    process.metric("anabranch_retention_skipped_total", &[]).unwrap_or(0.0) as usize
}

/// Repairs the three segments, and returns the offsets that went. Every other event must be there
/// for a reader from any start, and the log must take more.
async fn repair(disk: &Disk) -> Vec<u64> {
    let stream = disk.open().await;
    let (found, mended) = (stream.verify().await.unwrap(), stream.repair().await.unwrap());
    assert!(!found.damage().is_empty() && losses(&found) == losses(&mended));
    let lost: Vec<_> = losses(&mended).into_iter().flat_map(Option::unwrap).collect();
    let after = stream.verify().await.unwrap();
    assert_eq!(
        (losses(&after), after.events(), found.events()),
        (vec![], 60 - lost.len() as u64, after.events())
    );

    let kept = |from| (from..60).filter(|offset| !lost.contains(offset)).map(|offset| offset + 100);
    for from in [0, 21, 39, 59].into_iter().chain(lost.first().copied()) {
        let gap = lost.iter().filter(|&&offset| offset >= from).count();
        assert_eq!(skipped(disk, Start::Offset(from)).await, gap, "from {from}");
        let (values, outcome) = disk.read_from(Start::Offset(from)).await;
        assert_eq!(outcome.map(|()| values).unwrap(), Vec::from_iter(kept(from)));
    }
    if lost.len() < 60 {
        assert_eq!(skipped(disk, Start::Time(std::time::UNIX_EPOCH)).await, lost.len());
    }
    assert_eq!(disk.read_from(Start::Time(std::time::UNIX_EPOCH)).await.0, Vec::from_iter(kept(0)));
    disk.append(160..161).await.close().await.unwrap();
    assert_eq!(disk.rebooted().values().await, Vec::from_iter(kept(0).chain([160])));
    lost
}

#[tokio::test(start_paused = true)]
async fn a_flipped_bit_costs_its_chunk_and_a_cut_the_rest_of_its_segment() {
    let whole = Disk::with_three_segments().await;
    for (segment, first) in [(0, 0), (1, 20), (2, 40)] {
        let length = whole.fs.read(&whole.segments()[segment]).len();
        for at in (0..length).step_by(7) {
            let offset = at.checked_sub(HEADER_BYTES).map(|at| first + (at / CHUNK_BYTES) as u64);
            let (flipped, cut) =
                (whole.fork(), if at % 2 == 0 { whole.fork() } else { whole.rebooted() });
            flipped.fs.edit(&flipped.segments()[segment], |bytes| bytes[at] ^= 1 << (at % 8));
            assert_eq!(repair(&flipped).await, Vec::from_iter(offset), "{segment}: {at}");
            cut.fs.edit(&cut.segments()[segment], |bytes| bytes.truncate(at));
            assert_eq!(
                repair(&cut).await,
                numbers(offset.unwrap_or(first)..first + 20),
                "{segment}: {at}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_before_a_damaged_header_is_told() {
    let whole = Disk::with_three_segments().await;
    for chunks in [0, 18] {
        for torn_bytes in [0, 9] {
            let (disk, segments) = (whole.fork(), whole.segments());
            let length = HEADER_BYTES + chunks * CHUNK_BYTES + torn_bytes;
            disk.fs.edit(&segments[0], |bytes| bytes.truncate(length));
            disk.fs.edit(&segments[1], |bytes| bytes[20] ^= 1);
            assert_eq!(repair(&disk).await, numbers(chunks as u64..20));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_size_that_points_at_a_later_chunk_costs_only_its_own() {
    let (disk, size) = (Disk::with_three_segments().await, CHUNK_BYTES as u32);
    disk.fs.edit(&disk.segments()[0], |bytes| {
        let header = &mut bytes[HEADER_BYTES + CHUNK_BYTES..];
        let at = header.windows(4).position(|field| field == size.to_le_bytes()).unwrap();
        header[at..at + 4].copy_from_slice(&(9 * size).to_le_bytes());
    });
    assert_eq!(repair(&disk).await, [1]);
}

#[tokio::test(start_paused = true)]
async fn whole_events_that_await_their_sync_are_kept() {
    let running = Disk::with_small_segments(Buffered).await;
    let _producer = running.append(100..105).await;
    let disk = running.fork();
    disk.fs.edit(&disk.file(".segment"), |bytes| {
        bytes[20] ^= 1;
        bytes[HEADER_BYTES + 2 * CHUNK_BYTES - 1] ^= 1;
    });
    assert_eq!(losses(&disk.open().await.repair().await.unwrap()), [Some(0..0), Some(1..2)]);
    assert_eq!(disk.values().await, [100, 102, 103, 104]);
}

#[tokio::test(start_paused = true)]
async fn damage_on_both_sides_of_the_synced_end_is_mended() {
    let running = Disk::with_small_segments(Buffered).await;
    running.append(100..105).await.close().await.unwrap();
    let _producer = running.append(105..108).await;
    let disk = running.fork();
    disk.fs.edit(&disk.segments()[0], |bytes| bytes.truncate(HEADER_BYTES + CHUNK_BYTES + 9));
    let stream = disk.open().await;
    assert_eq!(losses(&stream.repair().await.unwrap()), [Some(1..8)]);
    assert_eq!(losses(&stream.verify().await.unwrap()), []);
    disk.append(108..109).await.close().await.unwrap();
    assert_eq!(disk.values().await, [100, 108]);
}

#[tokio::test(start_paused = true)]
async fn a_chunk_in_the_body_of_a_segment_s_damaged_last_event_is_not_adopted() {
    let disk = Disk::with(|stream| stream).await;
    disk.append(100..101).await.close().await.unwrap();
    let inner = disk.fork();
    inner.append(101..102).await.close().await.unwrap();
    let chunk = inner.fs.read(&inner.file(".segment")).split_off(HEADER_BYTES + CHUNK_BYTES);
    // Its clock is the later one, so that the inner chunk's time is in range.
    let disk = disk.fork();
    let producer = disk.rig.builder().bytes().open().await.unwrap().producer().await.unwrap();
    producer.send("k", &[&chunk[..], b"more"].concat()[..]).await.unwrap();
    producer.close().await.unwrap();
    disk.fs.edit(&disk.file(".segment"), |bytes| *bytes.last_mut().unwrap() ^= 1);
    assert_eq!(losses(&disk.open().await.repair().await.unwrap()), [Some(1..2)]);
    assert_eq!(disk.values().await, [100]);
}

#[tokio::test(start_paused = true)]
async fn producers_are_remembered_when_a_header_and_a_jump_in_offsets_meet() {
    let send_once = async |disk: &Disk| {
        let producer = disk.open().await.producer().name("p").await.unwrap();
        producer.event(&7).key("k").sequence(1).send().await.unwrap().confirmed().await.unwrap();
        producer
    };
    let running = Disk::with(|stream| stream.durability(Buffered).segment_bytes(1024)).await;
    let _producers = (send_once(&running).await, running.append(100..119).await);
    let disk = running.rebooted();
    disk.append(119..121).await.close().await.unwrap();
    disk.open().await.change_retention().max_bytes(Some(1024.into())).apply().await.unwrap();
    let disk = disk.fork();
    assert_eq!(disk.segments().len(), 1);
    disk.fs.edit(&disk.file(".segment"), |bytes| bytes[40] ^= 1);
    disk.open().await.repair().await.unwrap();
    send_once(&disk).await;
    assert_eq!(disk.values().await, [119, 120]);
}

#[tokio::test(start_paused = true)]
async fn producers_are_remembered_behind_the_oldest_header() {
    let disk = Disk::with(|stream| stream.segment_bytes(1024).max_bytes(2200)).await;
    let send_once = async |disk: &Disk| {
        let producer = disk.open().await.producer().name("p").await.unwrap();
        producer.event(&7).key("k").sequence(1).send().await.unwrap().confirmed().await.unwrap();
    };
    send_once(&disk).await;
    disk.append(100..170).await.close().await.unwrap();
    let (disk, values) = (disk.fork(), disk.values().await);
    for segment in disk.segments() {
        disk.fs.edit(&segment, |bytes| bytes[40] ^= 1);
    }
    disk.open().await.repair().await.unwrap();
    send_once(&disk).await;
    assert!(!values.contains(&7) && disk.values().await.ends_with(&[169]));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_stands_at_damage_or_behind_retention_is_still_described() {
    let disk = Disk::with_small_segments(Synced).await;
    disk.append(100..101).await.close().await.unwrap();
    run_to_end(&disk.open().await, "g").await;
    disk.append(101..160).await.close().await.unwrap();
    disk.fs.edit(&disk.segments()[0], |bytes| bytes[HEADER_BYTES + 2 * CHUNK_BYTES - 1] ^= 1);
    let stream = disk.open().await;
    let found = stream.describe_group("g").await.unwrap().remove(0);
    let damage = found.damage().map(anabranch::Error::kind);
    assert_eq!((found.lag(), found.overtaken_by(), damage), (59, 0, Some(ErrorKind::Damaged)));

    stream.change_retention().max_bytes(Some(2200.into())).apply().await.unwrap();
    let found = stream.describe_group("g").await.unwrap().remove(0);
    let gone = 59 - disk.values().await.len() as u64;
    assert!(gone > 0 && found.damage().is_none());
    assert_eq!((found.lag(), found.overtaken_by()), (59 - gone, gone));
}

#[tokio::test(start_paused = true)]
async fn any_segments_may_be_missing() {
    let whole = Disk::with_three_segments().await;
    for missing in [&[0][..], &[1], &[2], &[0, 1], &[1, 2], &[0, 2], &[0, 1, 2]] {
        let (disk, segments) = (whole.fork(), whole.segments());
        missing.iter().for_each(|&number| disk.fs.files.remove_file(&segments[number]).unwrap());
        let offsets =
            missing.iter().flat_map(|&number| number as u64 * 20..number as u64 * 20 + 20);
        assert_eq!(repair(&disk).await, Vec::from_iter(offsets));
    }
}

#[tokio::test(start_paused = true)]
async fn zeros_across_chunks_and_junk_after_the_end_are_kept_aside() {
    let disk = Disk::with_three_segments().await;
    let (segments, zeroed) =
        (disk.segments(), HEADER_BYTES + 2 * CHUNK_BYTES..HEADER_BYTES + 5 * CHUNK_BYTES);
    disk.fs.edit(&segments[0], |bytes| bytes.extend(b"junk"));
    disk.fs.edit(&segments[1], |bytes| bytes[zeroed].fill(0));
    assert_eq!(repair(&disk).await, [22, 23, 24]);
    let dir = segments[0].with_file_name("damaged");
    let mut kept: Vec<_> =
        disk.fs.list(&dir).unwrap().iter().map(|name| disk.fs.read(&dir.join(name))).collect();
    kept.sort();
    assert_eq!(kept, [vec![0; 3 * CHUNK_BYTES], b"junk".to_vec()]);
}

#[tokio::test(start_paused = true)]
async fn groups_and_running_producers_get_past_a_repair_and_the_gap_is_counted() {
    let disk = Disk::with_small_segments(Buffered).await;
    let producer = disk.open().await.producer().name("p").await.unwrap();
    let send = async |value: u64| {
        producer.event(&value).key("k").sequence(value).send().await?.confirmed().await
    };
    for value in 100..105 {
        send(value).await.unwrap();
    }
    disk.fs.edit(&disk.file(".segment"), |bytes| *bytes.last_mut().unwrap() ^= 1);
    assert_eq!(losses(&disk.open().await.repair().await.unwrap()), [Some(4..5)]);

    let process = disk.rig.process();
    assert_eq!(run_to_end(&process.open().await, "g").await.values(), numbers(100..104));
    assert_eq!(process.metric("anabranch_retention_skipped_total", &[]), Some(1.0));
    let strict = disk.open().await.group("strict").stop_if_overtaken().for_each(async |_| Ok(()));
    assert_fails(strict.run_to_end().await, ErrorKind::Overtaken, &["repair", "offset 4"]);
    send(105).await.unwrap();
    let again = disk.open().await.producer().name("p").await.unwrap();
    again.event(&0).key("k").sequence(105).send().await.unwrap().confirmed().await.unwrap();
    assert_eq!(disk.values().await, [100, 101, 102, 103, 105]);
}

#[tokio::test(start_paused = true)]
async fn damage_to_heads_commits_and_dead_letters_is_named() {
    let whole = Disk::with(|stream| stream.durability(Synced)).await;
    publish(&whole.open().await, 0..10).await;
    let pipeline = whole.open().await.group("g").dead_letters().try_map(rejecting(&[3]));
    pipeline.for_each(async |_| Ok(())).run_to_end().await.unwrap();
    let is_of_letters =
        |path: &std::path::PathBuf| path.to_str().unwrap().contains("~dead-letters~");
    for (ending, of_letters, is_mendable) in [
        ("head", false, false),
        ("commits", false, false),
        ("notes/g~0~generation", false, false),
        (".segment", true, true),
    ] {
        let disk = whole.fork();
        let path = disk
            .fs
            .find(ending)
            .into_iter()
            .find(|path| is_of_letters(path) == of_letters)
            .unwrap();
        disk.fs.edit(&path, |bytes| bytes.fill(7));
        let (stream, name) = (disk.open().await, path.to_str().unwrap());
        let verification = stream.repair().await.unwrap();
        let [damage] = verification.damage() else { panic!("{verification:?}") };
        assert!(damage.cause().to_string().contains(name), "{damage:?}");
        assert_eq!(
            (damage.lost_offsets().is_some(), damage.stream() != stream.name()),
            (is_mendable, of_letters)
        );
        if ending != "head" {
            stream.delete_group("g").await.unwrap();
            assert_eq!(losses(&stream.verify().await.unwrap()), []);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_note_of_its_steps_is_damaged_can_be_deleted_with_them() {
    let whole = Disk::with(|stream| stream.durability(Synced)).await;
    publish(&whole.open().await, 0..3).await;
    let run = async |disk: &Disk| {
        disk.open().await.group("g").repartition("all", |_| "").table().run_to_end().await
    };
    run(&whole).await.unwrap();
    let disk = whole.fork();
    disk.fs.edit(&disk.file("notes/g~0~plan"), |bytes| bytes.fill(7));
    assert_fails(run(&disk).await, ErrorKind::Damaged, &["g~0~plan"]);
    disk.open().await.delete_group("g").await.unwrap();
    assert_eq!(disk.rig.process().backend.list().await.unwrap(), [disk.rig.name()]);
    run(&disk).await.unwrap();
}
