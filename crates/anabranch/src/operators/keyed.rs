//! The operator of a stateful stage: `stateful`, or a window with its fold.
//!
//! `on_event` changes the state and gathers outputs. The watermark that follows each event sends
//! them: late events, then outputs, then the windows that it closes. Exactly-once sequences count
//! along in this order, so it must stay the same from release to release.

use std::collections::VecDeque;
use std::future::ready;

use anabranch_core::Batch;
use tokio::time::Instant;

use super::checkpointer::Checkpointer;
use super::event_time::STAGE;
use super::keyed_function::{Emitter, KeyedFunction, Times};
use super::publish::{PublishOperator, PublishSink};
use crate::Event;
use crate::context::{Mark, Outcome};
use crate::event::{Origin, describe_key};
use crate::failure::{Fault, TaskResult, describe_event, guard};
use crate::observe::Throttle;
use crate::runtime::{Operator, TaskContext, conclude_outputs};
use crate::state::StateStore;
use crate::time::{Stamped, Watermark, describe_window};

/// How many windows close before other tokio tasks get the thread.
const CLOSINGS_PER_TURN: usize = 1024;

/// A stateful stage as its pipeline holds it, for all partitions.
pub(crate) struct KeyedStage<T, A, U> {
    pub(crate) function: Box<dyn KeyedFunction<T, A, U>>,
    /// How many milliseconds a cell outlives its end: the grace, or the age at which state expires.
    /// `None` if cells stay for good.
    pub(crate) keep_for: Option<i64>,
    pub(crate) late_sink: Option<PublishSink<T>>,
}

