//! Setting damaged bytes aside. Fillers take their place, so that every whole chunk stays where the
//! head and the next segment expect it, and readers learn which offsets went.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Inspection, Result};

use super::Partition;
use super::lock::{Lock, Locked};
use super::segment::index_path_of;
use super::verify::{Patient, Scan, Wound};
use crate::file::{NamedFile, unless_damaged};
use crate::format::segment::{self, Sequences};
use crate::format::{chunk, head};

const DAMAGED_DIR: &str = "damaged";
/// Only the holder of the lock writes it, so the next repair takes over one that was left behind.
const DRAFT_FILE: &str = ".draft-segment";
const PIECE_BYTES: u64 = 1 << 20;

impl Partition {
    /// Writers wait only if there is something to mend.
    pub(crate) async fn repair(self: &Arc<Self>) -> Result<Inspection> {
        let inspection = self.verify().await?;
        if inspection.findings.is_empty() {
            return Ok(inspection);
        }
        let lock = self.lock().await?;
        let inspection = self.run(|_| lock.repair()).await?;
        self.with_lock(|_| Ok(inspection)).await
    }

    /// A repair builds on all that it finds, also on what an earlier one left when it was cut off.
    fn sync_all_segments(&self) -> Result<()> {
        for number in self.segments_among(&(0..=u64::MAX))? {
            self.host().open(&self.segment_path(number))?.sync()?;
        }
        self.host().sync_dir(&self.path)
    }

    /// Makes the header that is to be rebuilt agree with the fillers before it. Otherwise a seek
    /// would pass them, and its reader would not learn of the gap.
    fn chain(&self, patient: &mut Patient, header: &Wound) -> Result<()> {
        let (previous, least) = (&mut patient.previous, chunk::HEADER_BYTES as u64);
        let mut offset = header.offsets.start;
        let start = segment::encode(0, *previous, &patient.sequences).0.first_chunk_at;
        // With no room for a filler behind the header, it goes at the end of the segment before.
        if !header.offsets.is_empty()
            && start + least > header.bytes.end
            && let Some(number) = patient.number.checked_sub(1).filter(|_| previous.length > 0)
        {
            offset = header.offsets.end;
            let file = self.host().open(&self.segment_path(number))?;
            file.write_at(&[&chunk::filler(least as u32, offset, header.until)], previous.length)?;
            file.sync()?;
            previous.length += least;
        }
        if offset > previous.end_offset {
            (previous.end_offset, previous.last_timestamp) = (offset, header.until);
        }
        Ok(())
    }

    fn mend(&self, patient: &Patient, wounds: &[Wound]) -> Result<()> {
        let (host, path) = (self.host(), self.segment_path(patient.number));
        let old = host.open_if_present(&path)?;
        let size = old.as_ref().map_or(Ok(0), NamedFile::size)?;
        for Wound { bytes, .. } in wounds {
            if let Some(old) = old.as_ref().filter(|_| bytes.start < size) {
                self.set_aside(patient.number, old, bytes.start..bytes.end.min(size))?;
            }
        }
        let draft = host.open_or_create(&self.path.join(DRAFT_FILE))?;
        let writing = || {
            draft.truncate(0)?;
            old.iter().try_for_each(|old| copy(old, 0..size, &draft))?;
            let within = |wound: &&Wound| patient.length.is_none_or(|end| wound.bytes.start < end);
            wounds.iter().filter(within).try_for_each(|wound| cover(&draft, patient, wound))?;
            patient.length.iter().try_for_each(|&length| draft.truncate(length))?;
            draft.sync()?;
            host.remove_file(&index_path_of(&path))?;
            host.rename(draft.path(), &path)
        };
        writing().inspect_err(|_| drop(host.remove_file(draft.path())))?;
        host.sync_dir(&self.path)
    }

    fn set_aside(&self, number: u64, segment: &NamedFile, bytes: Range<u64>) -> Result<()> {
        let (host, dir) = (self.host(), self.path.join(DAMAGED_DIR));
        host.create_dir_if_absent(&dir)?;
        let name = format!("{number:012}-{}-{}", bytes.start, host.clock.now().0);
        let kept = host.open_or_create(&dir.join(name))?;
        copy(segment, bytes, &kept)?;
        kept.sync()?;
        host.sync_dir(&dir).and_then(|()| host.sync_dir(&self.path))
    }
}

impl Lock {
    fn repair(self) -> Result<Inspection> {
        let (mut locked, live) = self.read_head()?;
        let tail = locked.head.tail;
        locked.partition().sync_all_segments()?;
        match unless_damaged(locked.reconcile(live))? {
            Some(()) => locked.sync_tail().and_then(|()| locked.leave_tidy())?,
            // Recovery starts at the synced end, so that must not come to lie inside a filler.
            None => (locked.head.tail, locked.head.synced) = (tail, tail),
        }
        locked.call_for_recovery()?;
        let partition = locked.partition();
        let mut scan = Scan::run(partition, &locked.head)?;
        for patient in &mut scan.patients {
            let wounds = &scan.wounds[patient.wounds.clone()];
            if let Some(header) = wounds.first().filter(|wound| wound.bytes.start == 0) {
                partition.chain(patient, header)?;
            }
            partition.mend(patient, wounds)?;
        }
        Ok(scan.inspection())
    }
}

impl Locked {
    /// Whoever next takes the lock then opens the files anew, whether this ends or is cut off.
    fn call_for_recovery(&mut self) -> Result<()> {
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
    for position in bytes.clone().step_by(PIECE_BYTES as usize) {
        let piece = from.read_vec(position, PIECE_BYTES.min(bytes.end - position) as usize)?;
        to.write_at(&[&piece], position - bytes.start)?;
    }
    Ok(())
}

fn cover(file: &NamedFile, patient: &Patient, wound: &Wound) -> Result<()> {
    let (mut position, end, least) =
        (wound.bytes.start, wound.bytes.end, chunk::HEADER_BYTES as u64);
    if position == 0 {
        let encode = |sequences, first_chunk_at| {
            segment::encode_from(patient.number, patient.previous, sequences, first_chunk_at)
        };
        let fits = encode(&patient.sequences, 0).0.first_chunk_at <= end;
        let sequences = if fits { &patient.sequences } else { &Sequences::new() };
        // A rest that is too short for a filler becomes padding.
        let is_short = encode(sequences, 0).0.first_chunk_at + least > end;
        let (header, bytes) = encode(sequences, if is_short { end } else { 0 });
        file.write_at(&[&bytes], 0)?;
        position = header.first_chunk_at;
    }
    while position + least <= end {
        let size = if end - position < 2 * PIECE_BYTES { end - position } else { PIECE_BYTES };
        file.write_at(&[&chunk::filler(size as u32, wound.offsets.end, wound.until)], position)?;
        position += size;
    }
    if position == end {
        return Ok(());
    }
    Err(file
        .damaged(format_args!("what it has at byte {} is too short to mend", wound.bytes.start)))
}
