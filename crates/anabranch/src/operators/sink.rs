//! What takes a pipeline's outputs, in the order of the source.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::time::Instant;

use crate::Event;
use crate::context::Point;
use crate::event::Origin;
use crate::runtime::{Flow, Flush, Outcome, TaskContext};

pub(crate) trait Sink<T>: Send + 'static {
    /// `false` if it has no use for this output.
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Flow<bool>> + Send;

    /// Drops what it still has of the current event.
    fn discard(&mut self, _origin: &Origin) {}

    /// Whether it has run the current event again from the start, and settled it.
    fn has_redone(&self, _origin: &Origin) -> bool {
        false
    }

    /// It passes the point on to the track once it is done with all before it.
    fn mark(&mut self, point: &Point, outcome: Outcome);

    /// Finishes the outputs that it holds.
    fn deliver(&mut self) -> impl Future<Output = Flow> + Send {
        std::future::ready(Ok(()))
    }

    /// Called when it is due, and at the end.
    fn flush(&mut self, _flush: Flush) -> impl Future<Output = Flow> + Send {
        self.deliver()
    }

    /// When held outputs have waited long enough.
    fn due_at(&self) -> Option<Instant> {
        None
    }
}

/// After `for_each`.
pub(crate) struct NoSink(pub(crate) Arc<TaskContext>);

impl Sink<Infallible> for NoSink {
    async fn push(&mut self, event: Event<Infallible>) -> Flow<bool> {
        match event.into_inner() {}
    }

    #[inline]
    fn mark(&mut self, point: &Point, outcome: Outcome) {
        if outcome == Outcome::Handled {
            self.0.note_success();
        }
        self.0.finish_up_to(point);
    }
}
