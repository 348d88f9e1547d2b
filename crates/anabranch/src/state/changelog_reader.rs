//! Reading the records of one partition of one state stream.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Fetched, Reader};
use anabranch_core::{Batch, Error, Result, Timestamp};

use super::chain::RecordStart;
use super::format::{Record, RecordAddress};
use crate::stream::{Companion, SharedStream};

/// More than any backend stores for a record beside its entries.
pub(super) const RECORD_OVERHEAD_BYTES: u64 = 512;

/// A replica that stands in for the leader may not have the snapshot yet.
pub(super) const WAIT_FOR_REPLICA: Duration = Duration::from_secs(2);

pub(super) struct ChangelogReader {
    pub(super) stream: Arc<SharedStream>,
    pub(super) partition: u32,
    reader: Box<dyn Reader>,
    fetched: Option<(Batch, Range<usize>)>,
    /// All below this has been read.
    pub(super) position: RecordAddress,
    /// An upper bound on the space that the records so far take.
    pub(super) bytes_read: u64,
    /// When the last checkpoint that has been read was stored.
    pub(super) checkpointed_at: Option<Timestamp>,
}

impl ChangelogReader {
    /// For the state that `group` keeps beside `source`. `None` if the stream is gone.
    pub(super) async fn open(
        source: &SharedStream,
        group: &str,
        partition: u32,
        from: RecordAddress,
    ) -> Result<Option<Self>> {
        match (Companion::State { tier: from.tier }).open(source, group).await? {
            Some(stream) => Self::new(stream, partition, from).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn new(
        stream: Arc<SharedStream>,
        partition: u32,
        from: RecordAddress,
    ) -> Result<Self> {
        let reader = stream.backend.reader(partition, from.offset).await?;
        Ok(Self {
            stream,
            partition,
            reader,
            fetched: None,
            position: from,
            bytes_read: 0,
            checkpointed_at: None,
        })
    }

    /// The offset at which all that is stored now has been read.
    pub(super) async fn end(&mut self) -> Result<u64> {
        Ok(self.stream.bounds(self.partition).await?.end_of_reading())
    }

    /// Waits for the next record. `None` stands for those that retention has removed. It is cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Option<(RecordStart, Record<'_>)>> {
        let locate = self.stream.locate(self.partition);
        self.fetched.take_if(|(_, indexes)| indexes.start == indexes.end);
        let (batch, indexes) = match &mut self.fetched {
            Some(fetched) => fetched,
            none => {
                // A log in memory never has to wait, and would keep other tasks from running.
                tokio::task::coop::consume_budget().await;
                match self.reader.next().await.map_err(&locate)? {
                    Fetched::Batch(batch) => none.insert((batch.clone(), 0..batch.spans().len())),
                    Fetched::Overtaken { resumed_at, .. } => {
                        self.position.offset = resumed_at;
                        return Ok(None);
                    }
                }
            }
        };
        let (offset, body) = (batch.spans()[indexes.start].offset, batch.body(indexes.start));
        let record = Record::decode(body)
            .map_err(|fault| locate(Error::from(fault).context(format_args!("offset {offset}"))))?;
        if let Record::Part { summary: Some(_), .. } = record {
            self.checkpointed_at = Some(batch.spans()[indexes.start].timestamp);
        }
        let start = RecordStart {
            address: RecordAddress { offset, ..self.position },
            bytes_before: self.bytes_read,
        };
        let entries = if let Record::Part { entries, .. } = record { entries.len() } else { 0 };
        self.bytes_read += entries as u64 + RECORD_OVERHEAD_BYTES;
        (self.position.offset, indexes.start) = (offset + 1, indexes.start + 1);
        Ok(Some((start, record)))
    }
}
