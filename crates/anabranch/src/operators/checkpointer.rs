//! When a task checkpoints its state, and what has to be stored first.
//!
//! A checkpoint that is due by the clock is written in turns, between events. One that a decision, a
//! failed event or the end of the task waits for is written in one go.

use std::sync::atomic::Ordering;

use anabranch_core::Result;
use anabranch_core::backend::Note;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use crate::context::{Clock, Mark};
use crate::failure::TaskResult;
use crate::runtime::{Operator, TaskContext};
use crate::state::{CheckpointPosition, StateStore};
use crate::time::{Watermark, deadline};

pub(super) struct Checkpointer<'a> {
    task: &'a TaskContext,
    /// When the next checkpoint is due, or the next turn of one that is under way.
    due_at: Instant,
    /// Whether the commit is to follow that one at once.
    is_commit_awaited: bool,
    /// The next checkpoint takes its grace from this, and how far things are closed, released and fired.
    pub(super) decided: CheckpointPosition,
    /// The last watermark whose outputs the sink has got.
    pub(super) passed_on: i64,
    /// The last of those that the other partitions were told of.
    noted: i64,
    /// For the events below this position, no other member is known to have claimed the state.
    confirmed_end: u64,
}

impl<'a> Checkpointer<'a> {
    /// For a task that goes on from the checkpoint at `stored`.
    pub(super) fn new(
        task: &'a TaskContext,
        stored: CheckpointPosition,
        has_clock_timers: bool,
    ) -> Self {
        let options = &task.partition.options;
        task.replay.sequences.go_on_from(stored.sequence);
        let has_stored_advances = has_clock_timers
            || options.time.follows_others
            || options.time.closes_at_end
            || options.state.as_ref().is_some_and(|state| state.closes_when_idle);
        let needs_confirming =
            options.has_exactly_once_state() && has_stored_advances && !task.source.is_set_aside();
        let checkpointer = Self {
            task,
            due_at: deadline::after(options.commit_interval.get()),
            is_commit_awaited: false,
            decided: stored,
            passed_on: i64::MIN,
            noted: i64::MIN,
            confirmed_end: if needs_confirming { stored.resume_at } else { u64::MAX },
        };
        checkpointer.report(stored.time);
        checkpointer
    }

