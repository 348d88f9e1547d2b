//! Putting a finished step's operators together for each task.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Error;
use futures_util::future::BoxFuture;

use crate::Stages;
use crate::operators::{ClockOnlyOperator, EventTimeOperator, KeyedOperator, KeyedStage, Sink};
use crate::runtime::{Step, TaskEnd, TaskInput, run_task};
use crate::state::{Extras, HeldCodec, StateCodec, StateStore};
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

/// Stages, event time, then a repartition.
pub(super) struct ClockOnlyStep<S: Stages, K> {
    pub(super) stages: S,
    pub(super) event_time: EventTime<S::Item>,
    pub(super) values: Arc<StateCodec<()>>,
    pub(super) sink: K,
}

impl<S: Stages, K: Sink<S::Item>> Step for ClockOnlyStep<S, K> {
    fn run(&self, mut input: TaskInput) -> BoxFuture<'_, TaskEnd> {
        Box::pin(async move {
            let task = &*Arc::clone(&input.task);
            let store = match load_state(&mut input, &self.values, None, None).await {
                Ok(store) => store,
                Err(end) => return end,
            };
            let watermark = store.stored.watermark();
            let clock = ClockOnlyOperator::new(task, store, self.sink.open(task));
            let tail = EventTimeOperator::<_, _, false>::new(
                task,
                &self.event_time,
                None,
                watermark,
                clock,
            );
            run_task(input, task, &self.stages, tail).await.into()
        })
    }
}

/// Stages, event time, the stateful stage, then the sink.
pub(super) struct StatefulStep<S: Stages, A, U, K> {
    pub(super) stages: S,
    pub(super) event_time: EventTime<S::Item>,
    pub(super) idle_after: Option<Duration>,
    pub(super) values: Arc<StateCodec<A>>,
    pub(super) held: Option<HeldCodec<S::Item>>,
    pub(super) keyed: KeyedStage<S::Item, A, U>,
    pub(super) sink: K,
}

impl<S: Stages, A: Send + 'static, U: Send + 'static, K: Sink<U>> Step
    for StatefulStep<S, A, U, K>
{
    fn run(&self, mut input: TaskInput) -> BoxFuture<'_, TaskEnd> {
        Box::pin(async move {
            let task = &*Arc::clone(&input.task);
            let store =
                match load_state(&mut input, &self.values, self.keyed.keep_for, self.held).await {
                    Ok(store) => store,
                    Err(end) => return end,
                };
            let watermark = store.stored.watermark();
            let keyed = KeyedOperator::new(&self.keyed, task, store, self.sink.open(task));
            let tail = EventTimeOperator::<_, _, true>::new(
                task,
                &self.event_time,
                self.idle_after,
                watermark,
                keyed,
            );
            run_task(input, task, &self.stages, tail).await.into()
        })
    }
}

async fn load_state<A: Send + 'static, T: Send>(
    input: &mut TaskInput,
    values: &Arc<StateCodec<A>>,
    keep_for: Option<i64>,
    held: Option<HeldCodec<T>>,
) -> Result<StateStore<A, T>, TaskEnd> {
    let stateless = || TaskEnd::Failed(Error::invalid("the task was started without its state"));
    let (restored, task) = (input.restored.take().ok_or_else(stateless)?, &*input.task);
    let loading = StateStore::load(
        restored,
        values,
        keep_for,
        Extras::new(&task.step_state, held),
        &task.partition,
    );
    loading.await.map_err(TaskEnd::Failed)?.ok_or(TaskEnd::Drained)
}
