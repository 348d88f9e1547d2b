//! Wrapped streams, writers and readers. Commits are stored in outer offsets, so they pass as is.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anabranch_core::backend::{
    Fetched, Membership, Note, NotesLock, OpenStream, Reader, StoredStatus, StreamAdmin,
    StreamData, StreamGroups, Writer,
};
use anabranch_core::{
    Batch, Bounds, Commit, Error, Flaw, Inspection, NewLimits, OutgoingBatch, Result, Span,
    StorageSettings, StreamLayout, Timestamp,
};
use async_trait::async_trait;
use tokio::time::Instant;

use super::Wrapped;
use crate::Call;

#[async_trait]
impl StreamData for Wrapped<Arc<dyn OpenStream>> {
    fn layout(&self) -> &StreamLayout {
        self.inner.layout()
    }

    async fn bounds(&self, partition: u32) -> Result<Bounds> {
        let bounds =
            self.injector.faults.intercept(Call::Bounds, self.inner.bounds(partition)).await?;
        let [first, end] =
            [bounds.first, bounds.end].map(|at| self.injector.offset_map.outer_position(at));
        Ok(Bounds { first, end, ..bounds })
    }

    async fn first_offset(&self, partition: u32) -> Result<u64> {
        Ok(self.injector.offset_map.outer_position(self.inner.first_offset(partition).await?))
    }

    async fn offset_at(&self, partition: u32, time: Timestamp) -> Result<u64> {
        Ok(self.injector.offset_map.outer_position(self.inner.offset_at(partition, time).await?))
    }

    async fn first_offset_since(&self, partition: u32, time: Timestamp) -> Result<Option<u64>> {
        let offset = self.inner.first_offset_since(partition, time).await?;
        Ok(offset.map(|offset| self.injector.offset_map.outer_position(offset)))
    }

    async fn writer(&self, partition: u32, producer: Option<&str>) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.injector.wrap(self.inner.writer(partition, producer).await?)))
    }

    async fn reader(&self, partition: u32, from: u64) -> Result<Box<dyn Reader>> {
        let inner =
            self.inner.reader(partition, self.injector.offset_map.inner_position(from)).await?;
        Ok(Box::new(self.injector.wrap(inner)))
    }

    fn remembered_producers(&self) -> Option<u32> {
        self.injector.faults.remembered_producers.lock().or(self.inner.remembered_producers())
    }

    async fn route(&self, key: &[u8]) -> Result<u32> {
        self.inner.route(key).await
    }

    fn outage(&self) -> Option<Error> {
        self.inner.outage()
    }
}

#[async_trait]
impl StreamGroups for Wrapped<Arc<dyn OpenStream>> {
    fn notes_stamp(&self) -> Option<u64> {
        self.inner.notes_stamp()
    }

    async fn join(&self, group: &str) -> Result<Box<dyn Membership>> {
        Ok(Box::new(self.injector.wrap(Some(self.inner.join(group).await?))))
    }

    async fn groups(&self) -> Result<Vec<String>> {
        self.inner.groups().await
    }

    async fn committed(&self, group: &str, partition: u32) -> Result<Option<Commit>> {
        self.inner.committed(group, partition).await
    }

    async fn has_members(&self, group: &str) -> Result<bool> {
        self.inner.has_members(group).await
    }

    async fn statuses(&self, group: &str) -> Result<Option<Vec<StoredStatus>>> {
        self.inner.statuses(group).await
    }

    async fn is_running(&self, group: &str, member: u64) -> Result<bool> {
        self.inner.is_running(group, member).await
    }

    async fn note(&self, group: &str, partition: u32, note: Note) -> Result<Option<u64>> {
        self.inner.note(group, partition, note).await
    }

    async fn set_note(&self, group: &str, partition: u32, note: Note, value: u64) -> Result<()> {
        self.injector
            .faults
            .intercept(Call::Commit, self.inner.set_note(group, partition, note, value))
            .await
    }

    async fn lock_notes(&self, group: &str) -> Result<NotesLock> {
        self.inner.lock_notes(group).await
    }

    async fn delete_group(&self, group: &str) -> Result<()> {
        self.injector.faults.intercept(Call::Commit, self.inner.delete_group(group)).await
    }
}

#[async_trait]
impl StreamAdmin for Wrapped<Arc<dyn OpenStream>> {
    async fn identity(&self) -> Result<u64> {
        self.inner.identity().await
    }

    async fn storage(&self) -> Result<StorageSettings> {
        self.inner.storage().await
    }

    async fn set_retention(&self, limits: NewLimits) -> Result<()> {
        self.inner.set_retention(limits).await
    }

    fn start_retention(&self) {
        self.inner.start_retention();
    }

    async fn first_unexpired(&self, partition: u32) -> Result<u64> {
        Ok(self.injector.offset_map.outer_position(self.inner.first_unexpired(partition).await?))
    }

    async fn verify(&self, partition: u32) -> Result<Inspection> {
        self.inner.verify(partition).await
    }

    async fn repair(&self, partition: u32) -> Result<Inspection> {
        self.inner.repair(partition).await
    }
}

#[async_trait]
impl Writer for Wrapped<Box<dyn Writer>> {
    async fn append(&mut self, batches: Vec<OutgoingBatch>, deadline: Instant) -> Result<()> {
        self.injector.faults.intercept(Call::Append, self.inner.append(batches, deadline)).await
    }

    fn set_commit_delay(&mut self, delay: Duration) {
        self.inner.set_commit_delay(delay);
    }

    fn set_bulk_load(&mut self, is_bulk_load: bool) {
        self.inner.set_bulk_load(is_bulk_load);
    }

    async fn last_sequence(&mut self) -> Result<Option<u64>> {
        self.inner.last_sequence().await
    }

    async fn last_sequence_time(&mut self) -> Result<Option<RangeInclusive<Timestamp>>> {
        self.inner.last_sequence_time().await
    }

    fn needs_sync(&self) -> bool {
        self.inner.needs_sync()
    }

    async fn close(&mut self) -> Result<()> {
        self.injector.faults.while_alive(self.inner.close()).await
    }

    async fn sync(&mut self) -> Result<()> {
        self.injector.faults.intercept(Call::Sync, self.inner.sync()).await
    }
}

#[async_trait]
impl Reader for Wrapped<Box<dyn Reader>> {
    fn expect_no_rereading(&mut self) {
        self.inner.expect_no_rereading();
    }

    async fn next(&mut self) -> Result<Fetched> {
        let offset_map = self.injector.offset_map;
        Ok(match self.injector.faults.intercept(Call::Fetch, self.inner.next()).await? {
            Fetched::Overtaken { wanted, resumed_at } => Fetched::Overtaken {
                wanted: offset_map.outer_position(wanted),
                resumed_at: offset_map.outer_position(resumed_at),
            },
            Fetched::Batch(batch) => {
                self.injector.faults.fetched_bytes.fetch_add(batch.data().len(), Ordering::Relaxed);
                let spread = |span: &Span| Span {
                    offset: offset_map.outer_offset(span.offset),
                    ..span.clone()
                };
                let spans: Vec<_> = batch.spans().iter().map(spread).collect();
                let flaws = spans.iter().enumerate().filter_map(|(index, span)| {
                    batch.flaw(index).map(|reason| Flaw { offset: span.offset, reason })
                });
                let (data, flaws) = (batch.data().clone(), flaws.collect());
                Fetched::Batch(Batch::with_flaws(batch.partition(), data, spans, flaws))
            }
        })
    }
}
