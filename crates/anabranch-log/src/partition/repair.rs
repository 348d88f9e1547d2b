//! Setting damaged bytes aside. Fillers take their place, so that every whole chunk stays where the
//! head and the next segment expect it, and readers learn which offsets went.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Inspection, Result};

use super::Partition;
use super::lock::{Lock, Locked};
use super::segment::index_path_of;
use super::verify::{DamagedRange, DamagedSegment, Scan};
use crate::file::{NamedFile, unless_damaged};
use crate::format::segment::{self, Sequences};
use crate::format::{chunk, head};

const DAMAGED_DIR: &str = "damaged";
/// Only the lock's holder writes this file, so a repair can reuse one that was left behind.
const DRAFT_FILE: &str = ".draft-segment";
const BLOCK_BYTES: u64 = 1 << 20;

impl Partition {
    /// Writers wait only if there is something to repair.
    pub(crate) async fn repair(self: &Arc<Self>) -> Result<Inspection> {
        let inspection = self.verify().await?;
        if inspection.findings.is_empty() {
            return Ok(inspection);
        }
        let lock = self.lock().await?;
        let inspection = self.run(|_| lock.repair()).await?;
        self.with_lock(|_| Ok(inspection)).await
    }

    /// A repair relies on every segment that it finds, including those of an interrupted repair.
    fn sync_all_segments(&self) -> Result<()> {
        for number in self.segments_among(&(0..=u64::MAX))? {
            self.env().open(&self.segment_path(number))?.sync()?;
        }
        self.env().sync_dir(&self.path)
    }

    /// Makes the header that is to be rebuilt agree with the fillers before it. Otherwise a seek
    /// would pass them, and its reader would not learn of the gap.
    fn link_header(&self, damaged: &mut DamagedSegment, header: &DamagedRange) -> Result<()> {
        let (previous, min_size) = (&mut damaged.previous, chunk::HEADER_BYTES as u64);
        let mut offset = header.offsets.start;
        let start = segment::encode(0, *previous, &damaged.sequences).0.first_chunk_at;
        // With no room for a filler behind the header, it goes at the end of the segment before.
        if !header.offsets.is_empty()
            && start + min_size > header.bytes.end
            && let Some(number) = damaged.number.checked_sub(1).filter(|_| previous.length > 0)
        {
            offset = header.offsets.end;
            let file = self.env().open(&self.segment_path(number))?;
            file.write_at(
                &[&chunk::filler(min_size as u32, offset, header.until)],
                previous.length,
            )?;
            file.sync()?;
            previous.length += min_size;
        }
        if offset > previous.end_offset {
            (previous.end_offset, previous.last_timestamp) = (offset, header.until);
        }
        Ok(())
    }

    fn rewrite_segment(&self, damaged: &DamagedSegment, ranges: &[DamagedRange]) -> Result<()> {
        let (env, path) = (self.env(), self.segment_path(damaged.number));
        let old = env.open_if_present(&path)?;
        let size = old.as_ref().map_or(Ok(0), NamedFile::size)?;
        for DamagedRange { bytes, .. } in ranges {
            if let Some(old) = old.as_ref().filter(|_| bytes.start < size) {
                self.set_aside(damaged.number, old, bytes.start..bytes.end.min(size))?;
            }
        }
        let draft = env.open_or_create(&self.path.join(DRAFT_FILE))?;
        let writing = || {
            draft.truncate(0)?;
            old.iter().try_for_each(|old| copy(old, 0..size, &draft))?;
            let within =
                |range: &&DamagedRange| damaged.length.is_none_or(|end| range.bytes.start < end);
            ranges
                .iter()
                .filter(within)
                .try_for_each(|range| write_fillers(&draft, damaged, range))?;
            damaged.length.iter().try_for_each(|&length| draft.truncate(length))?;
            draft.sync()?;
            env.remove_file(&index_path_of(&path))?;
            env.rename(draft.path(), &path)
        };
        writing().inspect_err(|_| drop(env.remove_file(draft.path())))?;
        env.sync_dir(&self.path)
    }

