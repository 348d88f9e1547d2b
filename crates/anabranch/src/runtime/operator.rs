//! The contract that every stage, stateful stage and sink keeps.

use std::convert::Infallible;
use std::future::ready;

use anabranch_core::Batch;
use tokio::time::Instant;

use crate::context::{Mark, Outcome};
use crate::event::{Event, Origin};
use crate::event_ref::EventRef;
use crate::failure::TaskResult;
use crate::time::Watermark;

/// One link in a task's chain. It owns the next link, and every hook but the two that take
/// an event passes the call on unless the operator overrides it.
///
/// For each event the task calls `on_event`, any number of times if an earlier stage made several
/// values of it, and then `on_mark`. If the attempt fails in between, it calls `discard`.
///
/// Only `on_event` may return [`Fault::event`](crate::failure::Fault::event), and only for the event
/// that it was given. An operator that holds events and fails one later calls
/// [`recover`](super::recover) itself. Any other fault ends the task, and no hook is called after it.
pub trait Operator<T: 'static>: Send {
    type Output: 'static;
    type Next: Operator<Self::Output>;

    fn next(&mut self) -> &mut Self::Next;

    /// The events of `batch` come next, so what they need may be loaded into the CPU's cache. It is only a
    /// hint, which not every task gives.
    fn prefetch(&mut self, batch: &Batch) {
        self.next().prefetch(batch);
    }

    /// Takes one value of the current event.
    fn on_event(&mut self, event: Event<T>) -> impl Future<Output = TaskResult<Outcome>> + Send;

    /// The first operator may be offered an event this way, which spares the count on its batch. It is
    /// never passed on. `None` asks for the event in `on_event` instead.
    #[inline(always)]
    fn on_borrowed(&mut self, _event: EventRef<'_>) -> Option<TaskResult<Outcome>> {
        None
    }

    /// The current event has succeeded, or has been dealt with. An operator that holds events has to
    /// hold the marks behind them too, since a mark that passes the sink can be committed.
    #[inline(always)]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.next().on_mark(mark)
    }

    /// The attempt at the current event has failed, so its values are to be dropped. `true` means
    /// that the operator has run the event again by itself, and nothing is left to do.
    fn discard(&mut self, origin: &Origin) -> impl Future<Output = TaskResult<bool>> + Send {
        self.next().discard(origin)
    }

    /// Event time is at `watermark`, and no later value is earlier unless it is late. It follows each
    /// event that has a time, even if the watermark has not moved, and whatever else moves it.
    #[inline(always)]
    fn on_watermark(&mut self, watermark: Watermark) -> impl Future<Output = TaskResult> + Send {
        self.next().on_watermark(watermark)
    }

    /// The earliest watermark at which anything happens.
    fn next_event_timer(&mut self) -> Option<i64> {
        self.next().next_event_timer()
    }

    /// When the operator next wants `on_timer`.
    fn next_timer(&mut self) -> Option<Instant> {
        self.next().next_timer()
    }

    /// Does whatever is due. It is also called before the first event and may be at other times, but
    /// never between a value and the mark or `discard` that follows it.
    fn on_timer(&mut self) -> impl Future<Output = TaskResult> + Send {
        self.next().on_timer()
    }

    /// Finishes all that is held and checkpoints any state, so that the last mark can be committed.
    /// It comes at a checkpoint, before a failed event waits, and with `is_last` when the task ends.
    fn on_snapshot(&mut self, is_last: bool) -> impl Future<Output = TaskResult> + Send {
        self.next().on_snapshot(is_last)
    }
}

/// What comes after a sink. It gets no events, and ends every call that is passed on.
pub(crate) struct End;

impl Operator<Infallible> for End {
    type Output = Infallible;
    type Next = Self;

    fn next(&mut self) -> &mut Self {
        self
    }

    fn prefetch(&mut self, _: &Batch) {}

    async fn on_event(&mut self, event: Event<Infallible>) -> TaskResult<Outcome> {
        match event.into_inner() {}
    }

    fn on_mark(&mut self, _: Mark) -> impl Future<Output = TaskResult> + Send {
        ready(Ok(()))
    }

    fn discard(&mut self, _: &Origin) -> impl Future<Output = TaskResult<bool>> + Send {
        ready(Ok(false))
    }

    #[inline(always)]
    fn on_watermark(&mut self, _: Watermark) -> impl Future<Output = TaskResult> + Send {
        ready(Ok(()))
    }

    fn next_event_timer(&mut self) -> Option<i64> {
        None
    }

    fn next_timer(&mut self) -> Option<Instant> {
        None
    }

    fn on_timer(&mut self) -> impl Future<Output = TaskResult> + Send {
        ready(Ok(()))
    }

    fn on_snapshot(&mut self, _: bool) -> impl Future<Output = TaskResult> + Send {
        ready(Ok(()))
    }
}