    /// `None` while there is nothing to store.
    pub(super) fn due_at<A: Send + 'static, T: Send>(
        &self,
        store: &StateStore<A, T>,
        mark: Mark,
        watermark: Watermark,
    ) -> Option<Instant> {
        if store.is_writing() {
            return Some(self.due_at);
        }
        let is_due = self.has_changes(store, mark, watermark) || self.is_note_due();
        let is_urgent =
            store.is_snapshot_put_off || (is_due && self.is_awaited(store.stored, mark));
        if is_urgent {
            Some(self.due_at.min(Instant::now()))
        } else {
            is_due.then_some(self.due_at)
        }
    }

    /// Stores the state as it is at `mark`, which lets the commit move there. `next` leads to the sink.
    pub(super) async fn run<A: Send + 'static, T: Send, U: 'static>(
        &mut self,
        store: &mut StateStore<A, T>,
        (mark, watermark): (Mark, Watermark),
        next: &mut impl Operator<U>,
        is_last: bool,
    ) -> TaskResult {
        let began_at = Instant::now();
        while store.is_writing() {
            if store.take_turn().await? {
                self.note_stored(store.stored);
            }
        }
        next.on_snapshot(is_last).await?;
        let has_changes = self.has_changes(store, mark, watermark);
        self.prepare(has_changes, store.stored, mark, watermark).await?;
        if has_changes {
            // After a rollback, write the snapshot at once. If it were written in turns, another panic could discard
            // it before it was complete.
            let may_put_off_snapshot = !self.task.has_rolled_back();
            store
                .checkpoint(self.position(store, mark, watermark), began_at, may_put_off_snapshot)
                .await?;
            self.note_stored(store.stored);
        }
        Ok(())
    }

    /// If one is due, begins a checkpoint or takes its next turn.
    pub(super) async fn take_turn_if_due<A: Send + 'static, T: Send, U: 'static>(
        &mut self,
        store: &mut StateStore<A, T>,
        (mark, watermark): (Mark, Watermark),
        next: &mut impl Operator<U>,
    ) -> TaskResult {
        let due_at = self.due_at(store, mark, watermark);
        let Some(began_at) =
            Some(Instant::now()).filter(|&now| due_at.is_some_and(|due_at| due_at <= now))
        else {
            return Ok(());
        };
        let is_stored = if store.is_writing() {
            store.take_turn().await?
        } else {
            next.on_snapshot(false).await?;
            let has_changes = self.has_changes(store, mark, watermark) || store.is_snapshot_put_off;
            self.prepare(has_changes, store.stored, mark, watermark).await?;
            if !has_changes {
                return Ok(());
            }
            store.begin_checkpoint(self.position(store, mark, watermark)).await?
        };
        store.pauses.record(began_at.elapsed());
        // Events get as much time as the turn has taken.
        self.due_at = deadline::after(began_at.elapsed());
        if is_stored {
            self.note_stored(store.stored);
        }
        Ok(())
    }

    /// For a loop that changes many keys: lets other tokio tasks run, and writes what a checkpoint has
    /// saved of those keys, which would otherwise pile up.
    pub(super) async fn give_way<A: Send + 'static, T: Send>(
        &mut self,
        store: &mut StateStore<A, T>,
    ) -> Result<()> {
        if store.has_full_turn() && store.take_turn().await? {
            self.note_stored(store.stored);
        }
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Stores what has to come before a checkpoint at `mark`. The sink must have let go of all outputs.
    fn prepare(
        &mut self,
        has_changes: bool,
        stored: CheckpointPosition,
        mark: Mark,
        watermark: Watermark,
    ) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (task, partition) = (self.task, &self.task.partition);
            self.is_commit_awaited = self.is_awaited(stored, mark);
            partition.is_checkpoint_wanted.store(false, Ordering::Relaxed);
            if has_changes || self.is_note_due() {
                // A checkpoint must not get ahead of its outputs, since they would never be made again.
                task.outbox.wait_until_stored().await;
                partition.retry(|| task.outbox.writers.sync()).await?;
            }
            // Before the commit moves, since a member at its end takes the commit to mean that it is there.
            if self.is_note_due() {
                let clock = Clock { time: self.passed_on, heard_at: watermark.heard_at };
                let note = clock.encode(partition.member.steady_now());
                partition.retry(|| task.source.set_note(Note::Clock, note)).await?;
                self.noted = self.passed_on;
            }
            self.due_at = deadline::after(partition.options.commit_interval.get());
            Ok(())
        })
    }

    fn note_stored(&mut self, stored: CheckpointPosition) {
        let task = self.task;
        task.progress.note_checkpoint(if task.source.is_set_aside() {
            stored.redriven
        } else {
            stored.resume_at
        });
        self.report(stored.time);
        if self.is_commit_awaited {
            task.partition.commit_wanted.notify_one();
        }
        self.due_at = deadline::after(task.partition.options.commit_interval.get());
    }

    #[inline]
    pub(super) fn needs_confirming(&self, position: u64) -> bool {
        position >= self.confirmed_end
    }

    /// Comes before the outputs of the event at `position` are sent. It fails if another member has
    /// claimed the state.
    ///
    /// A new owner may have closed windows or fired timers by the clock before that event came. Its
    /// outputs would then have the same sequences as other outputs of this task. One check covers all
    /// events that are stored by then, since a later owner reads them before it acts by the clock.
    pub(super) async fn confirm_claim<A: Send + 'static, T: Send>(
        &mut self,
        store: &mut StateStore<A, T>,
        position: u64,
    ) -> Result<()> {
        if self.needs_confirming(position) {
            let end = self.task.source.end_unless_ending().await.unwrap_or(0);
            if !store.confirm_claim().await? {
                self.due_at = Instant::now();
            }
            self.confirmed_end = end.max(position + 1);
        }
        Ok(())
    }

    fn has_changes<A: Send + 'static, T: Send>(
        &self,
        store: &StateStore<A, T>,
        mark: Mark,
        watermark: Watermark,
    ) -> bool {
        self.position(store, mark, watermark) != store.stored || store.has_changes()
    }

    fn is_note_due(&self) -> bool {
        self.passed_on > self.noted
            && self.task.partition.options.time.follows_others
            && !self.task.source.is_set_aside()
    }

    /// Whether another partition or step, or the end of the run, waits for the checkpoint.
    fn is_awaited(&self, stored: CheckpointPosition, mark: Mark) -> bool {
        let partition = &self.task.partition;
        let end = partition.member.end_of(partition.index);
        partition.is_checkpoint_wanted.load(Ordering::Relaxed)
            || end.is_some_and(|end| stored.resume_at < end && end <= mark.resume_at)
            || (self.is_note_due() && partition.member.is_input_finished.is_on())
    }

    fn report(&self, watermark: i64) {
        let (partition, slowest) =
            (&self.task.partition, self.task.step_state.lock().input_clocks.slowest());
        partition.watermark.store(watermark, Ordering::Relaxed);
        *partition.slowest_input.lock() = slowest.map(|(_, sender)| sender);
    }

    fn position<A: Send + 'static, T: Send>(
        &self,
        store: &StateStore<A, T>,
        mark: Mark,
        Watermark { time, heard_at, .. }: Watermark,
    ) -> CheckpointPosition {
        let stored = store.stored;
        let (resume_at, redriven) = match self.task.source.is_set_aside() {
            true => (stored.resume_at, mark.resume_at),
            false => (mark.resume_at, 0),
        };
        let sequence = self.task.replay.sequences.lowest();
        let state = self.task.partition.options.state.as_ref();
        let state_time = state.map_or(time, |state| state.schema.state_time(time));
        // An advance is stored before the events that it releases, whose windows must still be open.
        let state_time = state_time.min(store.extras.held.first_time().unwrap_or(i64::MAX));
        let closed_through = stored.ended_by(state_time, None).max(self.decided.closed_through);
        CheckpointPosition {
            resume_at,
            redriven,
            sequence,
            time,
            heard_at,
            closed_through,
            ..self.decided
        }
    }
}
