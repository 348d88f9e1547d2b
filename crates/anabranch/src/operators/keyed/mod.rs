//! The operator of a stateful stage: `stateful`, `process`, a join, or a window with its fold.
//!
//! `on_event` changes the state and gathers outputs. The watermark that follows each event sends
//! them: late events, then outputs, then those of held events and timers, then the windows that it
//! closes. Exactly-once sequences count along in this order, so it must stay the same from release to
//! release.

mod decisions;
mod late;
mod release;

use std::collections::VecDeque;
use std::future::ready;

use anabranch_core::{Batch, Error};
use tokio::time::Instant;

use super::checkpointer::Checkpointer;
use super::event_time::STAGE;
use super::keyed_function::{Emitter, KeyedFunction, Times};
use super::publish::{PublishOperator, PublishSink};
use crate::Event;
use crate::context::{Mark, Outcome};
use crate::event::{Origin, describe_key};
use crate::failure::{Fault, TaskResult, describe_event, guard};
use crate::observe::{Throttle, trace};
use crate::runtime::{Operator, TaskContext, conclude_outputs};
use crate::state::{Cells, Kind, Schema, StateStore};
use crate::time::{MovedBy, Stamped, Watermark, describe_window};

/// How many windows, held events or timers are dealt with before other tokio tasks get the thread.
const ITEMS_PER_TURN: usize = 1024;

/// A stateful stage as its pipeline holds it, for all partitions.
pub(crate) struct KeyedStage<T, A, U> {
    pub(crate) function: Box<dyn KeyedFunction<T, A, U>>,
    pub(crate) schema: Schema,
    /// How many milliseconds a cell outlives its end: the grace, or the age at which state expires.
    /// `None` if cells stay for good.
    pub(crate) keep_for: Option<i64>,
    pub(crate) late_sink: Option<PublishSink<T>>,
}

pub(crate) struct KeyedOperator<'a, T, A, U, N> {
    stage: &'a KeyedStage<T, A, U>,
    task: &'a TaskContext,
    store: StateStore<A, T>,
    checkpointer: Checkpointer<'a>,
    /// Whether it holds events or has timers.
    has_queues: bool,
    watermark: Watermark,
    /// The last mark that was passed on.
    passed: Mark,
    outputs: VecDeque<Event<U>>,
    /// What is to be set aside, with its id: held events and timers that made an earlier task roll back,
    /// and results of a join on which a stage has failed.
    poisoned: VecDeque<(Origin, u64, Error)>,
    late_events: VecDeque<Event<T>>,
    late_sink: Option<PublishOperator<'a, T>>,
    late_count: u64,
    late_warnings: Throttle,
    /// The partition's end as first seen after the claim. Earlier owners got no further.
    replay_end: Option<u64>,
    /// Timers by the clock are not looked at before this.
    fire_at: Instant,
    /// Where the input stood when `close_at_end` last acted.
    closed_at: Option<u64>,
    next: N,
}

