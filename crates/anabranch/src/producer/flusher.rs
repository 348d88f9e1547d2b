//! The task that empties one queue into its partition, one append at a time.

use std::pin::pin;
use std::sync::Arc;

use anabranch_core::backend::Writer;
use anabranch_core::{Error, ErrorKind, OutgoingBatch, Result};
use tokio::time::Instant;

use super::metrics::PublishMetrics;
use super::queue::{PartitionQueue, Queue, QueuedBatch};
use super::receipt::Receipt;
use super::shared::SharedProducer;
use crate::time::deadline;

pub(super) struct Flusher {
    producer: Arc<SharedProducer>,
    partition: u32,
    /// The batches of the append that is under way.
    in_flight: Vec<Stub>,
    metrics: PublishMetrics,
}

/// What is left to know of a batch once the backend has it.
struct Stub {
    receipt: Receipt,
    opened_at: Instant,
    events: u64,
    event_bytes: u64,
    paid_bytes: usize,
    is_sequenced: bool,
}

impl Stub {
    fn of(batch: &QueuedBatch) -> Self {
        Self {
            receipt: batch.receipt.clone(),
            opened_at: batch.opened_at,
            events: batch.builder.count().into(),
            event_bytes: batch.builder.event_bytes(),
            paid_bytes: batch.paid_bytes,
            is_sequenced: batch.builder.is_sequenced(),
        }
    }
}

impl Flusher {
    pub(super) fn new(producer: Arc<SharedProducer>, partition: u32) -> Self {
        Self {
            metrics: PublishMetrics::new(&producer.stream, partition),
            in_flight: Vec::new(),
            producer,
            partition,
        }
    }

    fn queue(&self) -> &PartitionQueue {
        &self.producer.queues[self.partition as usize]
    }

    pub(super) async fn run(mut self) {
        // Opened with the first event, since a producer may never use most partitions.
        let mut writer = None;
        while self.wait_for_events().await {
            self.expire_waiting();
            let batches = self.take_waiting();
            if let Some(oldest) = self.in_flight.first() {
                let deadline = self.deadline_of(oldest.opened_at);
                self.append(&mut writer, batches, deadline).await;
            }
        }
        let synced = match &mut writer {
            Some(writer) => writer.close().await,
            None => Ok(()),
        };
        let _ = self.queue().closed.set(synced);
    }

    /// `false` once the queue is closed and empty.
    async fn wait_for_events(&self) -> bool {
        loop {
            match &*self.queue().pending.lock() {
                queue if !queue.batches.is_empty() => return true,
                queue if queue.is_closed => return false,
                _ => {}
            }
            self.queue().wake.notified().await;
        }
    }

    fn take_waiting(&mut self) -> Vec<OutgoingBatch> {
        let mut queue = self.queue().pending.lock();
        queue.in_flight = queue.batches.last().map(|batch| batch.receipt.clone());
        let waiting = std::mem::take(&mut queue.batches);
        drop(queue);
        self.producer.move_keyless_past(self.partition);
        self.in_flight.extend(waiting.iter().map(Stub::of));
        waiting.into_iter().map(|batch| batch.builder.finish(&self.producer.buffers)).collect()
    }

    async fn append(
        &mut self,
        writer: &mut Option<Box<dyn Writer>>,
        batches: Vec<OutgoingBatch>,
        deadline: Instant,
    ) {
        let (producer, partition) = (Arc::clone(&self.producer), self.partition);
        let held_bytes = paid_bytes(&self.in_flight);
        let mut appending = pin!(async {
            let writer = match writer {
                Some(writer) => writer,
                none => {
                    let name = producer.options.name.as_deref();
                    none.insert(producer.stream.backend.writer(partition, name).await?)
                }
            };
            writer.append(batches, deadline).await
        });
        match tokio::time::timeout_at(deadline, &mut appending).await {
            Ok(outcome) => self.end_in_flight(outcome),
            Err(_) => {
                let unknown = producer.timed_out("no confirm came");
                self.end_in_flight(Err(unknown.with_may_be_stored(true)));
                // A later append must not overtake this one, so later events can only expire.
                tokio::select! {
                    _ = appending => {}
                    () = self.keep_expiring() => {}
                }
            }
        }
        producer.budget.refund(held_bytes);
    }

    async fn keep_expiring(&self) {
        loop {
            let oldest = self.queue().pending.lock().batches.first().map(|batch| batch.opened_at);
            match oldest {
                Some(opened_at) => tokio::time::sleep_until(self.deadline_of(opened_at)).await,
                None => self.queue().wake.notified().await,
            }
            self.expire_waiting();
        }
    }

    fn deadline_of(&self, opened_at: Instant) -> Instant {
        deadline::from(opened_at, self.producer.options.time_limit)
    }

    fn expire_waiting(&self) {
        let (now, mut queue) = (Instant::now(), self.queue().pending.lock());
        let expired = queue.remove(|batch| self.deadline_of(batch.opened_at) <= now);
        if !expired.is_empty() {
            let error = self.producer.timed_out("the event's turn did not come");
            self.fail_queued(&mut queue, &expired, &error);
        }
    }

    fn end_in_flight(&mut self, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.confirm(&self.in_flight),
            Err(error) => self.fail(&mut self.queue().pending.lock(), &self.in_flight, &error),
        }
        self.in_flight.clear();
    }

    fn confirm(&self, stubs: &[Stub]) {
        let now = Instant::now();
        for stub in stubs {
            self.metrics.confirm(stub.events, stub.event_bytes, now - stub.opened_at);
        }
        self.settle(stubs, &Ok(()));
    }

    fn fail_queued(&self, queue: &mut Queue, removed: &[QueuedBatch], error: &Error) {
        let stubs: Vec<_> = removed.iter().map(Stub::of).collect();
        self.producer.budget.refund(paid_bytes(&stubs));
        self.fail(queue, &stubs, error);
    }

    /// Holding the queue leaves no moment in which a send or a flush could miss the failure.
    fn fail(&self, queue: &mut Queue, stubs: &[Stub], error: &Error) {
        self.metrics.errors.increment(stubs.iter().map(|stub| stub.events).sum());
        self.settle(stubs, &Err(self.producer.stream.locate(self.partition)(error.clone())));
        if stubs.iter().any(|stub| stub.is_sequenced) {
            let refusal = queue.stop_sequences(error);
            let later = queue.remove(|batch| batch.builder.is_sequenced());
            self.fail_queued(queue, &later, &refusal);
        }
    }

    fn settle(&self, stubs: &[Stub], outcome: &Result<()>) {
        if !stubs.is_empty() {
            // Counted first, so that a flush that the receipts wake sees it.
            self.producer.counts.count(stubs.iter().map(|stub| stub.events).sum(), outcome);
            stubs.iter().for_each(|stub| stub.receipt.settle(outcome.clone()));
        }
    }
}

fn paid_bytes(stubs: &[Stub]) -> usize {
    stubs.iter().map(|stub| stub.paid_bytes).sum()
}

impl Drop for Flusher {
    /// Ends every send even if the runtime goes down under the producer.
    fn drop(&mut self) {
        let stopped = Error::new(ErrorKind::Closed, "the producer's runtime has stopped");
        let mut queue = self.queue().pending.lock();
        queue.is_closed = true;
        self.producer.budget.refund(paid_bytes(&self.in_flight));
        self.fail(&mut queue, &self.in_flight, &stopped.clone().with_may_be_stored(true));
        let waiting = queue.remove(|_| true);
        self.fail_queued(&mut queue, &waiting, &stopped);
        let _ = self.queue().closed.set(Err(stopped));
    }
}
