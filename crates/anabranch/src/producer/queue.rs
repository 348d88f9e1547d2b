//! The events that wait for one partition.

use anabranch_core::{BatchBuilder, BufferPool, Error, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::Instant;

use super::receipt::Receipt;

pub(super) struct PartitionQueue {
    pub(super) pending: Mutex<Queue>,
    /// The last sequence that was stored when the producer started.
    pub(super) initial_sequence: Option<u64>,
    /// Tells the flusher that the queue is no longer empty, or is closed.
    pub(super) wake: Notify,
    /// Set when the flusher has ended, to the outcome of its last sync.
    pub(super) closed: SetOnce<Result<()>>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// Oldest first. Only the newest takes more events.
    pub(super) batches: Vec<QueuedBatch>,
    /// A receipt of the append that is under way. Its batches all end together.
    pub(super) in_flight: Option<Receipt>,
    /// The highest sequence that is stored or queued, with the receipt that covers it.
    pub(super) last_sequence: Option<(u64, Receipt)>,
    /// The failure after which no sequence may be stored.
    pub(super) sequence_failure: Option<Error>,
    pub(super) is_closed: bool,
}

pub(super) struct QueuedBatch {
    pub(super) builder: BatchBuilder,
    pub(super) receipt: Receipt,
    pub(super) opened_at: Instant,
    /// What it takes of the producer's budget.
    pub(super) paid_bytes: usize,
}

impl PartitionQueue {
    pub(super) fn new(initial_sequence: Option<u64>) -> Self {
        let last_sequence = initial_sequence.map(|last| (last, Receipt::already_confirmed()));
        let pending = Mutex::new(Queue { last_sequence, ..Queue::default() });
        Self { pending, initial_sequence, wake: Notify::new(), closed: SetOnce::new() }
    }
}

impl QueuedBatch {
    pub(super) fn open(pool: &BufferPool, max_event_bytes: usize) -> Self {
        let builder = BatchBuilder::new(pool.take()).limiting_events_to(max_event_bytes);
        Self { builder, receipt: Receipt::pending(), opened_at: Instant::now(), paid_bytes: 0 }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.builder.is_full()
    }

    #[inline]
    pub(super) fn takes(&self, is_sequenced: bool) -> bool {
        !self.is_full() && self.builder.is_sequenced() == is_sequenced
    }
}

impl Queue {
    /// The receipt of the last sequence, if that makes `sequence` a duplicate.
    #[inline]
    pub(super) fn covering(&self, sequence: u64) -> Option<&Receipt> {
        self.last_sequence
            .as_ref()
            .filter(|(last, _)| sequence <= *last)
            .map(|(_, receipt)| receipt)
    }

    pub(super) fn remove(&mut self, is_removed: impl Fn(&QueuedBatch) -> bool) -> Vec<QueuedBatch> {
        self.batches.extract_if(.., |batch| is_removed(batch)).collect()
    }

    /// Refuses sequences from now on, with the error that this returns. The first cause stands.
    pub(super) fn stop_sequences(&mut self, cause: &Error) -> Error {
        let failure = self.sequence_failure.get_or_insert_with(|| {
            let doing = "an earlier send with a sequence failed, so later ones fail until a new \
                         producer sends it again";
            cause.clone().context(doing).with_may_be_stored(false)
        });
        failure.clone()
    }
}
