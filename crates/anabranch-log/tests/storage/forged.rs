//! Files whose checksums are right, and whose numbers are not.

use std::path::Path;

use anabranch::{Durability, ErrorKind, Start};
use anabranch_testkit::{assert_fails, enter_memory_cap, numbers};

use crate::Disk;

/// The numbers of fields, as `docs/formats.md` lists them.
const REVISION: usize = 0;
const FIRST_SEGMENT: usize = 7;
const READABLE_POSITION: usize = 11;
const FIRST_CHUNK_AT: usize = 1;

/// Sets a `u64` in the frame at the start of each 4 KiB.
fn forge(disk: &Disk, path: &Path, field: usize, value: u64) {
    disk.fs.edit(path, |bytes| {
        for frame in bytes.chunks_mut(4096) {
            frame[16 + 8 * field..][..8].copy_from_slice(&value.to_le_bytes());
            let (checked, rest) = frame.split_at_mut(16 + usize::from(frame[12]));
            rest[..4].copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_head_that_cannot_be_true_is_damage_and_changes_no_segment() {
    let whole = Disk::with_three_segments().await;
    let segments =
        |disk: &Disk| Vec::from_iter(disk.segments().iter().map(|path| disk.fs.read(path)));
    for (field, value) in [(REVISION, 1 << 62), (FIRST_SEGMENT, 3), (READABLE_POSITION, 1 << 50)] {
        let disk = whole.rebooted();
        forge(&disk, &disk.file("head"), field, value);
        assert_fails(disk.read_from(Start::First).await.1, ErrorKind::Damaged, &["head"]);
        let verification = disk.open().await.repair().await.unwrap();
        assert_eq!(verification.damage()[0].lost_offsets(), None, "field {field}");
        assert!(segments(&disk) == segments(&whole), "field {field}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsynced_segment_s_header_sizes_no_allocation() {
    if !enter_memory_cap() {
        return;
    }
    let running = Disk::with_small_segments(Durability::Buffered).await;
    let _producer = running.append(100..125).await;
    let disk = running.fork();
    forge(&disk, &disk.segments()[1], FIRST_CHUNK_AT, 1 << 32);
    // Without its live slot, the head calls for recovery from the synced end.
    disk.fs.edit(&disk.file("head"), |bytes| bytes.truncate(8192));
    assert_eq!(disk.values().await, numbers(100..120));
}
