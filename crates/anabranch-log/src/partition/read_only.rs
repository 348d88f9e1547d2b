//! Reading a partition that may need recovery, with no write. It finds the end that recovery would
//! find, and keeps it in memory.

use std::sync::Arc;

use anabranch_core::Result;

use super::lock::Lock;
use super::{Partition, RecoveredHead};
use crate::file::{Source, unless_damaged};
use crate::format::head::Head;

impl Partition {
    pub(super) async fn head_without_writing(self: &Arc<Self>) -> Result<Head> {
        let lock = self.lock().await?;
        let finding = self.run(move |partition| {
            let (head, record) = (lock.peek_head()?, partition.live_record(Source::Disk)?);
            *partition.recovered_head.lock() = Some(RecoveredHead { head, record });
            Ok(head)
        });
        finding.await
    }
}

impl Lock {
    /// The head as readers see it, or as they would after recovery.
    pub(super) fn peek_head(&self) -> Result<Head> {
        let partition = &self.partition;
        let (mut head, live) = self.stored_heads(Source::Disk)?;
        if live.is_some() && head.boot_id == partition.env().boot_id {
            return Ok(head);
        }
        head.tail = head.synced;
        // Readers report damage below the synced end when they get there.
        let mut next = unless_damaged(partition.open_segment(head.tail.segment))?;
        while let Some(segment) = next {
            segment.advance_past_whole_chunks(&mut head.tail, |_| Ok(()))?;
            next = partition.enter_next_segment(&mut head.tail)?;
        }
        // Readers may have seen events that were lost.
        head.next_offset = head.next_offset.max(head.reserved).max(head.tail.end_offset);
        // No stored epoch is this high, so a real recovery voids the positions found under it.
        head.epoch = u64::MAX - head.revision;
        Ok(head)
    }
}
