//! When a task checkpoints its state, and what has to be stored first.

use std::sync::atomic::Ordering;

use anabranch_core::Result;
use tokio::time::Instant;

use crate::context::Mark;
use crate::runtime::TaskContext;
use crate::state::{CheckpointPosition, StateStore};
use crate::time::{Watermark, deadline};

pub(super) struct Checkpointer<'a> {
    task: &'a TaskContext,
    due_at: Instant,
    /// What the next checkpoint records. `None` if the state has no windows.
    pub(super) grace: Option<i64>,
    /// For the events below this position, no other member is known to have claimed the state.
    confirmed_end: u64,
}

impl<'a> Checkpointer<'a> {
    /// For a task that goes on from the checkpoint at `stored`.
    pub(super) fn new(task: &'a TaskContext, stored: CheckpointPosition) -> Self {
        let options = &task.partition.options;
        task.replay.sequences.go_on_from(stored.sequence);
        task.partition.watermark.store(stored.time, Ordering::Relaxed);
        let needs_confirming = options.outputs.is_exactly_once
            && options.state.as_ref().is_some_and(|state| state.closes_when_idle)
            && !task.source.is_redrive();
        let confirmed_end = if needs_confirming { stored.resume_at } else { u64::MAX };
        let due_at = deadline::after(options.commit_interval);
        Self { task, due_at, grace: stored.grace, confirmed_end }
    }

    /// `None` while there is nothing to store.
    pub(super) fn due_at<A>(
        &self,
        store: &StateStore<A>,
        mark: Mark,
        watermark: Watermark,
    ) -> Option<Instant> {
        let has_moved = self.position(store.stored, mark, watermark) != store.stored;
        (has_moved || store.table.has_changes()).then_some(self.due_at)
    }

    /// Stores the state as it is at `mark`, which lets the commit move there. The sink must have let
    /// go of all outputs before it.
    pub(super) async fn run<A: Send + 'static>(
        &mut self,
        store: &mut StateStore<A>,
        mark: Mark,
        watermark: Watermark,
        began_at: Instant,
    ) -> Result<()> {
        let task = self.task;
        if self.due_at(store, mark, watermark).is_some() {
            // A checkpoint must not get ahead of its outputs, since they would never be made again.
            task.outbox.wait_until_stored().await;
            task.partition.retry(|| task.outbox.writers.sync()).await?;
            store.checkpoint(self.position(store.stored, mark, watermark), began_at).await?;
            task.progress.note_checkpoint(mark.resume_at);
            task.partition.watermark.store(watermark.time, Ordering::Relaxed);
        }
        self.due_at = deadline::after(task.partition.options.commit_interval);
        Ok(())
    }

    /// Comes before the outputs of the event at `position` are sent. It fails if another member has
    /// claimed the state.
    ///
    /// With `close_when_idle`, a new owner may have closed windows by the clock before that event
    /// came. Its outputs would then have the same sequences as other outputs of this task. One check
    /// covers all events that are stored by then, since a later owner reads them before it is idle.
    pub(super) async fn confirm_claim<A: Send + 'static>(
        &mut self,
        store: &mut StateStore<A>,
        position: u64,
    ) -> Result<()> {
        if position >= self.confirmed_end {
            let end = self.task.source.end_unless_ending().await.unwrap_or(0);
            if !store.confirm_claim().await? {
                self.due_at = Instant::now();
            }
            self.confirmed_end = end.max(position + 1);
        }
        Ok(())
    }

    fn position(
        &self,
        stored: CheckpointPosition,
        mark: Mark,
        Watermark { time, heard_at, .. }: Watermark,
    ) -> CheckpointPosition {
        let (resume_at, redriven) = match self.task.source.is_redrive() {
            true => (stored.resume_at, mark.resume_at),
            false => (mark.resume_at, 0),
        };
        let sequence = self.task.replay.sequences.lowest();
        let (grace, closed_through) = (self.grace, stored.ended_by(time, None));
        CheckpointPosition { resume_at, redriven, sequence, time, heard_at, grace, closed_through }
    }
}
