//! One partition of one state stream, which its owner both appends to and reads.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::backend::{Fetched, Reader};
use anabranch_core::{Batch, BatchBuilder, Error, Result, Timestamp, random_u64};

use super::chain::RecordStart;
use super::format::{Record, RecordAddress};
use crate::context::PartitionContext;
use crate::output::PartitionWriter;
use crate::stream::{Companion, SharedStream};

/// More than any backend stores for a record beside its entries.
const RECORD_OVERHEAD_BYTES: u64 = 512;
const MOST_PART_BYTES: usize = 128 << 10;
const MOST_APPEND_BYTES: u64 = 4 << 20;

pub(super) struct ChangelogPartition {
    pub(super) tier: u8,
    context: Arc<PartitionContext>,
    stream: Arc<SharedStream>,
    partition: u32,
    writer: PartitionWriter,
    reader: Box<dyn Reader>,
    fetched: Option<(Batch, Range<usize>)>,
    /// All below this offset has been read.
    position: u64,
    /// An upper bound on the space that the records so far take.
    pub(super) bytes_read: u64,
    /// When the last checkpoint that has been read was stored.
    pub(super) checkpointed_at: Option<Timestamp>,
}

impl ChangelogPartition {
    /// To read from `from`. `None` if the stream is gone.
    pub(super) async fn open(
        context: &Arc<PartitionContext>,
        from: RecordAddress,
    ) -> Result<Option<Self>> {
        let (companion, options) = (Companion::State { tier: from.tier }, &context.options);
        match companion.open(&options.stream, &options.group).await? {
            Some(stream) => Self::new(context, stream, from).await.map(Some),
            None => Ok(None),
        }
    }

    /// To read what comes next.
    pub(super) async fn create(context: &Arc<PartitionContext>, tier: u8) -> Result<Self> {
        let (companion, options) = (Companion::State { tier }, &context.options);
        let stream = context.retry(|| companion.create(&options.stream, &options.group)).await?;
        let offset = context.retry(|| stream.bounds(context.index)).await?.end;
        Self::new(context, stream, RecordAddress { tier, offset }).await
    }

    async fn new(
        context: &Arc<PartitionContext>,
        stream: Arc<SharedStream>,
        from: RecordAddress,
    ) -> Result<Self> {
        let partition = context.index;
        Ok(Self {
            tier: from.tier,
            context: Arc::clone(context),
            writer: PartitionWriter::open(context, &stream, partition, None).await?,
            reader: stream.backend.reader(partition, from.offset).await?,
            fetched: None,
            position: from.offset,
            bytes_read: 0,
            checkpointed_at: None,
            stream,
            partition,
        })
    }

    pub(super) fn position(&self) -> RecordAddress {
        RecordAddress { tier: self.tier, offset: self.position }
    }

    /// The position at which all that is stored now has been read.
    pub(super) async fn end(&mut self) -> Result<u64> {
        Ok(self.stream.bounds(self.partition).await?.end_of_reading())
    }

    pub(super) async fn has_lost(&mut self, offset: u64) -> Result<bool> {
        let (backend, partition) = (&self.stream.backend, self.partition);
        let first = self.context.retry(|| backend.first_offset(partition)).await;
        Ok(first.map_err(self.stream.locate(self.partition))? > offset)
    }

    /// How much may follow a snapshot's start with no risk from retention. The last quarter is for
    /// the segment that the snapshot starts in, and for an append or two of an older owner.
    pub(super) fn budget(&self) -> u64 {
        self.capacity() / 4 * 3
    }

    /// The most that one append should take.
    pub(super) fn append_bytes(&self) -> usize {
        (self.capacity() / 32).clamp(1, MOST_APPEND_BYTES) as usize
    }

    pub(super) fn part_bytes(&self) -> usize {
        let record_room = self.stream.backend.layout().max_event_bytes / 2;
        MOST_PART_BYTES.min(self.append_bytes()).min(record_room).max(1)
    }

    /// An upper bound on the space that a checkpoint with so many bytes of entries takes.
    pub(super) fn space_for(&self, entries: u64) -> u64 {
        entries + (entries / self.part_bytes() as u64 + 1) * RECORD_OVERHEAD_BYTES
    }

    /// A broker may not be able to tell what the stream was created with.
    fn capacity(&self) -> u64 {
        let usual =
            Companion::State { tier: self.tier }.storage(self.stream.partitions()).max_bytes;
        self.stream.backend.layout().storage.max_bytes.or(usual).unwrap_or(u64::MAX)
    }

    pub(super) async fn append(&mut self, records: &[Record<'_>]) -> Result<()> {
        let encode = |record: &Record<'_>| {
            let ((lead, rest), mut batch) = (record.encode(), BatchBuilder::new(Vec::new()));
            let pushed = batch.push(None, &[], None, |body| {
                body.extend_from_slice(&lead);
                body.extend_from_slice(rest);
                Ok(())
            });
            pushed.map(|()| batch).map_err(|_| Error::invalid("a checkpoint's part is too large"))
        };
        self.writer.store(records.iter().map(encode).collect::<Result<_>>()?).await
    }

    /// The claim's offset, or `None` if someone else has written here since this was opened.
    pub(super) async fn claim_unopposed(&mut self) -> Result<Option<u64>> {
        let claim = Record::Claim(random_u64());
        self.append(&[claim]).await?;
        let next = self.next().await?;
        Ok(next.filter(|(_, record)| *record == claim).map(|(start, _)| start.address.offset))
    }

    /// Waits for the next record. `None` stands for those that retention has removed.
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
                        self.position = resumed_at;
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
            address: RecordAddress { tier: self.tier, offset },
            bytes_before: self.bytes_read,
        };
        let entries = if let Record::Part { entries, .. } = record { entries.len() } else { 0 };
        self.bytes_read += entries as u64 + RECORD_OVERHEAD_BYTES;
        (self.position, indexes.start) = (offset + 1, indexes.start + 1);
        Ok(Some((start, record)))
    }
}
