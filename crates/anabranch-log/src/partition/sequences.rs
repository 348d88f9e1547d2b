//! Each named producer's last sequence: the list at the segment's start, and the chunks since.

use anabranch_core::Result;

use super::lock::Locked;
use super::walk::ChunkWalk;
use crate::format::segment::Sequences;

/// The sequences as of a place in the log.
pub(super) struct KnownSequences {
    pub(super) segment: u64,
    pub(super) position: u64,
    pub(super) last: Sequences,
}

impl Locked {
    /// The sequences as of the tail. A stream with no named producer never reads a chunk for this.
    pub(super) fn sequences(&mut self) -> Result<&mut KnownSequences> {
        let segment = self.tail_segment()?;
        let tail = self.head.tail;
        let mut known = match self.lock.cache.sequences.take() {
            Some(known) if known.segment == tail.segment => known,
            _ => KnownSequences {
                segment: tail.segment,
                position: segment.header.first_chunk_at,
                last: segment.initial_sequences()?,
            },
        };
        let unseen = known.position..tail.sequenced_to;
        let mut walk = ChunkWalk::new(&segment.file, unseen, segment.header.previous.end_offset);
        while let Some(chunk) = walk.next()? {
            if let Some((producer, last)) = chunk.sequence {
                known.last.insert(producer.into(), last);
            }
        }
        known.position = tail.position;
        Ok(self.lock.cache.sequences.insert(known))
    }

    pub(super) fn last_sequence(&mut self, producer: &str) -> Result<Option<u64>> {
        Ok(self.sequences()?.last.get(producer).copied())
    }
}
