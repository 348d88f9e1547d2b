//! The command's producers. The thread that reads sends through them, and may start more, while the
//! main task counts their events and closes them.

use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch::{Bytes, Draft, Producer, ProducerBuilder, ProducerTotals, Stream};
use anyhow::{Result, ensure};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::input::Record;

pub(super) struct Producers {
    stream: Stream<Bytes>,
    pub(super) runtime: Handle,
    started: Mutex<Started>,
    /// How many producers have stored records that the input has not yet been compared with.
    pub(super) comparing: AtomicUsize,
}

#[derive(Default)]
struct Started {
    producers: Vec<Producer<Bytes>>,
    is_closed: bool,
}

impl Producers {
    pub(super) fn new(stream: Stream<Bytes>) -> Self {
        Self { stream, runtime: Handle::current(), started: Mutex::default(), comparing: 0.into() }
    }

    pub(super) async fn start(
        &self,
        configure: impl FnOnce(ProducerBuilder<Bytes>) -> ProducerBuilder<Bytes>,
    ) -> Result<Sender> {
        let producer = configure(self.stream.producer()).await?;
        let mut started = self.started.lock();
        ensure!(!started.is_closed, "the command is stopping");
        started.producers.push(producer.clone());
        Ok(Sender { producer, runtime: self.runtime.clone(), partitions: self.stream.partitions() })
    }

    pub(super) fn is_comparing(&self) -> bool {
        self.comparing.load(Ordering::Relaxed) > 0
    }

    pub(super) fn total(&self, count: impl Fn(&ProducerTotals) -> u64) -> u64 {
        self.started.lock().producers.iter().map(|producer| count(&producer.totals())).sum()
    }

    /// Closes all of them, and returns the first failure.
    pub(super) async fn close(&self) -> anabranch::Result<()> {
        let producers = {
            let mut started = self.started.lock();
            started.is_closed = true;
            started.producers.clone()
        };
        join_all(producers.iter().map(Producer::close)).await.into_iter().collect()
    }
}

/// One producer, for use from the thread that reads.
pub(super) struct Sender {
    producer: Producer<Bytes>,
    runtime: Handle,
    partitions: u32,
}

impl Sender {
    pub(super) fn send(&self, record: &Record<'_>, sequence: Option<u64>) -> Result<()> {
        ensure!(self.producer.totals().failed() == 0, "an earlier event was not stored");
        self.runtime.block_on(self.event(record, sequence).send())?;
        Ok(())
    }

    pub(super) fn is_duplicate(&self, record: &Record<'_>, sequence: u64) -> Result<bool> {
        Ok(self.runtime.block_on(self.event(record, Some(sequence)).is_duplicate())?)
    }

    fn event<'a>(&'a self, record: &Record<'a>, sequence: Option<u64>) -> Draft<'a, Bytes, [u8]> {
        let mut event = self.producer.event(record.body);
        match (record.key, record.partition) {
            (Some(key), _) => event = event.key(key),
            // Keyless events keep their order by staying together.
            (None, Some(partition)) => event = event.partition(partition % self.partitions),
            (None, None) => {}
        }
        for (name, value) in record.headers {
            event = event.header(name, value);
        }
        if let Some(sequence) = sequence {
            event = event.sequence(sequence);
        }
        event
    }

    pub(super) fn flush(&self) -> Result<()> {
        Ok(self.runtime.block_on(self.producer.flush())?)
    }

    /// The last sequence of each partition that had one at the start.
    pub(super) fn initial_sequences(&self) -> impl Iterator<Item = u64> + use<> {
        self.producer.initial_sequences().into_iter().flatten()
    }
}