    fn set_aside(&self, number: u64, segment: &NamedFile, bytes: Range<u64>) -> Result<()> {
        let (env, dir) = (self.env(), self.path.join(DAMAGED_DIR));
        env.create_dir_if_absent(&dir)?;
        let name = format!("{number:012}-{}-{}", bytes.start, env.clock.now().0);
        let kept = env.open_or_create(&dir.join(name))?;
        copy(segment, bytes, &kept)?;
        kept.sync()?;
        env.sync_dir(&dir).and_then(|()| env.sync_dir(&self.path))
    }
}

impl Lock {
    fn repair(self) -> Result<Inspection> {
        let (mut locked, live) = self.read_head()?;
        let tail = locked.head.tail;
        locked.partition().sync_all_segments()?;
        match unless_damaged(locked.reconcile(live))? {
            Some(()) => locked.sync_tail().and_then(|()| locked.checkpoint_clean())?,
            // Recovery starts at the synced end, so that must not come to lie inside a filler.
            None => (locked.head.tail, locked.head.synced) = (tail, tail),
        }
        locked.require_recovery()?;
        let partition = locked.partition();
        let mut scan = Scan::run(partition, &locked.head)?;
        for damaged in &mut scan.damaged_segments {
            let ranges = &scan.ranges[damaged.ranges.clone()];
            if let Some(header) = ranges.first().filter(|range| range.bytes.start == 0) {
                partition.link_header(damaged, header)?;
            }
            partition.rewrite_segment(damaged, ranges)?;
        }
        Ok(scan.inspection())
    }
}

impl Locked {
    /// Makes the lock's next holder recover and reopen the files, even if the repair is
    /// interrupted.
    fn require_recovery(&mut self) -> Result<()> {
        self.head.boot_id = head::NEEDS_RECOVERY;
        // The end of the last chunk with a sequence may be about to lie inside a filler.
        let synced = &mut self.head.synced;
        if synced.sequenced_to > 0 {
            synced.sequenced_to = synced.position;
        }
        self.checkpoint()
    }
}

fn copy(from: &NamedFile, bytes: Range<u64>, to: &NamedFile) -> Result<()> {
    for position in bytes.clone().step_by(BLOCK_BYTES as usize) {
        let block = from.read_vec(position, BLOCK_BYTES.min(bytes.end - position) as usize)?;
        to.write_at(&[&block], position - bytes.start)?;
    }
    Ok(())
}

fn write_fillers(file: &NamedFile, damaged: &DamagedSegment, range: &DamagedRange) -> Result<()> {
    let (mut position, end, min_size) =
        (range.bytes.start, range.bytes.end, chunk::HEADER_BYTES as u64);
    if position == 0 {
        let encode = |sequences, first_chunk_at| {
            segment::encode_from(damaged.number, damaged.previous, sequences, first_chunk_at)
        };
        let fits = encode(&damaged.sequences, 0).0.first_chunk_at <= end;
        let sequences = if fits { &damaged.sequences } else { &Sequences::new() };
        // A rest that is too short for a filler becomes padding.
        let is_short = encode(sequences, 0).0.first_chunk_at + min_size > end;
        let (header, bytes) = encode(sequences, if is_short { end } else { 0 });
        file.write_at(&[&bytes], 0)?;
        position = header.first_chunk_at;
    }
    while position + min_size <= end {
        let size = if end - position < 2 * BLOCK_BYTES { end - position } else { BLOCK_BYTES };
        file.write_at(&[&chunk::filler(size as u32, range.offsets.end, range.until)], position)?;
        position += size;
    }
    if position == end {
        return Ok(());
    }
    Err(file
        .damaged(format_args!("what it has at byte {} is too short to mend", range.bytes.start)))
}
