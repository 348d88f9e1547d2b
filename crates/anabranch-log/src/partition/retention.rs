//! Removing a partition's oldest segments, by size and by age.

use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result};

use super::Partition;
use super::lock::Locked;
use crate::format::head::Head;
use crate::format::segment::Previous;

/// A segment is sealed when its oldest event reaches this fraction of the age limit. So no event
/// outlives the limit by more than that, however slowly the segment fills.
const SEGMENTS_PER_AGE_LIMIT: u32 = 4;

impl Partition {
    /// Applies the stream's limits. It takes the lock only if there is something to do.
    pub(crate) async fn apply_retention(self: &Arc<Self>) -> Result<()> {
        let head = self.head().await?;
        let is_due = self.run(move |partition| {
            let has_expired = partition.unless_overtaken(&head, partition.expired_end(&head))?;
            Ok(partition.is_due_for_sealing(&head) || has_expired.flatten().is_some())
        });
        if !is_due.await? {
            return Ok(());
        }
        // A suspended writer must not hold up whoever opens the stream; the next round will do.
        let Some(lock) = self.try_lock()? else { return Ok(()) };
        lock.run(|locked| {
            if locked.partition().is_due_for_sealing(&locked.head) {
                locked.start_segment()?;
            }
            if locked.head.tail.is_past(&locked.head.synced) {
                locked.sync_tail().inspect_err(|_| locked.distrust_unsynced())?;
                locked.publish()?;
            }
            locked.remove_expired()
        })
        .await
    }

    pub(crate) fn warn_of_failed_retention(&self, error: &Error) {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Closed) {
            let (stream, partition) = (&self.stream.name, self.number);
            tracing::warn!(stream, partition, %error, "cannot apply retention");
        }
    }

    fn is_due_for_sealing(&self, head: &Head) -> bool {
        let age = self.host().clock.now().since(head.tail.segment_since);
        let max_age = self.stream.settings.max_age;
        head.tail.segment_bytes > 0
            && max_age.is_some_and(|limit| age > limit / SEGMENTS_PER_AGE_LIMIT)
    }

    fn is_over_size(&self, head: &Head) -> bool {
        self.stream.settings.max_bytes.is_some_and(|limit| head.retained_bytes() > limit)
    }

    /// Where the first segment ends, if it is sealed and due to go.
    fn expired_end(&self, head: &Head) -> Result<Option<Previous>> {
        let max_age = self.stream.settings.max_age;
        let is_over_size = self.is_over_size(head);
        if head.first_segment >= head.tail.segment || !(is_over_size || max_age.is_some()) {
            return Ok(None);
        }
        let end = self.open_segment(head.first_segment + 1)?.header.previous;
        let age = self.host().clock.now().since(end.last_timestamp);
        Ok((is_over_size || max_age.is_some_and(|limit| age > limit)).then_some(end))
    }
}

impl Locked {
    /// The part of retention that cannot wait for the next round, since appends cause it.
    pub(super) fn remove_excess(&mut self) -> Result<()> {
        if self.partition().is_over_size(&self.head) { self.remove_expired() } else { Ok(()) }
    }

    pub(super) fn remove_expired(&mut self) -> Result<()> {
        let first_before = self.head.first_segment;
        // Recovery starts in the segment with the synced end, so that one stays.
        while self.head.first_segment < self.head.synced.segment
            && let Some(end) = self.partition().expired_end(&self.head)?
        {
            self.head.first_segment += 1;
            self.head.removed_offsets = end.end_offset;
            self.head.removed_bytes = end.total_bytes;
        }
        if self.head.first_segment == first_before {
            return Ok(());
        }
        // The head goes first. Otherwise a loss of power would make these segments look lost.
        self.checkpoint()?;
        self.partition().keep_only_segments(self.head.first_segment..=self.head.tail.segment)
    }
}