impl<'a, T, A, U, N> KeyedOperator<'a, T, A, U, N>
where
    T: Send + 'static,
    A: Send + 'static,
    U: Send + 'static,
    N: Operator<U>,
{
    pub(crate) fn new(
        stage: &'a KeyedStage<T, A, U>,
        task: &'a TaskContext,
        store: StateStore<A, T>,
        next: N,
    ) -> Self {
        Self {
            checkpointer: Checkpointer::new(task, store.stored, stage.schema.kind == Kind::Process),
            has_queues: stage.schema.kind.has_timers() || stage.schema.order_grace.is_some(),
            watermark: store.stored.watermark(),
            passed: task.progress.mark(),
            outputs: VecDeque::new(),
            poisoned: VecDeque::new(),
            late_events: VecDeque::new(),
            late_sink: stage.late_sink.as_ref().map(|sink| sink.operator(task)),
            late_count: 0,
            late_warnings: Throttle::default(),
            replay_end: None,
            fire_at: Instant::now(),
            closed_at: None,
            stage,
            task,
            store,
            next,
        }
    }

    /// How far event time has got for the state.
    #[inline]
    fn state_time(&self) -> i64 {
        self.stage.schema.state_time(self.watermark.time)
    }

    /// Cells that end by this time are gone at `time`.
    #[inline]
    fn ended_by(&self, time: i64) -> i64 {
        self.store.stored.ended_by(time, self.stage.keep_for)
    }

    #[inline]
    fn has_ended_cells(&self) -> bool {
        self.store.table.next_end().is_some_and(|end| end <= self.ended_by(self.state_time()))
    }

    /// Applies an event as of `clock`. A panic is blamed on `id`.
    #[inline]
    fn apply(&mut self, event: Event<T>, clock: i64, id: u64) -> TaskResult<(Outcome, u32, Times)> {
        let _span = trace::enter_handle(&self.task.partition, &event.origin);
        let mut times = Times::new(event.origin.time, clock, self.ended_by(clock));
        let (key, offset) =
            (self.store.table.find_or_add(event.key().unwrap_or_default()), event.offset());
        let function = &self.stage.function;
        let late = self
            .change(key, id, offset, |cells, out| function.apply(cells, event, &mut times, out))?;
        self.note_success();
        Ok((late.map_or(Ok(Outcome::Handled), |late| self.take_late(late, id))?, key, times))
    }

    /// Resets the count of dead letters in a row. A join accepts every event, so there the sink resets it, when a
    /// result is delivered.
    #[inline]
    fn note_success(&self) {
        if !self.stage.schema.kind.is_join() {
            self.task.progress.note_success();
        }
    }

    /// Runs users' code on a key's cells, and gathers its outputs.
    #[inline]
    fn change<R>(
        &mut self,
        key: u32,
        id: u64,
        offset: u64,
        change: impl FnOnce(&mut Cells<A>, &mut Emitter<'_, U>) -> TaskResult<R>,
    ) -> TaskResult<R> {
        let mut emit = |output| gather(&mut self.outputs, output);
        let out = &mut Emitter::new(self.task, &mut emit);
        let changing = guard(|| Ok(self.store.table.change(key, |cells| change(cells, out))));
        for (number, (origin, error)) in (1..).zip(out.failed.drain(..)) {
            let what = format!("a result of {}", describe_key(origin.key().unwrap_or_default()));
            let error = error.reworded(&describe_event(origin.offset()), &what);
            self.poisoned.push_back((origin, id.wrapping_add(number), error));
        }
        match changing.unwrap_or_else(|panic| Err(panic.of_stage(STAGE, offset))) {
            Ok(changed) => Ok(changed),
            Err(fault) => Err(Fault::poison(id, fault.into_event_error()?)),
        }
    }

    /// Each output is followed by a mark, so that the sink need not hold all that one event gives.
    /// `window` is the start and the end of the window that they are of.
    #[inline]
    async fn send_outputs(&mut self, window: Option<(i64, i64)>) -> TaskResult {
        if self.checkpointer.needs_confirming(self.watermark.position) {
            Box::pin(self.checkpointer.confirm_claim(&mut self.store, self.watermark.position))
                .await?;
        }
        while let Some(output) = self.outputs.pop_front() {
            let origin = output.origin.clone();
            if let Err(fault) = self.next.on_event(output).await {
                self.next.discard(&origin).await?;
                let what = window.map_or_else(|| "an output".into(), describe_window);
                Box::pin(give_up(self.task, origin, &what, fault)).await?;
            }
            self.next.on_mark(self.passed).await?;
        }
        Ok(())
    }

    async fn close_ended_cells(&mut self) -> TaskResult {
        let Watermark { heard_at, position, .. } = self.watermark;
        self.checkpointer.confirm_claim(&mut self.store, position).await?;
        let ending = self.store.table.ending_by(self.ended_by(self.state_time()));
        for (turn, ending) in ending.chunks(ITEMS_PER_TURN).enumerate() {
            if turn > 0 {
                self.checkpointer.give_way(&mut self.store).await?;
            }
            let keys = ending.iter().map(|&(_, key)| self.store.table.key(key));
            let keys = Batch::of_keys(self.task.partition.index, position, heard_at, keys);
            for (index, &(_, key)) in ending.iter().enumerate() {
                let cell = self.store.table.change(key, |cells| cells.remove(0));
                let (window, cell) = ((cell.start, cell.end), Origin::new(&keys, index).with(cell));
                let mut emit = |output| gather(&mut self.outputs, output);
                let out = &mut Emitter::new(self.task, &mut emit);
                let closing = guard(|| Ok(self.stage.function.close(cell, out)));
                let closed = closing.unwrap_or_else(|panic| Err(panic.of_stage(STAGE, position)));
                if let Err(fault) = closed {
                    self.outputs.clear();
                    let origin = Origin::new(&keys, index);
                    give_up(self.task, origin, &describe_window(window), fault).await?;
                }
                self.send_outputs(Some(window)).await?;
            }
        }
        Ok(())
    }

    /// Sends all that is due at the watermark, and then hands on a time that no later output is before.
    #[inline]
    async fn send_all_due(&mut self) -> TaskResult {
        if !self.late_events.is_empty() {
            Box::pin(self.send_late_events()).await?;
        }
        if !self.outputs.is_empty() {
            self.send_outputs(None).await?;
        }
        if self.has_queues {
            if self.has_any_to_release() {
                Box::pin(self.release_all()).await?;
            }
            if self.stage.schema.kind.reports_unmatched()
                && self.checkpointer.decided.closed_through > i64::MIN
            {
                Box::pin(self.send_unmatched()).await?;
            }
            // That decision is carried out. If it stayed, a clock that is set back would stall all timers.
            self.checkpointer.decided.fired_through = i64::MIN;
        }
        if self.has_ended_cells() {
            Box::pin(self.close_ended_cells()).await?;
        }
        self.checkpointer.passed_on = self.watermark.time;
        // Not by what `close_at_end` has closed, which must not move time for later steps' timers.
        let time = self.state_time().saturating_sub(
            self.store.stored.grace.unwrap_or(self.stage.schema.kind.output_delay()),
        );
        self.next.on_watermark(Watermark { time, ..self.watermark }).await
    }
}

impl<T, A, U, N> Operator<Stamped<T>> for KeyedOperator<'_, T, A, U, N>
where
    T: Send + 'static,
    A: Send + 'static,
    U: Send + 'static,
    N: Operator<U>,
{
    type Output = U;
    type Next = N;

    fn next(&mut self) -> &mut N {
        &mut self.next
    }

    fn prefetch(&mut self, batch: &Batch) {
        self.store.table.prefetch((0..batch.spans().len()).filter_map(|index| batch.key(index)));
    }

    #[inline]
    fn on_event(
        &mut self,
        event: Event<Stamped<T>>,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let (origin, Stamped { value, clock }) = event.into_parts();
        // The watermark is the later only after a stored advance, or in a redrive.
        let (position, clock) = (origin.position(), clock.max(self.watermark.time));
        ready(match self.has_queues {
            false => self.apply(origin.with(value), clock, position).map(|(outcome, ..)| outcome),
            true => self.queue_or_apply(origin.with(value), clock),
        })
    }

    #[inline]
    async fn on_watermark(&mut self, watermark: Watermark) -> TaskResult {
        self.watermark = watermark;
        if watermark.moved_by == MovedBy::Idleness {
            Box::pin(self.store_decision()).await?;
        }
        self.send_all_due().await
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.passed = Mark { sample: None, ..mark };
        self.next.on_mark(mark)
    }

    fn next_event_timer(&mut self) -> Option<i64> {
        let (store, order_grace) = (&self.store, self.stage.schema.order_grace.unwrap_or(0));
        let kept = store.stored.grace.or(self.stage.keep_for);
        let cell = store.table.next_end().zip(kept).map(|(end, kept)| end.saturating_add(kept));
        let held = store.extras.held.first_time().map(|time| time.saturating_add(1));
        Some(cell.into_iter().chain(held).min()?.saturating_add(order_grace))
    }

    fn next_timer(&mut self) -> Option<Instant> {
        let checkpoint_at = self.checkpointer.due_at(&self.store, self.passed, self.watermark);
        let change_at = self.may_change_grace().then(Instant::now);
        let timers = [change_at, self.clock_timers_at(), checkpoint_at, self.next.next_timer()];
        timers.into_iter().flatten().min()
    }

    async fn on_timer(&mut self) -> TaskResult {
        // The restored checkpoint may be that of a decision whose outputs are still to be sent.
        self.send_all_due().await?;
        self.make_decisions().await?;
        self.checkpointer
            .take_turn_if_due(&mut self.store, (self.passed, self.watermark), &mut self.next)
            .await?;
        self.next.on_timer().await
    }

    fn on_snapshot(&mut self, is_last: bool) -> impl Future<Output = TaskResult> + Send {
        self.checkpointer.run(
            &mut self.store,
            (self.passed, self.watermark),
            &mut self.next,
            is_last,
        )
    }
}

#[inline]
#[expect(
    clippy::unnecessary_wraps,
    reason = "it is the last of a chain of emitters, which can fail"
)]
fn gather<U>(outputs: &mut VecDeque<Event<U>>, output: Event<U>) -> TaskResult {
    outputs.push_back(output);
    Ok(())
}

/// Deals with an output that has failed for good. Its error names the event that happened to set it
/// off, which may be of another key, so this names `what` has failed instead.
async fn give_up(task: &TaskContext, origin: Origin, what: &str, fault: Fault) -> TaskResult {
    let key = describe_key(origin.key().unwrap_or_default());
    let error = fault.into_event_error()?;
    let error = error.reworded(&describe_event(origin.offset()), &format!("{what} of {key}"));
    Ok(conclude_outputs(task, &[(origin, error)]).await?)
}
