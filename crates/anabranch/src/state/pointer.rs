//! The note on a source partition that says that a group has state there, and where to start
//! reading it. It may lag behind the latest snapshot. This is a stored format.

use anabranch_core::Result;
use anabranch_core::backend::Note;

use super::format::RecordAddress;
use crate::stream::{LAST_TIER, SharedStream};

const TIER_SHIFT: u32 = 58;
const IS_EXACTLY_ONCE: u64 = 1 << 61;
const IS_SET: u64 = 1 << 62;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SnapshotPointer {
    pub(super) snapshot: RecordAddress,
    /// For operators' tools, which cannot redrive such a group.
    pub(crate) is_exactly_once: bool,
}

impl SnapshotPointer {
    pub(crate) async fn read(
        source: &SharedStream,
        group: &str,
        partition: u32,
    ) -> Result<Option<Self>> {
        let note = source.backend.note(group, partition, Note::State).await?;
        Ok(note.filter(|note| note & IS_SET != 0).map(|note| Self {
            snapshot: RecordAddress {
                tier: (note >> TIER_SHIFT) as u8 & LAST_TIER,
                offset: note & ((1 << TIER_SHIFT) - 1),
            },
            is_exactly_once: note & IS_EXACTLY_ONCE != 0,
        }))
    }

    pub(crate) async fn write(
        self,
        source: &SharedStream,
        group: &str,
        partition: u32,
    ) -> Result<()> {
        let RecordAddress { tier, offset } = self.snapshot;
        let flags = IS_SET | if self.is_exactly_once { IS_EXACTLY_ONCE } else { 0 };
        let note = flags | u64::from(tier) << TIER_SHIFT | offset;
        source.backend.set_note(group, partition, Note::State, note).await
    }

    /// For a group that has given up its state: with exactly-once output too, it can be redriven again.
    pub(crate) async fn allow_redrives(
        source: &SharedStream,
        group: &str,
        partition: u32,
    ) -> Result<()> {
        match Self::read(source, group, partition).await? {
            Some(Self { snapshot, is_exactly_once: true }) => {
                Self { snapshot, is_exactly_once: false }.write(source, group, partition).await
            }
            _ => Ok(()),
        }
    }

    /// The next owner then starts with no state, whatever the companions hold.
    pub(crate) async fn clear(source: &SharedStream, group: &str, partition: u32) -> Result<()> {
        source.backend.set_note(group, partition, Note::State, 0).await
    }
}
