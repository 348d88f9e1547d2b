//! How far a partition's event time has got.

use anabranch_core::Timestamp;

/// The latest time of a partition's events so far. It never goes back, and it depends only on the
/// events, so a replay gets the same one. The exception is an idle advance.
#[derive(Clone, Copy)]
pub struct Watermark {
    /// In milliseconds since the Unix epoch.
    pub(crate) time: i64,
    /// Idle time is measured from here: from when the last event was stored, or the last idle advance.
    pub(crate) heard_at: Timestamp,
    /// The last event before it. The windows that it closes count as outputs of that event.
    pub(crate) position: u64,
    /// It was moved by the clock, which would not say the same in a replay.
    pub(crate) is_idle: bool,
}

/// A value on its way into a stateful stage.
pub(crate) struct Stamped<T> {
    pub(crate) value: T,
    /// Its event time.
    pub(crate) time: i64,
    /// The watermark with this value counted in, so no earlier than `time`.
    pub(crate) watermark: i64,
}
