//! Putting a finished pipeline's operators together for each task.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Error;
use futures_util::future::BoxFuture;

use crate::Stages;
use crate::operators::{EventTimeOperator, KeyedOperator, KeyedStage, Sink};
use crate::runtime::{Step, TaskEnd, TaskInput, run_task};
use crate::state::{StateCodec, StateStore};
use crate::time::EventTime;

/// Stages, then the sink.
pub(super) struct StatelessStep<S, K> {
    pub(super) stages: Arc<S>,
    pub(super) sink: K,
}

impl<S: Stages, K: Sink<S::Item>> Step for StatelessStep<S, K> {
    fn run(&self, input: TaskInput) -> BoxFuture<'_, TaskEnd> {
        Box::pin(async move {
            let task = &*Arc::clone(&input.task);
            run_task(input, task, &*self.stages, self.sink.open(task)).await.into()
        })
    }
}

/// Stages, event time, the stateful stage, then the sink.
pub(super) struct StatefulStep<S: Stages, A, U, K> {
    pub(super) stages: S,
    pub(super) event_time: EventTime<S::Item>,
    pub(super) idle_after: Option<Duration>,
    pub(super) values: Arc<StateCodec<A>>,
    pub(super) keyed: KeyedStage<S::Item, A, U>,
    pub(super) sink: K,
}

impl<S: Stages, A: Send + 'static, U: Send + 'static, K: Sink<U>> Step
    for StatefulStep<S, A, U, K>
{
    fn run(&self, mut input: TaskInput) -> BoxFuture<'_, TaskEnd> {
        Box::pin(async move {
            let task = &*Arc::clone(&input.task);
            let Some(restored) = input.restored.take() else {
                return TaskEnd::Failed(Error::invalid("the task was started without its state"));
            };
            let loading =
                StateStore::load(restored, &self.values, self.keyed.keep_for, &task.partition);
            let store = match loading.await {
                Ok(Some(store)) => store,
                Ok(None) => return TaskEnd::Drained,
                Err(error) => return TaskEnd::Failed(error),
            };
            let watermark = store.stored.watermark();
            let keyed = KeyedOperator::new(&self.keyed, task, store, self.sink.open(task));
            let tail =
                EventTimeOperator::new(task, &self.event_time, self.idle_after, watermark, keyed);
            run_task(input, task, &self.stages, tail).await.into()
        })
    }
}
