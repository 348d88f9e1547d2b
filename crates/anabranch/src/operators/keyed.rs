//! A partition's stateful stage at work.
//!
//! An event's values wait for its mark, since an earlier stage can fail it until then. The mark
//! applies them. What that gives is the *backlog*, which goes out at the next pause, when it has
//! grown, or before the next event if windows are to close.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Batch, ErrorKind, Timestamp};
use futures_util::future::Either;
use tokio::time::Instant;

use super::keyed_function::Moment;
use super::publish::PublishSink;
use super::sink::Sink;
use crate::context::{HeldPoint, Point, PoisonEvent, Rollback};
use crate::event::{Origin, describe_key};
use crate::failure::{Fault, guard};
use crate::pipeline::Plan;
use crate::runtime::{Flow, Flush, Outcome, TaskContext};
use crate::state::{CheckpointPosition, StateStore};
use crate::time::{Idleness, deadline, resize};
use crate::{Event, Failure};

/// How many windows close before other tasks get the thread.
const CLOSINGS_PER_TURN: usize = 1024;

/// A stop has to wait for the backlog, so it is kept to what the sink takes in this time.
const BACKLOG_TIME: Duration = Duration::from_millis(5);
const MOST_BACKLOG: usize = 256;

const STAGE: &str = "the stateful stage";

pub(crate) struct StateSink<T, A, U, K> {
    plan: Arc<Plan<T, A, U>>,
    track: Arc<TaskContext>,
    store: StateStore<A>,
    next: K,
    late_sink: Option<PublishSink<T>>,
    /// The current event's values, with their times.
    pending: Vec<(i64, Event<T>)>,
    /// The partition's event time, and when it last had an event; see [`CheckpointPosition`].
    time: i64,
    heard_at: Timestamp,
    backlog: Option<Backlog>,
    backlog_limit: usize,
    outputs: VecDeque<Event<U>>,
    late_events: VecDeque<Event<T>>,
    /// The last point that was passed on.
    passed: Point,
    /// How many events were counted as handled when they arrived, and were late.
    late_count: u64,
    idleness: Option<Idleness>,
    began_at: Instant,
    checkpoint_at: Instant,
    condemned: Option<PoisonEvent>,
    /// From then on, the state must not be stored.
    halt: Option<Fault>,
}

struct Backlog {
    /// The event that closed windows are outputs of.
    position: u64,
    /// The latest point since.
    point: HeldPoint,
    is_urgent: bool,
}

