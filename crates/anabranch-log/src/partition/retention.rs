//! Removing a partition's oldest segments, by size and by age.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result, Timestamp};

use super::Partition;
use super::lock::Locked;
use super::seek::Target;
use crate::file::unless_damaged;
use crate::format::head::Head;
use crate::format::segment::Header;

/// A segment is sealed when its oldest event reaches this fraction of the age limit. So no event
/// outlives the limit by more than that, however slowly the segment fills.
const SEGMENTS_PER_AGE_LIMIT: u32 = 4;

impl Partition {
    /// Applies the stream's limits. It takes the lock only if there is something to do, and waits
    /// for it no longer than `time_limit`, since its holder may be suspended.
    pub(crate) async fn apply_retention(self: &Arc<Self>, time_limit: Duration) -> Result<()> {
        let head = self.head().await?;
        let is_due = self.run(move |partition| {
            let has_expired = partition.unless_stale(&head, partition.next_first_segment(&head))?;
            Ok(partition.is_due_for_sealing(&head) || has_expired.flatten().is_some())
        });
        if !is_due.await? {
            return Ok(());
        }
        let Ok(lock) = tokio::time::timeout(time_limit, self.lock()).await else { return Ok(()) };
        lock?
            .run(|locked| {
                // Remove first, because a full disk has no room for a new segment until then.
                locked.remove_expired()?;
                if locked.partition().is_due_for_sealing(&locked.head) {
                    locked.start_segment()?;
                }
                if locked.head.tail.is_past(&locked.head.synced) {
                    locked.sync_tail().inspect_err(|_| locked.record_failed_sync())?;
                    locked.publish()?;
                }
                locked.remove_expired()
            })
            .await
    }

    /// The end offset of the stored segments whose events are all older than `age`, if there are any.
    pub(crate) async fn end_of_older_than(self: &Arc<Self>, age: Duration) -> Result<Option<u64>> {
        let head = self.head().await?;
        let age = u64::try_from(age.as_millis()).unwrap_or(u64::MAX);
        let cutoff = Timestamp(self.env().clock.now().0.saturating_sub(age));
        let finding = self.run(move |partition| {
            if head.tail.last_timestamp < cutoff {
                return Ok(Some(head.tail.end_offset));
            }
            // Damage is left for the reader to report.
            let first_kept = unless_damaged(partition.find_segment(&head, Target::Time(cutoff)))?;
            Ok(first_kept.map(|segment| segment.header.previous.end_offset))
        });
        Ok(finding.await?.filter(|&end| end > head.removed_offsets))
    }

    pub(crate) fn warn_of_failed_retention(&self, error: &Error) {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Closed) {
            let (stream, partition) = (&self.stream.name, self.number);
            tracing::warn!(stream, partition, %error, "cannot apply retention");
        }
    }

    fn is_due_for_sealing(&self, head: &Head) -> bool {
        let age = self.env().clock.now().since(head.tail.segment_since);
        let max_age = self.stream.settings().max_age;
        head.tail.segment_bytes > 0
            && max_age.is_some_and(|limit| age > limit / SEGMENTS_PER_AGE_LIMIT)
    }

    fn is_over_size(&self, head: &Head) -> bool {
        self.stream.settings().max_bytes.is_some_and(|limit| head.retained_bytes() > limit)
    }

    /// The segment that comes first once the oldest is gone, if that is sealed and due to go.
    fn next_first_segment(&self, head: &Head) -> Result<Option<Header>> {
        let max_age = self.stream.settings().max_age;
        let is_over_size = self.is_over_size(head);
        if head.first_segment >= head.tail.segment || !(is_over_size || max_age.is_some()) {
            return Ok(None);
        }
        // A segment with a damaged header goes with the one before it.
        let next = self.first_whole_header(head.first_segment + 1..=head.tail.segment)?;
        let age = |next: &Header| self.env().clock.now().since(next.previous.last_timestamp);
        Ok(next.filter(|next| is_over_size || max_age.is_some_and(|limit| age(next) > limit)))
    }
}

impl Locked {
    /// Applies the size limit after an append, without waiting for the next round of retention.
    pub(super) fn remove_excess(&mut self) -> Result<()> {
        if self.partition().is_over_size(&self.head) { self.remove_expired() } else { Ok(()) }
    }

    pub(super) fn remove_expired(&mut self) -> Result<()> {
        let first_before = self.head.first_segment;
        if !self.partition().stream.applies_retention.load(Ordering::Acquire)
            || self.partition().next_first_segment(&self.head)?.is_none()
        {
            return Ok(());
        }
        // Another process may have raised the limits just now.
        self.partition().stream.reload_settings()?;
        // Recovery starts in the segment with the synced end, so that one stays.
        while self.head.first_segment < self.head.synced.segment
            && let Some(next) = self.partition().next_first_segment(&self.head)?
            && next.number <= self.head.synced.segment
        {
            self.head.first_segment = next.number;
            self.head.removed_offsets = next.previous.end_offset;
            self.head.removed_bytes = next.previous.total_bytes;
        }
        if self.head.first_segment == first_before {
            return Ok(());
        }
        // Store the head first. Otherwise a loss of power would make the removed segments look
        // lost.
        self.checkpoint()?;
        self.partition().keep_only_segments(self.head.first_segment..=self.head.tail.segment)
    }
}
