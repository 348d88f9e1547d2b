//! Where a task's encoded outputs and dead letters go.

use std::ops::Range;

use anabranch_core::BatchBuilder;

/// In production this is the [`Outbox`](super::Outbox). The test harness puts a recorder in front of
/// that, or in its place.
pub(crate) trait OutputWriter: Send + Sync {
    fn write_outputs(&self, outputs: &EventOutputs);

    fn write_dead_letter(&self, position: u64, record: &[u8]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Destination {
    DeadLetters,
    /// `target` counts the pipeline's output streams.
    Output {
        target: usize,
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
    /// Each copy's destination, record and sequence.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Destination, &[u8], Option<u64>)> {
        self.copies.iter().map(|&OutputCopy { target, partition, ref record, sequence }| {
            let destination = Destination::Output { target, partition: partition.unwrap_or(0) };
            (destination, &self.records.records()[record.clone()], sequence)
        })
    }
}
