//! The operator in front of a stateful stage. It reads each event's time and makes the watermark.
//!
//! An event cannot be taken out of the state again. So its values wait here until its mark shows that
//! no earlier stage has failed it.

use std::future::ready;
use std::time::Duration;

use tokio::time::Instant;

use super::idle::IdleClock;
use crate::context::{Mark, Outcome, Recount};
use crate::event::Origin;
use crate::failure::TaskResult;
use crate::runtime::{Operator, TaskContext};
use crate::time::{EventTime, Stamped, Watermark};
use crate::{Event, Failure};

pub(super) const STAGE: &str = "the stateful stage";

pub(crate) struct EventTimeOperator<'a, T, N> {
    task: &'a TaskContext,
    event_time: &'a EventTime<T>,
    /// The current event's values.
    pending: Vec<Event<Stamped<T>>>,
    watermark: Watermark,
    /// Of the last mark.
    resume_at: u64,
    recount: Recount,
    idle: Option<IdleClock<'a>>,
    next: N,
}

impl<'a, T: 'static, N: Operator<Stamped<T>>> EventTimeOperator<'a, T, N> {
    pub(crate) fn new(
        task: &'a TaskContext,
        event_time: &'a EventTime<T>,
        idle_after: Option<Duration>,
        watermark: Watermark,
        next: N,
    ) -> Self {
        let idle_after = idle_after.filter(|_| !task.source.is_redrive());
        Self {
            task,
            event_time,
            pending: Vec::new(),
            watermark,
            resume_at: task.progress.resume_at(),
            recount: Recount::default(),
            idle: idle_after.map(|silence| IdleClock::new(&task.source, silence)),
            next,
        }
    }

    #[inline]
    fn hold(&mut self, event: Event<T>) -> TaskResult<Outcome> {
        if event.key().is_none() {
            let keyless = Failure::reject("it has no key; send it with one, or use key_by");
            return Err(keyless.of_stage(STAGE, event.offset()));
        }
        let time = self.event_time.time_of(&event)?;
        // The stamp still holds at the mark, since no timer runs between an event and its mark.
        let watermark = self.pending.last().map_or(self.watermark.time, |last| last.watermark);
        let (origin, value) = event.into_parts();
        self.pending.push(origin.with(Stamped { value, time, watermark: watermark.max(time) }));
        Ok(Outcome::Handled)
    }

    async fn advance_if_idle(&mut self, is_last_look: bool) -> TaskResult {
        let is_due = |idle: &&mut IdleClock<'_>| is_last_look || idle.look_at <= Instant::now();
        let Some(idle) = self.idle.as_mut().filter(is_due) else { return Ok(()) };
        let next_timer = self.next.next_event_timer();
        let Some(advanced) =
            idle.look(self.watermark, self.resume_at, next_timer, is_last_look).await
        else {
            return Ok(());
        };
        self.watermark = Watermark { is_idle: false, ..advanced };
        self.next.on_watermark(advanced).await
    }
}

impl<T: Send + 'static, N: Operator<Stamped<T>>> Operator<T> for EventTimeOperator<'_, T, N> {
    type Output = Stamped<T>;
    type Next = N;

    fn next(&mut self) -> &mut N {
        &mut self.next
    }

    #[inline]
    fn on_event(&mut self, event: Event<T>) -> impl Future<Output = TaskResult<Outcome>> + Send {
        ready(self.hold(event))
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        // This part runs before the future is made, which saves copies for each event.
        self.resume_at = mark.resume_at;
        if let Some(last) = self.pending.last() {
            self.watermark.time = self.watermark.time.max(last.watermark);
            self.watermark.position = last.origin.position();
            self.watermark.heard_at = self.watermark.heard_at.max(last.origin.span().timestamp);
            self.idle.iter_mut().for_each(IdleClock::note_event);
        }
        async move {
            if !self.pending.is_empty() {
                let mut outcome = Outcome::Handled;
                for event in self.pending.drain(..) {
                    outcome = outcome.max(self.next.on_event(event).await?);
                }
                if outcome == Outcome::Dropped {
                    self.recount.settle(outcome);
                    self.task.partition.counters.late.increment(1);
                }
                self.next.on_watermark(self.watermark).await?;
            }
            self.next.on_mark(self.recount.apply(mark)).await
        }
    }

    /// No later operator has seen the event.
    fn discard(&mut self, _: &Origin) -> impl Future<Output = TaskResult<bool>> + Send {
        self.pending.clear();
        ready(Ok(false))
    }

    fn next_timer(&mut self) -> Option<Instant> {
        self.idle.iter().map(|idle| idle.look_at).chain(self.next.next_timer()).min()
    }

    async fn on_timer(&mut self) -> TaskResult {
        self.next.on_timer().await?;
        self.advance_if_idle(false).await
    }

    async fn on_snapshot(&mut self, is_last: bool) -> TaskResult {
        if is_last {
            self.advance_if_idle(true).await?;
        }
        self.next.on_snapshot(is_last).await
    }
}
