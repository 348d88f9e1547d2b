//! Marks, which follow each event through the operators and become the partition's progress.

use anabranch_core::{Batch, Timestamp};
use tokio::time::Instant;

/// What became of an event. One with several values has the highest of their outcomes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
// As wide as a fault, so that a result with either fits in two registers.
#[repr(usize)]
pub enum Outcome {
    /// No output reached the sink.
    #[default]
    Filtered,
    Handled,
    /// It has expired, is late or is a dead letter. Whoever decided that has counted it.
    Dropped,
}

/// A point between two events of the source. A mark never overtakes an event, so once it has passed
/// the sink, all events before it are finished.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub(crate) resume_at: u64,
    /// How many events lie before it, and how many of those were handled and filtered.
    pub(crate) events: u64,
    pub(crate) handled: u64,
    pub(crate) filtered: u64,
    /// When the event after this point was stored, if that has been fetched.
    pub(crate) next_stored_at: Option<Timestamp>,
    /// Present if the event before this point is being timed.
    pub(crate) sample: Option<Sample>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(super) started_at: Instant,
    pub(super) stored_at: Timestamp,
}

impl Mark {
    /// The mark after the event at `index`, which is timed if it has a `started_at`.
    #[inline]
    pub(crate) fn after(
        self,
        batch: &Batch,
        index: usize,
        outcome: Outcome,
        started_at: Option<Instant>,
    ) -> Self {
        let (span, next) = (&batch.spans()[index], batch.spans().get(index + 1));
        Self {
            resume_at: span.offset + 1,
            events: self.events + 1,
            handled: self.handled + u64::from(outcome == Outcome::Handled),
            filtered: self.filtered + u64::from(outcome == Outcome::Filtered),
            next_stored_at: next.map(|next| next.timestamp),
            sample: started_at.map(|started_at| Sample { started_at, stored_at: span.timestamp }),
        }
    }

    /// The mark at another offset, with no event in between.
    pub(crate) fn moved_to(self, resume_at: u64, next_stored_at: Option<Timestamp>) -> Self {
        Self { resume_at, next_stored_at, sample: None, ..self }
    }
}

/// An operator that holds an event has to answer [`Outcome::Handled`] before it knows. This corrects
/// the counts of the marks that it passes on.
#[derive(Default)]
pub(crate) struct Recount {
    not_handled: u64,
    filtered: u64,
}

impl Recount {
    /// Notes what really became of a held event.
    #[inline]
    pub(crate) fn settle(&mut self, outcome: Outcome) {
        self.not_handled += u64::from(outcome != Outcome::Handled);
        self.filtered += u64::from(outcome == Outcome::Filtered);
    }

    #[inline]
    pub(crate) fn apply(&self, mark: Mark) -> Mark {
        let handled = mark.handled.saturating_sub(self.not_handled);
        Mark { handled, filtered: mark.filtered + self.filtered, ..mark }
    }
}

/// The latest mark behind outputs that are not finished yet, and the samples of the earlier ones.
#[derive(Default)]
pub(crate) struct HeldMark {
    pub(super) latest: Option<Mark>,
    pub(super) samples: Vec<Sample>,
}

impl HeldMark {
    /// Events with no output go on being timed while a sink waits, so their samples need a bound.
    const MAX_SAMPLES: usize = 1024;

    #[inline]
    pub(crate) fn hold(&mut self, mark: Mark) {
        self.samples.extend(mark.sample.filter(|_| self.samples.len() < Self::MAX_SAMPLES));
        self.latest = Some(Mark { sample: None, ..mark });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.latest.is_none()
    }
}
