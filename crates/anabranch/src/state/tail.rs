//! Following a partition's checkpoints from outside. It writes nothing, so it fences no owner.

use anabranch_core::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::chain::CheckpointChain;
use super::changelog_reader::{ChangelogReader, WAIT_FOR_REPLICA};
use super::entries::{Entry, EntryBuffer, StoredCells};
use super::format::RecordAddress;
use super::pointer::SnapshotPointer;
use super::schema::Schema;
use crate::stream::StepStream;
use crate::time::deadline;

pub(crate) struct ChangelogTail {
    step: StepStream,
    partition: u32,
    /// `None` while the partition has no state.
    following: Option<Following>,
}

struct Following {
    /// As it was last read.
    pointer: RecordAddress,
    reader: ChangelogReader,
    chain: CheckpointChain<Vec<u8>>,
    /// The one that the last update has built on.
    snapshot: Option<RecordAddress>,
}

/// What one or more whole checkpoints have changed.
pub(crate) struct Update {
    pub(crate) schema: Schema,
    /// It replaces all earlier keys.
    pub(crate) is_snapshot: bool,
    parts: Vec<Vec<u8>>,
}

impl ChangelogTail {
    pub(crate) fn new(step: &StepStream, partition: u32) -> Self {
        Self { step: step.clone(), partition, following: None }
    }

    /// Reads all checkpoints that are stored now. `None` if the partition has no state, as after a reset.
    /// It must not be used again after a failure.
    pub(crate) async fn read(&mut self) -> Result<Option<Update>> {
        let StepStream { stream, group, .. } = &self.step;
        let Some(SnapshotPointer { snapshot: pointer, .. }) =
            SnapshotPointer::read(stream, group, self.partition).await?
        else {
            self.following = None;
            return Ok(None);
        };
        // A snapshot that lies ahead may be one after a reset, to which the records need not lead.
        let known = self.following.take().filter(|old| {
            let read = old.reader.position;
            old.pointer == pointer || (read.tier == pointer.tier && read.offset >= pointer.offset)
        });
        let mut following = match known {
            Some(following) => Following { pointer, ..following },
            None => Following {
                pointer,
                reader: self.open(pointer).await?,
                chain: CheckpointChain::new(),
                snapshot: None,
            },
        };
        let gives_up_at = deadline::after(WAIT_FOR_REPLICA);
        let (snapshot, summary) = loop {
            self.read_to_end(&mut following).await?;
            match following.chain.last() {
                Some((snapshot, summary)) => break (snapshot.address, summary),
                None if Instant::now() >= gives_up_at => return Err(missing()),
                None => tokio::time::sleep(WAIT_FOR_REPLICA / 10).await,
            }
        };
        let is_snapshot = following.snapshot.replace(snapshot) != Some(snapshot);
        let parts = self.following.insert(following).chain.take_whole();
        Ok(Some(Update { schema: summary.schema, is_snapshot, parts }))
    }

    async fn read_to_end(&mut self, Following { reader, chain, .. }: &mut Following) -> Result<()> {
        let mut end = reader.end().await?;
        while reader.position.offset < end {
            let Some((start, record)) = reader.next().await? else {
                // Retention removes nothing of the latest snapshot, so that is still to come.
                (*chain, end) = (CheckpointChain::new(), reader.end().await?);
                continue;
            };
            if let Some(larger) = chain.take(start, &record, <[u8]>::to_vec) {
                *reader = self.open(larger).await?;
                end = reader.end().await?;
            }
        }
        Ok(())
    }

    async fn open(&mut self, from: RecordAddress) -> Result<ChangelogReader> {
        ChangelogReader::open(&self.step.stream, &self.step.group, self.partition, from)
            .await?
            .ok_or_else(missing)
    }
}

impl Update {
    /// Gives each key's cells in the order of their checkpoints. A key with none is removed.
    pub(crate) async fn for_each_key(
        self,
        mut visit: impl FnMut(&[u8], StoredCells<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut entries = EntryBuffer::default();
        for part in self.parts {
            entries.push(&part);
            while let Some((entry, _)) = entries.next() {
                if let Entry::Key(key, cells) = entry {
                    visit(key, cells)?;
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(entries.finish()?)
    }
}

fn missing() -> Error {
    Error::new(
        ErrorKind::Damaged,
        "the stream of its state is gone, or no longer holds a whole snapshot",
    )
}