impl<T: Send + 'static, A: Send + 'static, U: Send + 'static, K: Sink<U>> StateSink<T, A, U, K> {
    pub(crate) fn new(
        plan: Arc<Plan<T, A, U>>,
        track: Arc<TaskContext>,
        store: StateStore<A>,
        condemned: Option<PoisonEvent>,
        next: K,
        late_sink: Option<PublishSink<T>>,
    ) -> Self {
        let CheckpointPosition { time, heard_at, resume_at, sequence, .. } = store.stored;
        track.number_from(sequence);
        Self {
            pending: Vec::new(),
            time,
            heard_at,
            // The checkpoint may be that of an idle advance, whose windows are still to close.
            backlog: Some(Backlog::before(resume_at)),
            backlog_limit: 1,
            outputs: VecDeque::new(),
            late_events: VecDeque::new(),
            passed: track.progress.point(),
            late_count: 0,
            idleness: plan
                .rules
                .idle_after
                .filter(|_| !track.is_redrive())
                .map(|silence| Idleness::new(silence, resume_at)),
            began_at: Instant::now(),
            checkpoint_at: deadline::after(track.options.commit_interval),
            halt: None,
            plan,
            track,
            store,
            condemned,
            next,
            late_sink,
        }
    }

    #[inline]
    fn add_pending(&mut self, event: Event<T>) -> Flow<bool> {
        if event.key().is_none() {
            let keyless = Failure::reject("it has no key; send it with one, or use key_by");
            return Err(keyless.of_stage(STAGE, event.offset()));
        }
        self.pending.push((self.plan.rules.clock.time_of(&event)?, event));
        Ok(true)
    }

    async fn make_way_and_add(&mut self, event: Event<T>) -> Flow<bool> {
        self.work_off().await?;
        // With concurrency, there may be no pause for as long as the sink is the slower.
        if self.checkpoint_at <= Instant::now() {
            self.checkpoint().await?;
        }
        let position = event.origin.position();
        let Some(PoisonEvent { fault, .. }) =
            self.condemned.take_if(|one| one.position == position)
        else {
            return self.add_pending(event);
        };
        // Otherwise each of a run of panics would go further back than the last.
        self.deliver().await.and(Err(fault))
    }

    #[inline]
    fn ended_by(&self) -> i64 {
        self.plan.rules.ended_by(self.time)
    }

    #[inline]
    fn apply_pending(&mut self) {
        let origin = &self.pending[0].1.origin;
        let (position, offset) = (origin.position(), origin.offset());
        self.heard_at = self.heard_at.max(origin.span().timestamp);
        let Self { plan, store, pending, time, outputs, late_events, .. } = self;
        let late_before = late_events.len();
        let applying = guard(|| {
            for (event_time, event) in pending.drain(..) {
                *time = event_time.max(*time);
                let moment =
                    Moment { time: event_time, now: *time, ended_by: plan.rules.ended_by(*time) };
                let key = store.table.find_or_add(event.key().unwrap_or_default());
                let emit = &mut |output| outputs.push_back(output);
                if let Some(late) =
                    store.table.change(key, |cells| plan.logic.apply(cells, event, moment, emit))
                {
                    late_events.push_back(late);
                }
            }
            Ok(())
        });
        if let Err(panic) = applying {
            return self.condemn(position, panic.of_stage(STAGE, offset));
        }
        self.track.note_success();
        self.idleness.iter_mut().for_each(Idleness::note_event);
        if self.late_events.len() > late_before {
            self.late_count += 1;
            self.track.count_late();
            if self.late_sink.is_none() {
                self.late_events.clear();
                self.track.warn_of_dropping_late(offset);
            }
        }
        let is_closing = self.store.table.next_end().is_some_and(|end| end <= self.ended_by());
        let waiting = self.outputs.len() + self.late_events.len();
        if is_closing || waiting > 0 {
            let is_urgent = is_closing || waiting >= self.backlog_limit;
            self.backlog = Some(Backlog { position, point: HeldPoint::default(), is_urgent });
        }
    }

    #[cold]
    fn condemn(&mut self, position: u64, fault: Fault) {
        self.halt = Some(fault.error.clone().into());
        *self.track.controls.setback.lock() =
            Some(Rollback::Panicked(PoisonEvent { position, fault }));
    }

    #[inline]
    fn pass_on(&mut self, point: &Point) {
        self.next.mark(point, Outcome::Handled);
        self.passed = *point;
        self.passed.mark.sample = None;
    }

    async fn work_off(&mut self) -> Flow {
        self.halt.clone().map_or(Ok(()), Err)?;
        let Some(Backlog { position, point, .. }) = self.backlog.take() else { return Ok(()) };
        let (began_at, count) = (Instant::now(), self.outputs.len() + self.late_events.len());
        let sending = self.send_backlog(position).await;
        self.halt_unless(sending)?;
        let took = began_at.elapsed();
        // A short backlog says nothing about a longer one, unless it was slow.
        if count >= self.backlog_limit || (count > 0 && took > BACKLOG_TIME) {
            self.backlog_limit = resize(count, took, BACKLOG_TIME).clamp(1, MOST_BACKLOG);
        }
        point.release(&self.track.progress).inspect(|point| self.pass_on(point));
        Ok(())
    }

    async fn send_backlog(&mut self, position: u64) -> Flow {
        if let Some(idleness) = &mut self.idleness
            && let Some(end) = idleness.unconfirmed_end(&self.track, position).await
        {
            if !self.store.confirm_claim().await? {
                self.checkpoint_at = self.began_at;
            }
            idleness.confirmed_end = end;
        }
        while let Some((sink, late)) = self.late_sink.as_mut().zip(self.late_events.pop_front()) {
            sink.push(late).await?;
            sink.send();
        }
        self.send_outputs().await?;
        let ending = self.store.table.ending_by(self.ended_by());
        for (turn, ending) in ending.chunks(CLOSINGS_PER_TURN).enumerate() {
            if turn > 0 {
                tokio::task::yield_now().await;
            }
            let keys = ending.iter().map(|&(_, key)| self.store.table.key(key));
            let keys = Batch::of_keys(self.track.partition, position, self.heard_at, keys);
            for (index, &(_, key)) in ending.iter().enumerate() {
                let cell = self.store.table.change(key, |cells| cells.remove(0));
                let emit = &mut |output| self.outputs.push_back(output);
                let closing = guard(|| {
                    self.plan.logic.close(Origin::new(&keys, index).with(cell), emit);
                    Ok(())
                });
                closing.map_err(|panic| {
                    let window = describe_key(keys.key(index).unwrap_or_default());
                    let window = format_args!("a window of {window}");
                    panic.into_fault(ErrorKind::Handler, "a stage", window, position)
                })?;
                self.send_outputs().await?;
            }
        }
        Ok(())
    }

    /// Each is sent by itself, since one event may close any number of windows.
    async fn send_outputs(&mut self) -> Flow {
        while let Some(output) = self.outputs.pop_front() {
            self.next.push(output).await?;
            self.next.mark(&self.passed, Outcome::Handled);
        }
        Ok(())
    }

    /// As of the last point that was passed on.
    #[inline]
    fn standing(&self) -> CheckpointPosition {
        let position = self.passed.mark.resume_at;
        let (resume_at, redriven) = match self.track.is_redrive() {
            true => (self.store.stored.resume_at, position),
            false => (position, 0),
        };
        let sequence = self.track.lowest_sequence();
        CheckpointPosition {
            resume_at,
            redriven,
            sequence,
            time: self.time,
            heard_at: self.heard_at,
        }
    }

    #[inline]
    fn needs_checkpoint(&self) -> bool {
        self.store.table.has_changes() || self.standing() != self.store.stored
    }

    /// A checkpoint must not get ahead of its outputs, since they would never be made again.
    async fn checkpoint(&mut self) -> Flow {
        let (track, began_at) = (Arc::clone(&self.track), Instant::now());
        let storing = async {
            self.next.deliver().await?;
            if self.needs_checkpoint() {
                track.outbox.wait_until_stored().await;
                track.context().keep_writing(|| track.outbox.sync()).await?;
                self.store.checkpoint(self.standing(), began_at).await?;
                track.progress.note_checkpoint(self.passed.mark.resume_at);
            }
            Ok(())
        };
        let outcome = storing.await;
        self.checkpoint_at = deadline::after(track.options.commit_interval);
        self.halt_unless(outcome)
    }

    /// The clock would not say the same in a replay, so its word is stored before it has any effect.
    async fn advance_if_idle(&mut self, flush: Flush) -> Flow {
        let (standing, is_last_look) = (self.standing(), flush == Flush::All);
        let next_end = self.store.table.next_end().zip(self.plan.rules.linger);
        let next_closing = next_end.map(|(end, linger)| end.saturating_add(linger));
        let is_due = |idleness: &&mut Idleness| is_last_look || idleness.look_at <= Instant::now();
        if let Some(idleness) = self.idleness.as_mut().filter(is_due)
            && let Some(advanced) =
                idleness.look(&self.track, standing, next_closing, is_last_look).await
        {
            (self.time, self.heard_at) = (advanced.time, advanced.heard_at);
            self.checkpoint().await?;
            self.backlog = Some(Backlog::before(standing.resume_at));
            self.work_off().await?;
        }
        Ok(())
    }

    fn halt_unless(&mut self, outcome: Flow) -> Flow {
        outcome.map_err(|fault| {
            let error = match fault.unless_halt() {
                Ok(fault) => fault.error.context("an output of state cannot be set aside"),
                Err(halt) => halt.error,
            };
            self.halt.insert(error.into()).clone()
        })
    }
}

