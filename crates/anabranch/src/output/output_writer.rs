//! Where a task's encoded outputs and dead letters go.

use std::ops::Range;

use anabranch_core::BatchBuilder;

use crate::context::Mark;
use crate::event::Origin;

/// In production this is the [`Outbox`](super::Outbox). The test harness puts a recorder in front of
/// that, or in its place.
pub(crate) trait OutputWriter: Send + Sync {
    /// `mark` is the one that follows the outputs, if the caller has it. Passing it along spares the lock of
    /// [`finish_up_to`](super::Outbox::finish_up_to).
    fn write_outputs(&self, outputs: &EventOutputs, mark: Option<&Mark>);

    /// Writes a dead letter, or an event that is to be retried later.
    fn set_aside(&self, to: Destination, position: u64, record: &[u8]);

    /// Hands a clock on to every partition of the next step, behind all outputs so far.
    fn write_clock(&self, clock: OutgoingClock);

    /// An event has come too late for its window or for time order.
    fn note_late(&self, _event: &Origin) {}

    /// The outputs that follow depend on the wall clock or on where the run has ended.
    fn note_stored_advance(&self) {}
}

#[derive(Clone, Copy)]
pub(crate) struct OutgoingClock {
    pub(crate) time: i64,
    /// It may go as the last output of an event, which spares an append. A replay can then drop it as a
    /// duplicate, so the next checkpoint has to send it again under the clocks' own producer name.
    pub(crate) may_join_outputs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Destination {
    DeadLetters,
    Retries {
        round: u8,
    },
    /// `target` counts the pipeline's output streams.
    Output {
        target: usize,
        partition: u32,
    },
    /// The clock records for a partition of the next step.
    Clock {
        partition: u32,
    },
}

/// Outputs of one event, which are written all together or not at all.
pub(crate) struct EventOutputs {
    pub(crate) position: u64,
    /// With state, an event's outputs come in several writes. This puts those in order.
    pub(crate) next_sequence: u64,
    pub(crate) records: BatchBuilder,
    pub(crate) copies: Vec<OutputCopy>,
}

/// An output that is routed to several streams has a copy for each.
pub(crate) struct OutputCopy {
    pub(crate) target: usize,
    /// `None` until the broker has matched its binding key.
    pub(crate) partition: Option<u32>,
    pub(crate) record: Range<usize>,
    pub(crate) sequence: Option<u64>,
}

impl EventOutputs {
    pub(crate) fn new() -> Self {
        let (records, copies) = (BatchBuilder::new(Vec::new()), Vec::new());
        Self { position: 0, next_sequence: 0, records, copies }
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.records.clear();
        self.copies.clear();
    }

    /// Each copy's destination, record and sequence.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Destination, &[u8], Option<u64>)> {
        self.copies.iter().map(|&OutputCopy { target, partition, ref record, sequence }| {
            let destination = Destination::Output { target, partition: partition.unwrap_or(0) };
            (destination, &self.records.records()[record.clone()], sequence)
        })
    }
}
