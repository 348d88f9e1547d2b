//! How stages talk. The source pushes each event down the chain, and after it a mark. A mark never
//! overtakes an event, so when one has passed the sink, all before it is finished.
//!
//! A fault goes back up the chain to the nearest part that knows its event: the source, or a stage
//! that holds events. That part sends it down again, in the event's place, for the end to deal with.

use anabranch_core::Result;
use tokio::time::Instant;

use super::task_context::TaskContext;
use crate::Event;
use crate::context::Mark;
use crate::event::Origin;
use crate::failure::Fault;

pub(crate) type Flow<T = ()> = Result<T, Fault>;

/// The stages of a [`Pipeline`](crate::Pipeline) so far. Only this crate implements it.
///
/// Name it to share stages between pipelines:
///
/// ```
/// use anabranch::{Pipeline, Stages};
///
/// fn paid(orders: Pipeline<impl Stages<Item = u64>>) -> Pipeline<impl Stages<Item = u64>> {
///     orders.filter(|cents| **cents > 0)
/// }
/// ```
pub trait Stages: Send + Sync + 'static {
    /// The type of the values that come out.
    type Item: Send + 'static;

    /// A chain that takes events that are still to be decoded, and gives their outputs to `next`.
    #[doc(hidden)]
    fn link<'a, N: Operator<Self::Item> + 'a>(
        &'a self,
        track: &'a TaskContext,
        next: N,
    ) -> impl Operator<()> + 'a;
}

/// The rest of a partition's pipeline. A part that has halted holds no events or marks, so a flush
/// can still finish what the parts after it hold, which is all earlier.
pub trait Operator<T>: Send {
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Flow> + Send;

    /// Says what becomes of the current event, where no output will.
    fn note(&mut self, outcome: Outcome);

    /// Drops what this attempt at an event has put out, and settles the event or halts.
    fn recover(&mut self, origin: Origin, fault: Fault) -> impl Future<Output = Flow> + Send;

    fn mark(&mut self, mark: &Mark);

    fn flush(&mut self, flush: Flush) -> impl Future<Output = Flow> + Send;

    /// When held events have waited long enough.
    fn due_at(&self) -> Option<Instant>;
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Filtered,
    Handled,
    /// It has expired or is a dead letter, and has been counted as that.
    Counted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    /// No more events are at hand: hold on only to those that are meant to wait.
    Due,
    /// Finish everything.
    All,
}

pub(crate) async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}
