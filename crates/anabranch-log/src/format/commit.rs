//! A group's commits file: two slots per partition, written in turn, each with one frame.
//!
//! ```text
//! | revision: u64 | 1 if there is a commit, else 0: u8 | offset to resume at: u64 |
//! ```

use anabranch_core::Commit;
use bytes::{Buf, BufMut};

use super::{Fault, SLOT_BYTES, decode_slots, frame, get_count};

const MAGIC: frame::Magic = b"ANBRcmit";

/// What one partition takes in the file.
pub(crate) const PARTITION_BYTES: usize = 2 * SLOT_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    /// Rises with every write, so the higher revision is the newer. Its parity selects the slot.
    pub(crate) revision: u64,
    pub(crate) commit: Option<Commit>,
}

pub(crate) fn partition_position(partition: u32) -> u64 {
    u64::from(partition) * PARTITION_BYTES as u64
}

/// A file in which no partition has a commit. "No commit" is a record too, so zeros are damage.
pub(crate) fn empty_file(partitions: u32) -> Vec<u8> {
    encode_file(&vec![Some(Record::default()); partitions as usize])
}

/// A file with each partition's record in both its slots. `None` gives slots that are damaged.
pub(crate) fn encode_file(records: &[Option<Record>]) -> Vec<u8> {
    let slots = |record: &Option<Record>| {
        let mut slot = record.map_or_else(Vec::new, |record| record.encode());
        slot.resize(SLOT_BYTES, 0);
        slot.repeat(2)
    };
    records.iter().flat_map(slots).collect()
}

impl Record {
    pub(crate) fn position(&self, partition: u32) -> u64 {
        partition_position(partition) + self.revision % 2 * SLOT_BYTES as u64
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        frame::encode(MAGIC, |body| {
            body.put_u64_le(self.revision);
            body.put_u8(self.commit.is_some().into());
            body.put_u64_le(self.commit.map_or(0, |commit| commit.resume_at));
        })
    }

    /// The newest whole record in a partition's two slots.
    pub(crate) fn decode_newest(bytes: &[u8]) -> Result<Self, Fault> {
        let slots: [_; 2] = decode_slots(bytes, Self::decode)?;
        let newest = slots.into_iter().flatten().max_by_key(|record| record.revision);
        newest.ok_or(Fault::Damaged("has no whole copy"))
    }

    fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut body = frame::decode(MAGIC, bytes)?;
        let revision = get_count(&mut body)?;
        let is_committed = body.try_get_u8()? != 0;
        let resume_at = body.try_get_u64_le()?;
        Ok(Self { revision, commit: is_committed.then_some(Commit { resume_at }) })
    }
}
