//! `for_each_batch`: hold outputs, and their marks, until the handler has taken them.

mod delivery;
mod rerun;
mod retry_clones;

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use anabranch_core::Error;
use tokio::time::Instant;

use self::delivery::{Delivery, HeldBatch, Origins};
pub(crate) use self::rerun::Rerun;
pub(crate) use self::retry_clones::RetryClones;
use super::sink::Sink;
use crate::Event;
use crate::context::{HeldMark, Mark, Options, Outcome, Recount};
use crate::event::Origin;
use crate::failure::TaskResult;
use crate::runtime::{End, Operator, TaskContext};
use crate::time::deadline;

pub(crate) struct BatchSink<D> {
    delivery: D,
    max_events: usize,
    max_wait: Duration,
}

impl<D> BatchSink<D> {
    pub(crate) fn new(
        options: &mut Options,
        max_events: usize,
        max_wait: Duration,
        delivery: D,
    ) -> Self {
        if max_events == 0 {
            options.misuse = Some(Error::invalid("for_each_batch needs max_events above 0"));
        }
        options.longest_hold = max_wait;
        Self { delivery, max_events, max_wait }
    }
}

impl<T: Send + 'static, D: Delivery<T>> Sink<T> for BatchSink<D> {
    fn open<'a>(&'a self, task: &'a TaskContext) -> impl Operator<T> + 'a {
        let (passed, recount) = (task.progress.mark(), Recount::default());
        BatchOperator { sink: self, task, held: None, passed, recount, rerun: None, end: End }
    }
}

struct BatchOperator<'a, T, D> {
    sink: &'a BatchSink<D>,
    task: &'a TaskContext,
    held: Option<Held<T>>,
    /// The last mark that was passed on.
    passed: Mark,
    recount: Recount,
    /// An event that was run again from the start, so that the rest of its values are not wanted.
    rerun: Option<Origin>,
    end: End,
}

struct Held<T> {
    batch: HeldBatch<T>,
    /// One event keeps its whole fetch alive, so a count alone would not bound memory.
    bytes: usize,
    due_at: Instant,
    mark: HeldMark,
}

impl<T: Send + 'static, D: Delivery<T>> BatchOperator<'_, T, D> {
    async fn deliver(&mut self) -> TaskResult {
        let Some(Held { batch, mark, .. }) = self.held.take() else { return Ok(()) };
        if !batch.events.is_empty() {
            let delivered = self.sink.delivery.deliver(self.task, batch).await?;
            (0..delivered.dropped).for_each(|_| self.recount.settle(Outcome::Dropped));
            self.rerun = delivered.rerun_last;
        }
        self.task.progress.release(mark).inspect(|&mark| self.pass_on(mark));
        Ok(())
    }

    fn pass_on(&mut self, mark: Mark) {
        self.passed = self.recount.apply(mark);
        self.task.outbox.finish_up_to(self.passed);
    }

    fn has_rerun(&self, origin: &Origin) -> bool {
        self.rerun.as_ref().is_some_and(|rerun| rerun.is_same_event(origin))
    }
}

impl<T: Send + 'static, D: Delivery<T>> Operator<T> for BatchOperator<'_, T, D> {
    type Output = Infallible;
    type Next = End;

    fn next(&mut self) -> &mut End {
        &mut self.end
    }

    async fn on_event(&mut self, event: Event<T>) -> TaskResult<Outcome> {
        if self.has_rerun(&event.origin) {
            return Ok(Outcome::Handled);
        }
        let (max_events, after) = (self.sink.max_events, self.passed);
        let held = self.held.get_or_insert_with(|| Held {
            batch: HeldBatch { events: Vec::new(), origins: Origins::default(), max_events, after },
            bytes: 0,
            due_at: deadline::after(self.sink.max_wait),
            mark: HeldMark::default(),
        });
        held.bytes += held.batch.origins.push(&event.origin) + size_of::<Event<T>>();
        held.batch.events.push(event);
        let most_bytes = self.task.partition.options.buffer_bytes.get();
        if held.batch.events.len() >= max_events || held.bytes >= most_bytes {
            self.deliver().await?;
        }
        Ok(Outcome::Handled)
    }

    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        match &mut self.held {
            Some(held) => held.mark.hold(mark),
            None => self.pass_on(mark),
        }
        ready(Ok(()))
    }

    fn discard(&mut self, origin: &Origin) -> impl Future<Output = TaskResult<bool>> + Send {
        if let Some(Held { batch, .. }) = &mut self.held {
            while batch.events.pop_if(|last| last.origin.is_same_event(origin)).is_some() {
                batch.origins.pop();
            }
        }
        ready(Ok(self.has_rerun(origin)))
    }

    fn next_timer(&mut self) -> Option<Instant> {
        self.held.as_ref().map(|held| held.due_at)
    }

    async fn on_timer(&mut self) -> TaskResult {
        let is_due = self.next_timer().is_some_and(|due_at| due_at <= Instant::now());
        if is_due { self.deliver().await } else { Ok(()) }
    }

    async fn on_snapshot(&mut self, _: bool) -> TaskResult {
        self.deliver().await
    }
}
