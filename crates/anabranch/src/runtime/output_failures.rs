//! What the failure of an output of state leads to. Its event cannot run again, since the state has
//! taken it in. So the output itself is retried, and is set aside only on an admin's order.
//!
//! An admin skips an offset. [`Note::FailedOutput`] tells the command that it is an output that fails
//! there, and not the event.

use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{Error, Result};
use futures_util::future::BoxFuture;

use super::set_aside::set_output_aside;
use super::task_context::{SkippedOutputs, TaskContext};
use crate::context::PartitionContext;
use crate::event::Origin;
use crate::failure::{Fault, FaultKind, TaskResult, retry};

/// Calls `deliver` with the number of the attempt, until the retry policy or an order to skip ends
/// that. Having dead letters does not limit these attempts.
pub(crate) async fn retry_output<T: Send, F: Future<Output = TaskResult<T>> + Send>(
    task: &TaskContext,
    mut deliver: impl FnMut(u32) -> F + Send,
) -> TaskResult<T> {
    let (partition, policy) = (&*task.partition, task.partition.options.retry.get());
    let attempt = |number| {
        let delivering = deliver(number);
        async move {
            let delivered = delivering.await;
            match delivered.as_ref().map_err(Fault::kind) {
                Err(FaultKind::Event(error))
                    if error.is_transient()
                        && policy.allows_another(number)
                        && !error.offset().is_some_and(|offset| has_order(partition, offset)) =>
                {
                    Err(error.clone())
                }
                _ => Ok(delivered),
            }
        }
    };
    let wait = |delay, cause| wait_to_retry(partition, delay, cause);
    // Only a wait can fail the loop, and it does at a stop. That is no fault of the output's.
    retry(policy, attempt, wait).await.map_err(Fault::fatal)?
}

fn wait_to_retry(
    partition: &PartitionContext,
    delay: Duration,
    cause: Error,
) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let offset = cause.offset().unwrap_or_default();
        set_note(partition, Note::FailedOutput, offset + 1).await?;
        tokio::select! {
            waited = partition.back_off(delay, cause) => waited?,
            () = wait_for_order(partition, offset) => {}
        }
        partition.admit_retry().await;
        Ok(())
    })
}

/// Parks the partition until an admin skips these outputs, and then sets them aside. It fails at a stop.
///
/// An order is used up by the outputs of one event, or of one idle advance. The windows of a later
/// advance have the same offset but a later timestamp, and need an order of their own.
pub(crate) fn conclude_outputs<'f>(
    task: &'f TaskContext,
    failed: &'f [(Origin, Error)],
) -> BoxFuture<'f, Result<()>> {
    Box::pin(async move {
        let (partition, options) = (&*task.partition, &task.partition.options);
        let Some((first, error)) = failed.first() else { return Ok(()) };
        let (offset, timestamp) = (first.offset(), first.span().timestamp);
        let skipped = task.skipped_outputs.lock().take();
        let mut count =
            match skipped.filter(|last| (last.offset, last.timestamp) == (offset, timestamp)) {
                Some(skipped) => skipped.count,
                None => {
                    if !has_order(partition, offset) {
                        let way_out = format!(
                            "an output of state is set aside only by `anabranch group skip {} \
                     --partition {} --offset {offset}`",
                            options.command_arguments(),
                            partition.index
                        );
                        let reason = error.clone().with_offset(offset).with_transient(false);
                        set_note(partition, Note::FailedOutput, offset + 1).await?;
                        partition
                            .park(reason.context(way_out), wait_for_order(partition, offset))
                            .await?;
                    }
                    set_note(partition, Note::SkipOutputs, 0).await?;
                    partition.controls.skip_outputs_at.send_replace(None);
                    0
                }
            };
        for (origin, error) in failed {
            set_output_aside(task, origin, error, count).await?;
            count += 1;
        }
        *task.skipped_outputs.lock() = Some(SkippedOutputs { offset, timestamp, count });
        Ok(())
    })
}

/// Deals with a held event or a timer that has made users' code panic. The commit has moved past its
/// event, so it is set aside as an output is. With dead letters, that needs no admin.
pub(crate) fn conclude_in_state(
    task: &TaskContext,
    origin: Origin,
    id: u64,
    error: Error,
) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let (partition, error) = (&task.partition, task.name_source(&origin, error));
        if partition.options.dead_letters.is_none_or(|most| task.progress.dead_in_a_row() >= most) {
            return conclude_outputs(task, &[(origin, error)]).await;
        }
        set_output_aside(task, &origin, &error, id).await?;
        task.progress.note_dead_letter();
        partition.counters.dead_letters.increment(1);
        Ok(())
    })
}

/// The events at the positions `failing` wait for a retry or an admin. So an order
/// to skip one must mean the event, even if one of its outputs failed in an earlier run.
pub(super) async fn forget_failed_output(task: &TaskContext, failing: &[u64]) -> Result<()> {
    if !task.partition.options.has_keyed_state() || task.source.is_set_aside() {
        return Ok(());
    }
    let noted = task.partition.retry(|| task.source.note(Note::FailedOutput)).await?;
    match noted
        .and_then(|end| end.checked_sub(1))
        .is_some_and(|position| failing.contains(&position))
    {
        true => set_note(&task.partition, Note::FailedOutput, 0).await,
        false => Ok(()),
    }
}

fn has_order(partition: &PartitionContext, offset: u64) -> bool {
    *partition.controls.skip_outputs_at.borrow() == Some(offset)
}

async fn wait_for_order(partition: &PartitionContext, offset: u64) {
    let mut order = partition.controls.skip_outputs_at.subscribe();
    let _ = order.wait_for(|&skipped| skipped == Some(offset)).await;
}

/// On the group's own stream, also in a redrive.
async fn set_note(partition: &PartitionContext, note: Note, value: u64) -> Result<()> {
    let PartitionContext { options, index, .. } = partition;
    partition.retry(|| options.stream.backend.set_note(&options.group, *index, note, value)).await
}
