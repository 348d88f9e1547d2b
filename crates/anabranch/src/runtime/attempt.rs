//! Running one event through all stages on its own: for a retry, and for concurrency.

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::operator::{Flow, Flush, Operator, Outcome, Stages};
use super::task_context::TaskContext;
use crate::Event;
use crate::context::Mark;
use crate::event::Origin;
use crate::failure::Fault;

/// What one attempt has put out.
pub(crate) struct Outputs<T> {
    pub(crate) events: Vec<Event<T>>,
    pub(crate) outcome: Outcome,
}

/// Stages with their type erased.
pub(crate) trait Attempt<T>: Send + Sync {
    fn attempt<'a>(
        &'a self,
        track: &'a TaskContext,
        origin: Origin,
    ) -> BoxFuture<'a, Flow<Outputs<T>>>;
}

impl<S: Stages> Attempt<S::Item> for S {
    fn attempt<'a>(
        &'a self,
        track: &'a TaskContext,
        origin: Origin,
    ) -> BoxFuture<'a, Flow<Outputs<S::Item>>> {
        Box::pin(async move {
            let mut outputs = Outputs { events: Vec::new(), outcome: Outcome::Filtered };
            let mut chain = self.link(track, &mut outputs);
            chain.push(origin.with(())).await?;
            chain.flush(Flush::All).await?;
            drop(chain);
            Ok(outputs)
        })
    }
}

impl<T: Send> Operator<T> for &mut Outputs<T> {
    async fn push(&mut self, event: Event<T>) -> Flow {
        self.events.push(event);
        Ok(())
    }

    fn note(&mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    async fn recover(&mut self, _: Origin, fault: Fault) -> Flow {
        Err(fault)
    }

    fn mark(&mut self, _: &Mark) {}

    async fn flush(&mut self, _: Flush) -> Flow {
        Ok(())
    }

    fn due_at(&self) -> Option<Instant> {
        None
    }
}
