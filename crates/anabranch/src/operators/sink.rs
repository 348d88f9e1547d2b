//! The end of a pipeline.

use crate::runtime::{Operator, TaskContext};

/// A sink as its pipeline holds it, for all partitions.
pub(crate) trait Sink<T: 'static>: Send + Sync + 'static {
    /// The last operator of a task. It gives each mark to `task.outbox.finish_up_to` or `task.send`, once it is
    /// done with all outputs before that mark. After a success it calls `task.progress.note_success`, which
    /// ends a run of dead letters. It calls users' code through `task.call`.
    fn open<'a>(&'a self, task: &'a TaskContext) -> impl Operator<T> + 'a;
}
