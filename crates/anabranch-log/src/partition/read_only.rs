//! Reading a partition that may need recovery, with no write. It finds the end that recovery would,
//! and keeps it in memory.

use std::sync::Arc;

use anabranch_core::Result;

use super::Partition;
use super::lock::Lock;
use crate::file::{Source, unless_damaged};
use crate::format::RECORD_READ_BYTES;
use crate::format::head::Head;

pub(super) struct RecoveredHead {
    head: Head,
    /// The live slot as it was. A process that really recovers the partition changes it.
    record: [u8; RECORD_READ_BYTES],
}

impl Partition {
    pub(crate) fn is_read_only(&self) -> bool {
        self.head_file.is_read_only()
    }

    pub(super) async fn head_without_writing(self: &Arc<Self>) -> Result<Head> {
        let lock = self.lock().await?;
        let finding = self.run(move |partition| {
            let (head, record) = (lock.peek_head()?, partition.live_record(Source::Disk)?);
            *partition.recovered_head.lock() = Some(RecoveredHead { head, record });
            Ok(head)
        });
        finding.await
    }

    pub(super) fn recovered_head_for(&self, record: &[u8; RECORD_READ_BYTES]) -> Option<Head> {
        let recovered = self.recovered_head.lock();
        recovered.as_ref().filter(|recovered| recovered.record == *record).map(|found| found.head)
    }
}

impl Lock {
    /// The head as readers see it, or as they would after recovery.
    pub(super) fn peek_head(&self) -> Result<Head> {
        let partition = &self.partition;
        let (mut head, live) = self.stored_heads()?;
        if live.is_some() && head.boot_id == partition.host().boot_id {
            return Ok(head);
        }
        head.tail = head.synced;
        // Readers report damage below the synced end when they get there.
        let mut next = unless_damaged(partition.open_segment(head.tail.segment))?;
        while let Some(segment) = next {
            segment.pass_whole_chunks(&mut head.tail, |_| Ok(()))?;
            next = partition.enter_next_segment(&mut head.tail)?;
        }
        // Readers may have seen events that were lost.
        head.next_offset = head.next_offset.max(head.reserved).max(head.tail.end_offset);
        // No stored epoch is this high, so a real recovery voids the positions found under it.
        head.epoch = u64::MAX - head.revision;
        Ok(head)
    }
}
