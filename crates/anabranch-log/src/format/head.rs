//! A partition's head file: three slots, each with one frame of `u64`s in the order of [`Head`].
//!
//! ```text
//! | checkpoint 0 | checkpoint 1 | live |
//! ```
//!
//! The live slot is overwritten by every append and is what readers go by. Checkpoints are written
//! in turn and synced, so one of them is whole after any loss of power.

use anabranch_core::{Bounds, Timestamp};
use bytes::{Buf, BufMut};

use super::{Fault, MAX_COUNT, MAX_POSITION, SLOT_BYTES, chunk, decode_slots, frame, segment};

const MAGIC: frame::Magic = b"ANBRhead";

pub(crate) const LIVE_POSITION: u64 = 2 * SLOT_BYTES as u64;
pub(crate) const FILE_BYTES: usize = 3 * SLOT_BYTES;

/// Stands in for the boot id after a failed sync or a repair, so that the next user recovers.
pub(crate) const NEEDS_RECOVERY: u64 = 0;

/// A partition's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// Rises with every change. The slot with the highest is the newest.
    pub(crate) revision: u64,
    /// How many checkpoints there have been. Its parity is the slot of the last.
    pub(crate) checkpoints: u64,
    /// The boot in which this was written. After a reboot, only the data up to `synced` is certain.
    pub(crate) boot_id: u64,
    /// Rises when recovery may have moved the tail back, which voids positions held elsewhere.
    pub(crate) epoch: u64,
    /// How many recoveries have found published events gone.
    pub(crate) losses: u64,
    /// The offset that the next event gets.
    pub(crate) next_offset: u64,
    /// No reader has seen this offset or a higher one, even if the events were lost since.
    pub(crate) reserved: u64,
    pub(crate) first_segment: u64,
    /// The end offset of what retention has removed.
    pub(crate) removed_offsets: u64,
    pub(crate) removed_bytes: u64,
    /// The end of what readers may read.
    pub(crate) tail: Tail,
    /// The end of what survives a loss of power.
    pub(crate) synced: Tail,
}

/// An end of the log, with all that is needed to append there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tail {
    pub(crate) segment: u64,
    pub(crate) position: u64,
    /// One above the last event's offset.
    pub(crate) end_offset: u64,
    pub(crate) last_timestamp: Timestamp,
    /// The size of all chunks ever appended.
    pub(crate) total_bytes: u64,
    /// The size of this segment's chunks.
    pub(crate) segment_bytes: u64,
    /// The timestamp of this segment's first chunk, if it has one.
    pub(crate) segment_since: Timestamp,
    /// The end of this segment's last chunk with a sequence, or 0.
    pub(crate) sequenced_to: u64,
}

impl Tail {
    /// The end of a segment that has no chunk yet.
    pub(crate) fn start_of(segment: &segment::Header) -> Self {
        Self {
            segment: segment.number,
            position: segment.first_chunk_at,
            end_offset: segment.previous.end_offset,
            last_timestamp: segment.previous.last_timestamp,
            total_bytes: segment.previous.total_bytes,
            ..Self::default()
        }
    }

    /// Moves past a chunk that lies at this end.
    pub(crate) fn advance_past(&mut self, chunk: &chunk::Header) {
        if self.segment_bytes == 0 {
            self.segment_since = chunk.timestamp;
        }
        let size = u64::from(chunk.size);
        self.position += size;
        self.total_bytes += size;
        self.segment_bytes += size;
        self.end_offset = chunk.end_offset();
        self.last_timestamp = chunk.timestamp;
        if chunk.is_sequenced {
            self.sequenced_to = self.position;
        }
    }

    pub(crate) fn is_past(&self, other: &Self) -> bool {
        (self.segment, self.position) > (other.segment, other.position)
    }

    fn fields(&mut self) -> [&mut u64; 8] {
        [
            &mut self.segment,
            &mut self.position,
            &mut self.end_offset,
            &mut self.last_timestamp.0,
            &mut self.total_bytes,
            &mut self.segment_bytes,
            &mut self.segment_since.0,
            &mut self.sequenced_to,
        ]
    }
}

impl From<&Tail> for segment::PreviousEnd {
    fn from(tail: &Tail) -> Self {
        Self {
            length: tail.position,
            end_offset: tail.end_offset,
            last_timestamp: tail.last_timestamp,
            total_bytes: tail.total_bytes,
        }
    }
}

impl Head {
    pub(crate) fn retained_bytes(&self) -> u64 {
        self.tail.total_bytes.saturating_sub(self.removed_bytes)
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let bytes = Some(self.retained_bytes());
        Bounds { first: self.removed_offsets, end: self.tail.end_offset, bytes }
    }

    pub(crate) fn checkpoint_position(&self) -> u64 {
        self.checkpoints % 2 * SLOT_BYTES as u64
    }

    pub(crate) fn encode(mut self) -> Vec<u8> {
        frame::encode(MAGIC, |body| self.fields().for_each(|field| body.put_u64_le(*field)))
    }

    /// A head file with this in every slot.
    pub(crate) fn encode_file(self) -> Vec<u8> {
        let mut slot = self.encode();
        slot.resize(SLOT_BYTES, 0);
        slot.repeat(3)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut body = frame::decode(MAGIC, bytes)?;
        let mut head = Self::default();
        for field in head.fields() {
            *field = body.try_get_u64_le()?;
        }
        head.check().map(|()| head)
    }

    /// Rejects impossible numbers, which could overflow or remove segments that are in use.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        let mut counts = Self { boot_id: 0, ..*self };
        let is_possible = counts.fields().all(|count| *count <= MAX_COUNT)
            && self.tail.end_offset <= self.next_offset
            && self.tail.position.max(self.synced.position) <= MAX_POSITION
            && (self.first_segment..=self.tail.segment).contains(&self.synced.segment);
        is_possible.then_some(()).ok_or(Fault::IMPOSSIBLE_NUMBER)
    }

    /// The newest whole checkpoint, and the live slot if it is whole.
    pub(crate) fn decode_file(bytes: &[u8]) -> Result<(Option<Self>, Option<Self>), Fault> {
        let [even, odd, live] = decode_slots(bytes, Self::decode)?;
        Ok((even.into_iter().chain(odd).max_by_key(|head| head.revision), live))
    }

    fn fields(&mut self) -> impl Iterator<Item = &mut u64> {
        let own = [
            &mut self.revision,
            &mut self.checkpoints,
            &mut self.boot_id,
            &mut self.epoch,
            &mut self.losses,
            &mut self.next_offset,
            &mut self.reserved,
            &mut self.first_segment,
            &mut self.removed_offsets,
            &mut self.removed_bytes,
        ];
        own.into_iter().chain(self.tail.fields()).chain(self.synced.fields())
    }
}
