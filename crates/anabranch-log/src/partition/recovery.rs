//! Bringing the head and the files back into agreement, whenever the lock is taken.
//!
//! A killed writer leaves files that go on past the head. A loss of power, or a failed sync, can
//! leave files that end before it. Either way: start from the last point that is certain, adopt
//! whole chunks from there, and cut the rest.

use std::sync::Arc;

use anabranch_core::Result;

use super::lock::{Lock, Locked};
use super::walk::ChunkWalk;
use crate::file::unless_damaged;
use crate::format::head::{self, Head, Tail};
use crate::format::segment::Previous;

impl Lock {
    pub(super) fn catch_up(self) -> Result<Locked> {
        let file = &self.partition.head_file;
        let (checkpoint, live) = Head::decode_file(&file.read_vec(0, head::FILE_BYTES)?)
            .map_err(|fault| file.faulty("the head", fault))?;
        let head = checkpoint.into_iter().chain(live).max_by_key(|head| head.revision);
        let head = head.ok_or_else(|| file.damaged("it has no whole copy of the head"))?;

        let mut locked = Locked { lock: self, head };
        if locked.lock.cache.epoch != head.epoch {
            locked.forget();
        }
        locked.reconcile(live).inspect_err(|_| locked.forget())?;
        Ok(locked)
    }
}

impl Locked {
    fn reconcile(&mut self, live: Option<Head>) -> Result<()> {
        if live.is_some_and(|live| live.revision < self.head.revision) {
            // Its writer was cut off, perhaps before the sync, and we are about to rely on it.
            self.finish_checkpoint()?;
        }
        if live.is_none() || self.head.boot_id != self.partition().host().boot_id {
            return self.recover_from_synced();
        }
        let tail = self.head.tail;
        let segment = unless_damaged(self.tail_segment())?;
        match segment.map(|segment| segment.file.size()).transpose()? {
            Some(size)
                if size == tail.position && !self.partition().has_segment(tail.segment + 1)? =>
            {
                Ok(())
            }
            Some(size) if size >= tail.position => {
                self.adopt_and_cut(true)?;
                self.publish()
            }
            _ => self.recover_from_synced(),
        }
    }

    fn recover_from_synced(&mut self) -> Result<()> {
        let boot_id = self.partition().host().boot_id;
        let published_end = self.head.tail.end_offset;
        self.head.tail = self.head.synced;
        self.head.epoch += 1;
        self.forget();

        let segment = self.tail_segment()?;
        let (size, synced) = (segment.file.size()?, self.head.synced);
        if size < synced.position {
            return Err(segment.file.damaged(format_args!(
                "it ends at byte {size}, but was synced up to byte {} and offset {}",
                synced.position, synced.end_offset
            )));
        }
        self.adopt_and_cut([boot_id, head::SYNC_FAILED].contains(&self.head.boot_id))?;

        let end = self.head.tail.end_offset;
        if end < published_end {
            tracing::warn!(
                stream = self.partition().stream.name,
                partition = self.partition().number,
                "the events from offset {end} to {} were lost before they were synced",
                published_end - 1
            );
        }
        // Readers may have seen lost events, so their offsets are not handed out again.
        self.head.next_offset = self.head.next_offset.max(self.head.reserved);
        self.head.boot_id = boot_id;
        self.checkpoint()
    }

    /// `may_be_cached` says that what is read may exist only in the page cache. A failed sync marks
    /// such pages clean, so they are written again for the next sync to mean anything.
    fn adopt_and_cut(&mut self, may_be_cached: bool) -> Result<()> {
        let partition = Arc::clone(&self.lock.partition);
        loop {
            let segment = self.tail_segment()?;
            let tail = &mut self.head.tail;
            let mut walk =
                ChunkWalk::new(&segment.file, tail.position..segment.file.size()?, tail.end_offset);
            while let Some(chunk) = unless_damaged(walk.next())?.flatten() {
                if may_be_cached {
                    segment.file.write_at(&[chunk.bytes], chunk.position)?;
                }
                segment.index_chunk(partition.host(), chunk.position, &chunk.header)?;
                tail.pass(&chunk.header);
            }

            let Some(next) = unless_damaged(partition.open_segment(tail.segment + 1))? else {
                break;
            };
            if next.header.previous != Previous::from(&*tail)
                || unless_damaged(next.initial_sequences())?.is_none()
            {
                break;
            }
            if may_be_cached {
                let start = next.file.read_vec(0, next.header.first_chunk_at as usize)?;
                next.file.write_at(&[&start], 0)?;
            }
            *tail = Tail::start_of(&next.header);
        }
        self.head.next_offset = self.head.next_offset.max(self.head.tail.end_offset);
        self.cut_at_tail()
    }

    /// Removes all that lies past the tail, and syncs, so that none of it can come back.
    pub(super) fn cut_at_tail(&mut self) -> Result<()> {
        let tail = self.head.tail;
        self.partition().keep_only_segments(self.head.first_segment..=tail.segment)?;
        self.tail_segment()?.file.truncate(tail.position)?;
        self.partition().host().sync_dir(&self.partition().path)?;
        self.sync_tail().inspect_err(|_| self.distrust_unsynced())
    }
}
