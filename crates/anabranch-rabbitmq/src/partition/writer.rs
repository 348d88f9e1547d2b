//! Appending batches: from records to frames, under the right publisher name.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::Writer;
use anabranch_core::{Error, ErrorKind, Headers, OutgoingBatch, Result, record};
use async_trait::async_trait;
use tokio::time::{Instant, timeout_at};

use super::Partition;
use super::delivery::{Delivery, timed_out};
use crate::cluster::SharedPublisher;
use crate::connection::Role;
use crate::offsets::Offsets;
use crate::wire::{Entries, EntryWriter};
use crate::{amqp, names};

/// The writer gives up this long before its caller, which then learns the cause and whether
/// anything was sent.
const DEADLINE_MARGIN: Duration = Duration::from_millis(5);

pub(crate) struct RabbitWriter {
    partition: Arc<Partition>,
    ordinary: SharedPublisher,
    named: Option<NamedProducer>,
}

/// A publishing id is the sequence plus one, since the broker reports "none" as 0.
struct NamedProducer {
    name: String,
    publisher: SharedPublisher,
    has_written_note: bool,
}

impl Partition {
    pub(crate) fn writer(self: &Arc<Self>, producer: Option<&str>) -> RabbitWriter {
        let publishers = &self.topology.cluster.publishers;
        let named = producer.map(|name| NamedProducer {
            name: name.into(),
            publisher: publishers.get(self.name(), name),
            has_written_note: false,
        });
        let ordinary = publishers.get(self.name(), publishers.ordinary_name());
        RabbitWriter { partition: Arc::clone(self), ordinary, named }
    }
}

#[async_trait]
impl Writer for RabbitWriter {
    async fn append(&mut self, batches: Vec<OutgoingBatch>, deadline: Instant) -> Result<()> {
        let deadline = deadline.checked_sub(DEADLINE_MARGIN).unwrap_or(deadline);
        let mut delivery = Delivery { unconfirmed: VecDeque::new(), has_begun: false };
        // Batches with and without sequences use different publishers, so each run waits for the
        // last.
        for run in batches.chunk_by(|one, next| is_sequenced(one) == is_sequenced(next)) {
            let outcome = self.append_run(run, &mut delivery, deadline).await;
            outcome.map_err(|error| error.with_may_be_stored(delivery.has_begun))?;
        }
        if let Some(named) = self.named.as_mut().filter(|named| !named.has_written_note)
            && batches.iter().any(is_sequenced)
        {
            let noting = timeout_at(deadline, named.write_note(&self.partition)).await;
            named.has_written_note = matches!(noting, Ok(Ok(())));
        }
        Ok(())
    }

    async fn last_sequence(&mut self) -> Result<Option<u64>> {
        let Some(named) = &self.named else { return Ok(None) };
        let (partition, mut attempts) =
            (&self.partition, self.partition.topology.outages.attempts());
        loop {
            match named.last_sequence(partition).await {
                Err(error) => partition.retry(&mut attempts, error).await?,
                found => return found,
            }
        }
    }

    /// A confirm is all that the broker offers.
    fn needs_sync(&self) -> bool {
        false
    }

    async fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}

impl RabbitWriter {
    async fn append_run(
        &self,
        run: &[OutgoingBatch],
        delivery: &mut Delivery,
        deadline: Instant,
    ) -> Result<()> {
        let publisher = match &self.named {
            _ if !run.iter().any(is_sequenced) => &self.ordinary,
            Some(named) => &named.publisher,
            None => {
                return Err(Error::invalid(
                    "an event with a sequence needs a producer with a name",
                ));
            }
        };
        let outages = &self.partition.topology.outages;
        let locked =
            timeout_at(deadline, publisher.lock()).await.ok().filter(|_| Instant::now() < deadline);
        let mut publisher = locked.ok_or_else(|| timed_out(outages.any().as_ref()))?;
        delivery.unconfirmed = self.cut_frames(run).await?.into();
        publisher.deliver(&self.partition, delivery, deadline).await
    }

    async fn cut_frames(&self, run: &[OutgoingBatch]) -> Result<Vec<Entries>> {
        let (cluster, is_ordinary) =
            (&self.partition.topology.cluster, !run.iter().any(is_sequenced));
        // Sequenced events are not packed: the broker deduplicates a packed entry as a whole, and a
        // rerun may pack the same events differently.
        let packing = cluster.config().packing.filter(|_| is_ordinary);
        let mut frames = EntryWriter::new(cluster.buffers(), cluster.frame_max(), packing);
        for batch in run {
            if is_ordinary {
                add_events(
                    &mut frames,
                    batch,
                    cluster.publishers.take_ordinary_ids(batch.count().into())..,
                );
            } else if batch.sequences().last() == Some(&u64::MAX) {
                return Err(Error::invalid(format!(
                    "RabbitMQ takes sequences up to {}",
                    u64::MAX - 1
                )));
            } else {
                add_events(
                    &mut frames,
                    batch,
                    batch.sequences().iter().map(|sequence| sequence + 1),
                );
            }
            if run.len() > 1 {
                tokio::task::yield_now().await;
            }
        }
        Ok(frames.finish())
    }
}

fn is_sequenced(batch: &OutgoingBatch) -> bool {
    !batch.sequences().is_empty()
}

fn add_events(frames: &mut EntryWriter<'_>, batch: &OutgoingBatch, ids: impl Iterator<Item = u64>) {
    let records = &batch.records()[..];
    let slice = |range: std::ops::Range<u32>| &records[range.start as usize..range.end as usize];
    let events = std::iter::successors(record::parse(records, 0), |last| {
        record::parse(records, last.body.end)
    });
    for (parts, id) in events.zip(ids) {
        let (key, headers, body) = (parts.key.map(slice), slice(parts.headers), slice(parts.body));
        let max_bytes = amqp::max_bytes(key.map_or(0, <[u8]>::len) + headers.len() + body.len());
        frames.push(id, max_bytes, |out| {
            amqp::write(out, key, Headers::from_encoded(headers), body);
        });
    }
}

impl NamedProducer {
    async fn last_sequence(&self, partition: &Partition) -> Result<Option<u64>> {
        let connection = partition.connect(Role::Control).await?;
        let offsets = Offsets::new(&connection, partition.name());
        let was_known = offsets.note(&names::producer_note(&self.name)).await?.is_some();
        let mut publisher = self.publisher.lock().await;
        let mut last_id = publisher.last_id(partition).await?;
        if last_id > 0 {
            // The producer will leave these events out, so they must outlast this leader.
            offsets.wait_until_replicated().await?;
            last_id = last_id.min(publisher.last_id(partition).await?);
        } else if was_known {
            return Err(Error::new(
                ErrorKind::Forgotten,
                format!(
                    "RabbitMQ has forgotten the last sequence of the producer {:?}, since it keeps \
                     only a partition's 255 latest names, so repeats would be stored again; send \
                     what is missing under a new name, or reset the group that uses this one",
                    self.name
                ),
            ));
        }
        Ok(last_id.checked_sub(1))
    }

    /// Records that this name was used, to tell a name that the broker has forgotten from a new
    /// one.
    async fn write_note(&self, partition: &Partition) -> Result<()> {
        let connection = partition.connect(Role::Control).await?;
        let (offsets, note) =
            (Offsets::new(&connection, partition.name()), names::producer_note(&self.name));
        if offsets.note(&note).await?.is_none() {
            offsets.write_note(&note, 0);
            offsets.note(&note).await?;
        }
        Ok(())
    }
}
