//! What the failure of an output of state leads to. Its event cannot run again, since the state has
//! taken it in. So the output itself is retried, and is set aside only on an admin's order.

use anabranch_core::backend::Note;
use anabranch_core::{Error, Result};

use super::set_aside::set_output_aside;
use super::task_context::TaskContext;
use crate::event::Origin;
use crate::failure::{Fault, TaskResult, retry};

/// Calls `deliver` with the number of the attempt, as often as the retry policy allows. Having dead
/// letters does not limit these attempts.
pub(crate) async fn retry_output<T: Send, F: Future<Output = TaskResult<T>> + Send>(
    task: &TaskContext,
    mut deliver: impl FnMut(u32) -> F + Send,
) -> TaskResult<T> {
    let partition = &task.partition;
    let attempt = |number| {
        let delivering = deliver(number);
        async {
            match delivering.await {
                Err(Fault::Event(error)) => Err(error),
                not_retried => Ok(not_retried),
            }
        }
    };
    let wait = |delay, cause| async move {
        partition.back_off(delay, cause).await?;
        partition.admit_retry().await;
        Ok(())
    };
    retry(partition.options.retry, attempt, wait).await.map_err(Fault::Event)?
}

/// Parks the partition until an admin skips these outputs, and then sets them aside. It fails at a
/// stop. A redrive does not wait for an order.
pub(crate) async fn conclude_outputs(task: &TaskContext, failed: &[(Origin, Error)]) -> Result<()> {
    let (partition, options) = (&task.partition, &task.partition.options);
    let Some((last, error)) = failed.last() else { return Ok(()) };
    let (offset, mut skipped) =
        (last.position(), partition.controls.skip_outputs_below.subscribe());
    if *skipped.borrow() <= offset && !task.source.is_redrive() {
        let reason = error.clone().with_offset(offset).context(format_args!(
            "an output of state is set aside only by `anabranch group skip {} {} --partition {} \
             --offset {offset}`",
            options.stream.name(),
            options.group,
            partition.index
        ));
        // This note tells that command to skip the outputs, and not the event at that offset.
        partition.retry(|| task.source.set_note(Note::FailedOutput, offset + 1)).await?;
        partition.park(reason, async { drop(skipped.wait_for(|&end| end > offset).await) }).await?;
    }
    for (origin, error) in failed {
        set_output_aside(task, origin, error).await?;
    }
    Ok(())
}
