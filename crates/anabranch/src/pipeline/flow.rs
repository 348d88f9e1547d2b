//! How stages talk. The source pushes each event down the chain, and after it a mark. A mark never
//! overtakes an event, so when one has passed the sink, all before it is finished.

use anabranch_core::{Result, Timestamp};
use tokio::time::Instant;

use super::Feed;
use crate::Event;

/// The stages of a [`Pipeline`](crate::Pipeline) so far. Only this crate implements it.
pub trait Stages: Send + Sync + 'static {
    /// The type of the values that come out.
    type Item: Send + 'static;

    /// Runs one partition through these stages into `next`, until the feed stops or a stage fails.
    #[doc(hidden)]
    fn drive<N: Downstream<Self::Item>>(
        &self,
        feed: Feed,
        next: N,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// The rest of a partition's pipeline. A part that has returned an error holds no events or marks,
/// so a flush can still finish what the parts after it hold, which is all earlier.
pub trait Downstream<T>: Send {
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Result<()>> + Send;

    fn mark(&mut self, mark: Mark);

    fn flush(&mut self, flush: Flush) -> impl Future<Output = Result<()>> + Send;

    /// When held events have waited long enough.
    fn due_at(&self) -> Option<Instant>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    /// No more events are at hand: hold on only to those that are meant to wait.
    Due,
    /// Finish everything.
    All,
}

/// A point between two events of the source.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub(super) resume_at: u64,
    /// How many events the source has pushed.
    pub(super) events: u64,
    /// When the event after this point was stored, if that has been fetched.
    pub(super) next_stored_at: Option<Timestamp>,
    /// Present if the event before this point is being timed.
    pub(super) sample: Option<Sample>,
}

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) started_at: Instant,
    pub(super) stored_at: Timestamp,
}
