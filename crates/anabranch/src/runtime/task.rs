//! Running a task, and how it can end.

use anabranch_core::Error;
use futures_util::future::BoxFuture;

use super::input::TaskInput;
use super::operator::Operator;
use super::stages::{Scope, Stages};
use super::task_context::TaskContext;
use super::{concurrent, ordered};
use crate::failure::{FaultKind, PoisonEvent, TaskResult};

/// All stages and the sink that run on one input stream. This is the one place where their types are
/// erased.
pub(crate) trait Step: Send + Sync {
    /// Opens the pipeline's operators and calls [`run_task`].
    fn run(&self, input: TaskInput) -> BoxFuture<'_, TaskEnd>;
}

pub(crate) enum TaskEnd {
    /// The input has ended or the supervisor asked for an end, and all that was started is finished.
    Drained,
    /// The state in memory may be half changed, so the next task starts from the last checkpoint.
    RollBack(PoisonEvent),
    /// The supervisor starts another task if the error is transient, and otherwise parks.
    Failed(Error),
}

impl From<TaskResult> for TaskEnd {
    fn from(outcome: TaskResult) -> Self {
        match outcome.map_err(|fault| fault.kind().clone()) {
            Ok(()) => Self::Drained,
            Err(FaultKind::Poison(event)) => Self::RollBack(event),
            Err(FaultKind::Fatal(error) | FaultKind::Event(error)) => Self::Failed(error),
        }
    }
}

/// Takes the input's events through `stages` and then `tail`: the sink, with any state before it.
pub(crate) async fn run_task<S: Stages>(
    input: TaskInput,
    task: &TaskContext,
    stages: &S,
    tail: impl Operator<S::Item>,
) -> TaskResult {
    let running = async {
        let outcome = match task.partition.options.concurrency.at_once() {
            None => ordered::run(input, task, stages.link(task, Scope::Task, tail)).await,
            Some(at_once) => concurrent::run(input, task, stages, at_once, tail).await,
        };
        // After a fault too, since the outputs of the events before it are good.
        task.outbox.wait_until_stored().await;
        outcome
    };
    tokio::select! {
        biased;
        outcome = running => outcome,
        error = task.outbox.keep_storing(&task.replay) => Err(error.into()),
    }
}