pub(crate) struct KeyedOperator<'a, T, A, U, N> {
    stage: &'a KeyedStage<T, A, U>,
    task: &'a TaskContext,
    store: StateStore<A>,
    checkpointer: Checkpointer<'a>,
    watermark: Watermark,
    /// The last mark that was passed on.
    passed: Mark,
    outputs: VecDeque<Event<U>>,
    late_events: VecDeque<Event<T>>,
    late_sink: Option<PublishOperator<'a, T>>,
    late_warnings: Throttle,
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
        store: StateStore<A>,
        next: N,
    ) -> Self {
        Self {
            checkpointer: Checkpointer::new(task, store.stored),
            watermark: store.stored.watermark(),
            passed: task.progress.mark(),
            outputs: VecDeque::new(),
            late_events: VecDeque::new(),
            late_sink: stage.late_sink.as_ref().map(|sink| sink.operator(task)),
            late_warnings: Throttle::default(),
            stage,
            task,
            store,
            next,
        }
    }

    /// Cells that end by this time are gone at `watermark`.
    #[inline]
    fn ended_by(&self, watermark: i64) -> i64 {
        self.store.stored.ended_by(watermark, self.stage.keep_for)
    }

    #[inline]
    fn has_ended_cells(&self) -> bool {
        self.store.table.next_end().is_some_and(|end| end <= self.ended_by(self.watermark.time))
    }

    #[inline]
    fn apply(&mut self, event: Event<Stamped<T>>) -> TaskResult<Outcome> {
        let (origin, Stamped { value, time, watermark }) = event.into_parts();
        let (position, offset, event) = (origin.position(), origin.offset(), origin.with(value));
        let times = Times { event: time, watermark, ended_by: self.ended_by(watermark) };
        let Self { stage, task, store: StateStore { table, .. }, outputs, late_events, .. } = self;
        let key = table.find_or_add(event.key().unwrap_or_default());
        let mut emit = |output| gather(outputs, output);
        let out = &mut Emitter::new(task, &mut emit);
        let change = |cells: &mut _| -> TaskResult<Outcome> {
            let Some(late) = stage.function.apply(cells, event, times, out)? else {
                return Ok(Outcome::Handled);
            };
            late_events.extend(stage.late_sink.is_some().then_some(late));
            Ok(Outcome::Dropped)
        };
        let applying = guard(|| Ok(table.change(key, change)));
        let outcome = match applying.unwrap_or_else(|panic| Err(panic.of_stage(STAGE, offset))) {
            Ok(outcome) => outcome,
            Err(fault) => return Err(Fault::poison(position, fault.into_event_error()?)),
        };
        self.task.progress.note_success();
        if outcome == Outcome::Dropped && self.late_sink.is_none() {
            self.warn_of_dropping_late(offset);
        }
        Ok(outcome)
    }

    #[cold]
    fn warn_of_dropping_late(&self, offset: u64) {
        if self.late_warnings.is_due() {
            let partition = &self.task.partition;
            tracing::warn!(
                stream = partition.options.stream.name(),
                group = partition.options.group.as_str(),
                partition = partition.index,
                "the event at offset {offset} is late and in no window; a longer grace would take \
                 such events in, and late_to would keep them"
            );
        }
    }

    async fn send_late_events(&mut self) -> TaskResult {
        self.checkpointer.confirm_claim(&mut self.store, self.watermark.position).await?;
        while let Some((sink, late)) = self.late_sink.as_mut().zip(self.late_events.pop_front()) {
            let origin = late.origin.clone();
            if let Err(fault) = sink.on_event(late).await {
                sink.discard(&origin).await?;
                give_up(self.task, origin, "a late event", fault).await?;
            }
            sink.send();
        }
        Ok(())
    }

    /// Each output is followed by a mark, so that the sink need not hold all that one event gives.
    /// `window` is the start and the end of the window that they are of.
    #[inline]
    async fn send_outputs(&mut self, window: Option<(i64, i64)>) -> TaskResult {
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
        let Watermark { time, heard_at, position, .. } = self.watermark;
        self.checkpointer.confirm_claim(&mut self.store, position).await?;
        let ending = self.store.table.ending_by(self.ended_by(time));
        for (turn, ending) in ending.chunks(CLOSINGS_PER_TURN).enumerate() {
            if turn > 0 {
                tokio::task::yield_now().await;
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

    /// A release with another grace first replays with the stored one, up to the last output that was
    /// stored. Otherwise that output's sequence could go to another window.
    fn may_change_grace(&self) -> bool {
        let last_event = self.passed.resume_at.saturating_sub(1);
        self.store.stored.grace.is_some_and(|grace| Some(grace) != self.stage.keep_for)
            && !self.task.replay.sequences.has_succeeded_before(last_event)
    }

    /// The change is stored before it closes anything, and the task goes on as one would that had
    /// restored that checkpoint.
    async fn change_grace(&mut self) -> TaskResult {
        self.checkpointer.grace = self.stage.keep_for;
        self.on_snapshot(false).await?;
        self.watermark = self.store.stored.watermark();
        self.close_ended_cells().await
    }

    /// When the next checkpoint is due, if there is anything to store.
    fn checkpoint_at(&self) -> Option<Instant> {
        self.checkpointer.due_at(&self.store, self.passed, self.watermark)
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

    #[inline]
    fn on_event(
        &mut self,
        event: Event<Stamped<T>>,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        ready(self.apply(event))
    }

    #[inline]
    async fn on_watermark(&mut self, watermark: Watermark) -> TaskResult {
        self.watermark = watermark;
        if watermark.is_idle {
            // A replay could not work this watermark out again, so it is stored before it has effects.
            Box::pin(self.on_snapshot(false)).await?;
        }
        if !self.late_events.is_empty() {
            Box::pin(self.send_late_events()).await?;
        }
        if !self.outputs.is_empty() {
            self.send_outputs(None).await?;
        }
        if self.has_ended_cells() {
            Box::pin(self.close_ended_cells()).await?;
        }
        self.next.on_watermark(watermark).await
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.passed = Mark { sample: None, ..mark };
        self.next.on_mark(mark)
    }

    fn next_event_timer(&mut self) -> Option<i64> {
        let kept = self.store.stored.grace.or(self.stage.keep_for)?;
        Some(self.store.table.next_end()?.saturating_add(kept))
    }

    fn next_timer(&mut self) -> Option<Instant> {
        let change_at = self.may_change_grace().then(Instant::now);
        [change_at, self.checkpoint_at(), self.next.next_timer()].into_iter().flatten().min()
    }

    async fn on_timer(&mut self) -> TaskResult {
        // The restored checkpoint may be that of an idle watermark, with its windows still to close.
        if self.has_ended_cells() {
            self.close_ended_cells().await?;
        }
        if self.may_change_grace() {
            self.change_grace().await?;
        }
        if self.checkpoint_at().is_some_and(|due_at| due_at <= Instant::now()) {
            self.on_snapshot(false).await?;
        }
        self.next.on_timer().await
    }

    async fn on_snapshot(&mut self, is_last: bool) -> TaskResult {
        let began_at = Instant::now();
        self.next.on_snapshot(is_last).await?;
        Ok(self.checkpointer.run(&mut self.store, self.passed, self.watermark, began_at).await?)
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
    let key = describe_key(origin.batch.key(origin.index()).unwrap_or_default());
    let error = fault.into_event_error()?;
    let error = error.reworded(&describe_event(origin.offset()), &format!("{what} of {key}"));
    Ok(conclude_outputs(task, &[(origin, error)]).await?)
}
