//! The end of a pipeline, where marks become progress.

use std::sync::Arc;

use anabranch_core::Result;
use futures_util::TryFutureExt;
use tokio::time::Instant;

use super::flow::{Downstream, Flush, Mark};
use super::progress::Progress;
use crate::failure::{guard_async, unless_failed};
use crate::{Event, Failure};

/// Tells the source's events that reached the sink from those that were filtered out.
pub(super) struct Tally {
    pub(super) progress: Arc<Progress>,
    handled: u64,
    /// Whether anything has reached the sink since the last mark.
    is_reached: bool,
}

impl Tally {
    pub(super) fn new(progress: &Arc<Progress>) -> Self {
        Self {
            handled: progress.counts().handled,
            progress: Arc::clone(progress),
            is_reached: false,
        }
    }

    #[inline]
    pub(super) fn count_output(&mut self) {
        self.is_reached = true;
    }

    /// How many events before a mark that arrives now have reached the sink.
    #[inline]
    pub(super) fn count_mark(&mut self) -> u64 {
        self.handled += u64::from(std::mem::take(&mut self.is_reached));
        self.handled
    }

    #[inline]
    pub(super) fn finish_up_to(&mut self, mark: &Mark) {
        let handled = self.count_mark();
        self.progress.finish_up_to(mark, handled);
        if let Some(sample) = mark.sample {
            self.progress.record(sample);
        }
    }
}

/// `for_each`.
pub(super) struct EachSink<F> {
    handler: Arc<F>,
    tally: Tally,
}

impl<F> EachSink<F> {
    pub(super) fn new(handler: Arc<F>, tally: Tally) -> Self {
        Self { handler, tally }
    }
}

impl<T: Send, F, R> Downstream<T> for EachSink<F>
where
    F: Fn(Event<T>) -> R + Send + Sync,
    R: Future<Output = Result<(), Failure>> + Send,
{
    #[inline]
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Result<()>> + Send {
        let (offset, handler) = (event.offset(), &*self.handler);
        self.tally.count_output();
        unless_failed(self.tally.progress.check_not_cut_off().map(|()| {
            let handling = guard_async(move || handler(event));
            handling.map_err(move |failure| failure.of_stage("for_each", offset))
        }))
    }

    #[inline]
    fn mark(&mut self, mark: Mark) {
        self.tally.finish_up_to(&mark);
    }

    async fn flush(&mut self, _: Flush) -> Result<()> {
        Ok(())
    }

    fn due_at(&self) -> Option<Instant> {
        None
    }
}
