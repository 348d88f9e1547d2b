//! How far a partition's event time has got.

use anabranch_core::Timestamp;

/// In the first step, the latest time of the partition's events so far. In a later step, the least
/// clock of the partitions that feed it.
///
/// It never goes back, and it depends only on what the partition holds, so a replay gets the same one.
/// The exception is an idle advance.
#[derive(Clone, Copy)]
pub struct Watermark {
    /// In milliseconds since the Unix epoch.
    pub(crate) time: i64,
    /// Idle time is measured from here: from when the last event was stored, or the last idle advance.
    pub(crate) heard_at: Timestamp,
    /// The last event or clock record before it. The windows that it closes count as outputs of that.
    pub(crate) position: u64,
    pub(crate) moved_by: MovedBy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
// As wide as the other fields. Padding would make the CPU stall on the copy that follows each event.
#[repr(u64)]
pub(crate) enum MovedBy {
    Input,
    /// For want of events, which a replay could not repeat.
    Idleness,
}

/// A value on its way into a stateful stage.
pub(crate) struct Stamped<T> {
    pub(crate) value: T,
    /// The clock of its source partition with this value counted in, which decides whether it is late.
    pub(crate) clock: i64,
}
