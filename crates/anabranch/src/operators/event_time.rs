//! The operator after a step's stages. It reads each event's time and makes the watermark.
//!
//! In the first step the events themselves move the watermark. In a later step the clock records of
//! the step before do.
//!
//! An event cannot be taken out of the state again. So with `HOLDS`, its values wait here until its
//! mark shows that no earlier stage has failed it.

use std::future::ready;
use std::time::Duration;

use anabranch_core::Timestamp;
use futures_util::future::Either;
use tokio::time::Instant;

use super::follower::Follower;
use super::idle::IdleClock;
use crate::context::{Mark, Outcome, Recount};
use crate::event::Origin;
use crate::failure::TaskResult;
use crate::runtime::{Operator, TaskContext};
use crate::time::{EventTime, MovedBy, Stamped, Watermark};
use crate::{Event, Failure};

pub(super) const STAGE: &str = "the stateful stage";

/// How often a task that outlasts its input looks at what its member wants of it.
const END_LOOK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct EventTimeOperator<'a, T, N, const HOLDS: bool> {
    task: &'a TaskContext,
    event_time: &'a EventTime<T>,
    is_later_step: bool,
    has_stage_times: bool,
    /// The current event's values.
    pending: Vec<Event<Stamped<T>>>,
    /// Its position, its latest time, and when it was stored.
    current: Option<(u64, i64, Timestamp)>,
    watermark: Watermark,
    /// Of the last mark.
    resume_at: u64,
    recount: Recount,
    idle: Option<IdleClock<'a>>,
    follower: Option<Follower<'a>>,
    end_look_at: Option<Instant>,
    next: N,
}

impl<'a, T: 'static, N: Operator<Stamped<T>>, const HOLDS: bool>
    EventTimeOperator<'a, T, N, HOLDS>
{
    pub(crate) fn new(
        task: &'a TaskContext,
        event_time: &'a EventTime<T>,
        idle_after: Option<Duration>,
        watermark: Watermark,
        next: N,
    ) -> Self {
        let (options, is_live) = (&task.partition.options, !task.source.is_set_aside());
        let follower =
            (options.time.follows_others && is_live).then(|| Follower::new(&task.source));
        follower.iter().for_each(|follower| follower.share(watermark));
        Self {
            task,
            event_time,
            is_later_step: options.is_later_step(),
            has_stage_times: options.time.is_stage,
            pending: Vec::new(),
            current: None,
            watermark,
            resume_at: task.progress.resume_at(),
            recount: Recount::default(),
            idle: idle_after
                .filter(|_| is_live)
                .map(|silence| IdleClock::new(&task.source, silence)),
            follower,
            end_look_at: (options.outlasts_input() && is_live).then(Instant::now),
            next,
        }
    }

    #[inline]
    fn stamp(&mut self, event: Event<T>) -> TaskResult<Event<Stamped<T>>> {
        if HOLDS && event.key().is_none() {
            let keyless = Failure::reject("it has no key; send it with one, or use key_by");
            return Err(keyless.of_stage(STAGE, event.offset()));
        }
        let time = self.event_time.time_of(&event)?;
        let (origin, value) = event.into_parts();
        let latest = self.current.map_or(time, |(_, latest, _)| latest.max(time));
        self.current = Some((origin.position(), latest, origin.span().timestamp));
        let clock = match self.is_later_step {
            true => self.task.head_of(&origin).map_or(time, |head| head.clock),
            // This still holds at the mark, since no timer runs between an event and its mark.
            false => latest.max(self.watermark.time),
        };
        Ok(origin.at(time).with(Stamped { value, clock }))
    }

    /// Moves the watermark by the event before the last mark. Says whether there was one.
    #[inline]
    fn take_current(&mut self) -> bool {
        let mut current = self.current.take();
        if self.has_stage_times {
            current = self.task.stage_times.take_before(self.resume_at).or(current);
        }
        let Some((position, latest, stored_at)) = current else { return false };
        // A redrive before a replay must not change the clocks that the replayed events are sent with.
        if !self.is_later_step && (HOLDS || !self.task.source.is_set_aside()) {
            self.watermark.time = self.watermark.time.max(latest);
        }
        self.note_input(position, stored_at);
        true
    }

    #[inline]
    fn note_input(&mut self, position: u64, stored_at: Timestamp) {
        self.watermark.position = position;
        self.watermark.heard_at = self.watermark.heard_at.max(stored_at);
        self.idle.iter_mut().for_each(IdleClock::note_event);
        if let Some(follower) = &mut self.follower {
            follower.note_event();
            follower.share(self.watermark);
        }
    }

    /// One by one, so that what they set off does not depend on how they were fetched.
    async fn apply_clock_records(&mut self) -> TaskResult {
        let (task, resume_at) = (self.task, self.resume_at);
        while let Some((offset, stored_at, record)) = task.clock_records.pop_before(resume_at) {
            let slowest = {
                let clocks = &mut task.step_state.lock().input_clocks;
                clocks.advance(record.sender, record.clock);
                clocks.slowest()
            };
            if let Some((time, _)) = slowest.filter(|&(time, _)| time > self.watermark.time) {
                self.watermark.time = time;
                self.note_input(offset, stored_at);
                self.next.on_watermark(self.watermark).await?;
            }
        }
        Ok(())
    }

    async fn advance_if_idle(&mut self, is_last_look: bool) -> TaskResult {
        let is_due = |idle: &&mut IdleClock<'_>| is_last_look || idle.look_at <= Instant::now();
        let Some(idle) = self.idle.as_mut().filter(is_due) else { return Ok(()) };
        let next_timer = self.next.next_event_timer();
        match idle.look(self.watermark, self.resume_at, next_timer, is_last_look).await {
            Some(advanced) => self.advance(advanced).await,
            None => Ok(()),
        }
    }

    async fn follow_others(&mut self) -> TaskResult {
        let is_due = |follower: &&mut Follower<'_>| follower.look_at <= Instant::now();
        let Some(follower) = self.follower.as_mut().filter(is_due) else { return Ok(()) };
        let Some(time) = follower.look(self.watermark, self.resume_at).await else { return Ok(()) };
        let (position, moved_by) = (self.resume_at.saturating_sub(1), MovedBy::Idleness);
        self.advance(Watermark { time, position, moved_by, ..self.watermark }).await?;
        // This hands the clock on, and notes it for the other members.
        self.next.on_snapshot(false).await
    }

    async fn advance(&mut self, advanced: Watermark) -> TaskResult {
        self.watermark = Watermark { moved_by: MovedBy::Input, ..advanced };
        self.next.on_watermark(advanced).await?;
        self.follower.iter().for_each(|follower| follower.share(advanced));
        Ok(())
    }
}