impl Backlog {
    fn before(resume_at: u64) -> Self {
        Self { position: resume_at.saturating_sub(1), point: HeldPoint::default(), is_urgent: true }
    }
}

impl<T: Send + 'static, A: Send + 'static, U: Send + 'static, K: Sink<U>> Sink<T>
    for StateSink<T, A, U, K>
{
    #[inline]
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Flow<bool>> + Send {
        let is_urgent = self.backlog.as_ref().is_some_and(|backlog| backlog.is_urgent);
        let is_condemned = |one: &PoisonEvent| one.position == event.origin.position();
        if is_urgent || self.halt.is_some() || self.condemned.as_ref().is_some_and(is_condemned) {
            Either::Left(Box::pin(self.make_way_and_add(event)))
        } else {
            Either::Right(ready(self.add_pending(event)))
        }
    }

    fn discard(&mut self, _: &Origin) {
        self.pending.clear();
    }

    #[inline]
    fn mark(&mut self, point: &Point, _: Outcome) {
        if !self.pending.is_empty() && self.halt.is_none() {
            self.apply_pending();
        }
        let point = Point { handled: point.handled.saturating_sub(self.late_count), ..*point };
        match &mut self.backlog {
            _ if self.halt.is_some() => {}
            Some(backlog) => backlog.point.hold(&point),
            None => self.pass_on(&point),
        }
    }

    async fn deliver(&mut self) -> Flow {
        self.work_off().await?;
        self.checkpoint().await
    }

    async fn flush(&mut self, flush: Flush) -> Flow {
        self.work_off().await?;
        self.advance_if_idle(flush).await?;
        let now = Instant::now();
        if flush == Flush::All || self.checkpoint_at <= now {
            self.checkpoint().await?;
        } else if self.next.due_at().is_some_and(|due_at| due_at <= now) {
            let delivering = self.next.deliver().await;
            self.halt_unless(delivering)?;
        }
        Ok(())
    }

    fn due_at(&self) -> Option<Instant> {
        if self.backlog.is_some() || self.halt.is_some() {
            return Some(self.began_at);
        }
        let checkpoint_at = self.needs_checkpoint().then_some(self.checkpoint_at);
        let look_at = self.idleness.as_ref().map(|idleness| idleness.look_at);
        [checkpoint_at, look_at, self.next.due_at()].into_iter().flatten().min()
    }
}
