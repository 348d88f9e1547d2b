//! The end of a chain: it feeds the sink, counts outcomes, and retries events in place.

use std::sync::Arc;

use futures_util::TryFutureExt;
use tokio::time::Instant;

use super::attempt::{Attempt, Outputs};
use super::operator::{Flow, Flush, Operator, Outcome};
use super::task_context::TaskContext;
use crate::Event;
use crate::context::{Mark, Point};
use crate::event::Origin;
use crate::failure::Fault;
use crate::operators::Sink;

pub(crate) struct End<T, K> {
    track: Arc<TaskContext>,
    stages: Arc<dyn Attempt<T>>,
    sink: K,
    point: Point,
    /// Of the event since the last mark.
    outcome: Outcome,
}

impl<T: Send + 'static, K: Sink<T>> End<T, K> {
    pub(crate) fn new(track: Arc<TaskContext>, stages: Arc<dyn Attempt<T>>, sink: K) -> Self {
        Self { point: track.progress.point(), track, stages, sink, outcome: Outcome::Filtered }
    }

    pub(crate) async fn take(&mut self, outputs: Outputs<T>) -> Flow {
        self.outcome = outputs.outcome;
        for event in outputs.events {
            self.push(event).await?;
        }
        Ok(())
    }

    async fn retry_or_give_up(&mut self, mut origin: Origin, mut fault: Fault) -> Flow {
        let (track, stages) = (Arc::clone(&self.track), Arc::clone(&self.stages));
        loop {
            self.sink.discard(&origin);
            fault = fault.unless_halt()?;
            if self.sink.has_redone(&origin) {
                self.outcome = Outcome::Handled;
                return Ok(());
            }
            let retry_at = track.retry_at(&origin, &fault);
            if retry_at.is_some() || !track.will_go_past(&origin) {
                // Earlier events should not wait with this one.
                self.sink.deliver().await?;
            }
            let Some(retry_at) = retry_at else { break };
            track
                .wait_to_retry(retry_at, &fault.error, |position| position == origin.position())
                .await?;
            if track.gives_up_on(&origin) {
                break;
            }
            track.wait_for_turn().await;
            origin = track.again(&origin);
            let attempted = stages.attempt(&track, origin.clone()).await;
            match async { self.take(attempted?).await }.await {
                Ok(()) => return Ok(()),
                Err(next) => fault = next,
            }
        }
        self.outcome = Outcome::Counted;
        Ok(track.conclude(&origin, fault).await?)
    }
}

impl<T: Send + 'static, K: Sink<T>> Operator<T> for End<T, K> {
    #[inline]
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Flow> + Send {
        let outcome = &mut self.outcome;
        self.sink.push(event).map_ok(move |is_taken| {
            if is_taken {
                *outcome = Outcome::Handled;
            }
        })
    }

    #[inline]
    fn note(&mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    fn recover(&mut self, origin: Origin, fault: Fault) -> impl Future<Output = Flow> + Send {
        Box::pin(self.retry_or_give_up(origin, fault))
    }

    #[inline(always)]
    fn mark(&mut self, mark: &Mark) {
        let outcome = std::mem::take(&mut self.outcome);
        match outcome {
            Outcome::Handled => self.point.handled += 1,
            Outcome::Filtered => self.point.filtered += mark.events - self.point.mark.events,
            Outcome::Counted => {}
        }
        self.point.mark = *mark;
        self.sink.mark(&self.point, outcome);
    }

    async fn flush(&mut self, flush: Flush) -> Flow {
        let is_due =
            flush == Flush::All || self.due_at().is_some_and(|due_at| due_at <= Instant::now());
        let delivered = if is_due { self.sink.flush(flush).await } else { Ok(()) };
        if flush == Flush::All {
            self.track.outbox.wait_until_stored().await;
        }
        delivered
    }

    fn due_at(&self) -> Option<Instant> {
        self.sink.due_at()
    }
}
