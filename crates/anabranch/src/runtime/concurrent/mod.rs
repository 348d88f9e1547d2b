//! Many events of a partition at once. A scheduler runs each through the stages on its own, and a
//! finisher takes their outputs on in the order of the source. Both live in the partition's one tokio
//! task, so handlers go on while the sink waits.

mod finisher;
mod in_flight;
mod scheduler;

use tokio::sync::mpsc;

use self::scheduler::Scheduler;
use super::attempt::Attempt;
use super::input::TaskInput;
use super::operator::Operator;
use super::task_context::TaskContext;
use crate::failure::TaskResult;

pub(super) async fn run<T: Send + 'static>(
    input: TaskInput,
    task: &TaskContext,
    stages: &dyn Attempt<T>,
    at_once: usize,
    tail: impl Operator<T>,
) -> TaskResult {
    // The scheduler counts what is in these channels against the buffer.
    let ((finished, to_finish), (releases, released)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let scheduler = Scheduler::new(input, task, stages, at_once, finished, released);
    let (fetched, finished) =
        tokio::join!(scheduler.run(), finisher::run(task, stages, tail, to_finish, releases));
    // A failure to fetch lies after all that was fetched.
    finished?;
    Ok(fetched?)
}
