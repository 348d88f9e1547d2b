//! Looking after a stream: its retention, and checks and repairs.

use async_trait::async_trait;

use super::data::{Fetched, StreamData};
use crate::{Inspection, NewLimits, Result, StorageSettings};

/// A stream's administration.
#[async_trait]
pub trait StreamAdmin: StreamData {
    /// A random number that tells this stream from any other of its name, anywhere.
    async fn identity(&self) -> Result<u64>;

    /// The settings as they are now. Those in the [`layout`](StreamData::layout) are as of its opening.
    async fn storage(&self) -> Result<StorageSettings> {
        Ok(self.layout().storage)
    }

    /// Changes the limits as one step, so that changes of different limits at once all hold.
    async fn set_retention(&self, limits: NewLimits) -> Result<()>;

    /// Has this process remove what is past the limits from now on, where no server does. Opening a
    /// writer does too. Nothing else may, so that looking at an old copy does not empty it.
    fn start_retention(&self) {}

    /// An offset below which all events are past the age limit, and only wait for their removal.
    async fn first_unexpired(&self, _partition: u32) -> Result<u64> {
        Ok(0)
    }

    /// Checks all that a partition holds. By default it reads up to the first damage, since readers
    /// check all that they read.
    async fn verify(&self, partition: u32) -> Result<Inspection> {
        let (bounds, mut inspection) = (self.bounds(partition).await?, Inspection::default());
        let (mut reader, mut position) =
            (self.reader(partition, bounds.first).await?, bounds.first);
        while position < bounds.end {
            match reader.next().await {
                Err(error) => return inspection.ended_by(error),
                Ok(Fetched::Overtaken { resumed_at, .. }) => position = resumed_at,
                Ok(Fetched::Batch(batch)) => {
                    let spans = batch.spans();
                    inspection.events +=
                        spans.partition_point(|span| span.offset < bounds.end) as u64;
                    position = spans.last().map_or(position, |last| last.offset + 1);
                }
            }
        }
        Ok(inspection)
    }

    /// Gives up what [`verify`](Self::verify) finds, so that the rest can be read.
    async fn repair(&self, partition: u32) -> Result<Inspection>;
}