impl<T: Send + 'static, N: Operator<Stamped<T>>, const HOLDS: bool> Operator<T>
    for EventTimeOperator<'_, T, N, HOLDS>
{
    type Output = Stamped<T>;
    type Next = N;

    fn next(&mut self) -> &mut N {
        &mut self.next
    }

    #[inline]
    fn on_event(&mut self, event: Event<T>) -> impl Future<Output = TaskResult<Outcome>> + Send {
        match self.stamp(event) {
            Ok(stamped) if HOLDS => {
                self.pending.push(stamped);
                Either::Left(ready(Ok(Outcome::Handled)))
            }
            Ok(stamped) => Either::Right(self.next.on_event(stamped)),
            Err(fault) => Either::Left(ready(Err(fault))),
        }
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.resume_at = mark.resume_at;
        async move {
            if self.task.clock_records.has_any_before(self.resume_at) {
                Box::pin(self.apply_clock_records()).await?;
            }
            if self.take_current() {
                let mut outcome = Outcome::Handled;
                if HOLDS {
                    for event in self.pending.drain(..) {
                        outcome = outcome.max(self.next.on_event(event).await?);
                    }
                }
                if outcome == Outcome::Dropped {
                    self.recount.settle(outcome);
                    self.task.partition.count_late_event();
                }
                self.next.on_watermark(self.watermark).await?;
            }
            self.next.on_mark(self.recount.apply(mark)).await
        }
    }

    async fn discard(&mut self, origin: &Origin) -> TaskResult<bool> {
        self.pending.clear();
        self.current = None;
        self.task.stage_times.discard(origin.position());
        if HOLDS { Ok(false) } else { self.next.discard(origin).await }
    }

    fn next_timer(&mut self) -> Option<Instant> {
        let idle = self.idle.as_ref().map(|idle| idle.look_at);
        let follower = self.follower.as_ref().map(|follower| follower.look_at);
        [idle, follower, self.end_look_at, self.next.next_timer()].into_iter().flatten().min()
    }

    async fn on_timer(&mut self) -> TaskResult {
        self.next.on_timer().await?;
        self.advance_if_idle(false).await?;
        self.follow_others().await?;
        self.end_look_at = self.end_look_at.map(|_| Instant::now() + END_LOOK_INTERVAL);
        Ok(())
    }

    async fn on_snapshot(&mut self, is_last: bool) -> TaskResult {
        if is_last {
            self.advance_if_idle(true).await?;
        }
        self.next.on_snapshot(is_last).await
    }
}
