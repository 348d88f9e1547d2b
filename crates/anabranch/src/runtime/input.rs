//! What a supervisor hands to a task, and what the task does between fetching and scheduling.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anabranch_core::{Batch, Result};
use futures_util::future::BoxFuture;

use super::pacer::Pacer;
use super::task_context::TaskContext;
use crate::codec::step_record::ClockRecord;
use crate::state::Restored;
use crate::stream::{Fetch, Fetcher};

/// A later step commits after this much input at the latest, since the step before waits for that.
const EARLY_COMMIT_BYTES: usize = 8 << 20;

pub(crate) struct TaskInput {
    fetcher: Fetcher,
    pub(crate) task: Arc<TaskContext>,
    /// For a pipeline with state.
    pub(crate) restored: Option<Restored>,
    pacer: Pacer,
    /// The last fetch ended in clock records, which no event's mark goes past.
    is_move_owed: bool,
    /// Whether the input ends at an offset, and not only at a time.
    has_end_offset: bool,
    bytes_since_early_commit: usize,
}

impl TaskInput {
    pub(crate) fn new(
        fetcher: Fetcher,
        task: Arc<TaskContext>,
        restored: Option<Restored>,
    ) -> Self {
        Self {
            has_end_offset: fetcher.has_end_offset(),
            fetcher,
            task,
            restored,
            pacer: Pacer::default(),
            is_move_owed: false,
            bytes_since_early_commit: 0,
        }
    }

    /// Cancel-safe.
    pub(crate) fn next(&mut self) -> BoxFuture<'_, Result<Fetch>> {
        Box::pin(async move {
            if std::mem::take(&mut self.is_move_owed) {
                return Ok(Fetch::Moved);
            }
            if self.task.source.ended_at.get().is_some() {
                return self.outlast_input().await;
            }
            if !self.task.source.is_set_aside() {
                self.task.partition.member.note_reading(self.task.partition.index);
            }
            self.pacer.wait(&self.task).await?;
            let (fetch, partition) = (self.fetcher.next().await, &self.task.partition);
            partition.idleness.note_work();
            let (options, is_set_aside) = (&partition.options, self.task.source.is_set_aside());
            Ok(match fetch? {
                Fetch::Events { batch, count } if options.is_later_step() && !is_set_aside => {
                    self.pacer.count(&batch, &self.task);
                    self.commit_early_after(batch.data().len());
                    self.take_clock_records(batch, count)
                }
                Fetch::Events { batch, count } => {
                    self.pacer.count(&batch, &self.task);
                    Fetch::Events {
                        batch: options.rekey.as_ref().map(|rekey| rekey(&batch)).unwrap_or(batch),
                        count,
                    }
                }
                Fetch::End if options.outlasts_input() && !is_set_aside => {
                    partition.member.set_end(partition.index, self.position());
                    self.task.source.ended_at.get_or_init(|| self.position());
                    Fetch::Moved
                }
                other => other,
            })
        })
    }

    pub(crate) fn position(&self) -> u64 {
        self.fetcher.position()
    }

    /// The task stays until its member stops, unless it is to read on past the member's end.
    async fn outlast_input(&mut self) -> Result<Fetch> {
        if !self.has_end_offset {
            std::future::pending::<()>().await;
        }
        self.task.partition.member.plan.may_pass_ends.wait_until(true).await;
        Ok(Fetch::End)
    }

    fn commit_early_after(&mut self, bytes: usize) {
        self.bytes_since_early_commit += bytes;
        if self.bytes_since_early_commit >= EARLY_COMMIT_BYTES {
            self.bytes_since_early_commit = 0;
            self.task.partition.is_checkpoint_wanted.store(true, Ordering::Relaxed);
            self.task.partition.commit_wanted.notify_one();
        }
    }

    /// Clock records are no events. They wait apart until a mark has passed them.
    fn take_clock_records(&mut self, batch: Batch, count: usize) -> Fetch {
        let clock_at = |index| ClockRecord::decode(batch.body(index));
        if (0..count).all(|index| clock_at(index).is_none()) {
            return Fetch::Events { batch, count };
        }
        let (mut events, clocks) = (Vec::with_capacity(count), &self.task.clock_records);
        let is_wanted = self.task.partition.options.state.is_some();
        for (index, span) in batch.spans()[..count].iter().enumerate() {
            match clock_at(index) {
                Some(record) if is_wanted => clocks.push((span.offset, span.timestamp, record)),
                Some(_) => {}
                None => events.push(span.clone()),
            }
        }
        if events.is_empty() {
            return Fetch::Moved;
        }
        self.is_move_owed = clock_at(count - 1).is_some();
        Fetch::Events {
            count: events.len(),
            batch: Batch::new(batch.partition(), batch.data().clone(), events),
        }
    }
}
