//! What the operators of one task share.

use std::sync::Arc;

use anabranch_core::Result;
use futures_util::future::Either;

use crate::Failure;
use crate::context::{PartitionContext, Progress, TaskSource};
use crate::failure::{PoisonEvent, guard_async};
use crate::observe::Throttle;
use crate::output::{Outbox, OutputWriter, ReplayGuard, WriterFactory, Writers};

/// A task is one pass over a partition's events, or in a redrive over its dead letters.
pub struct TaskContext {
    pub(crate) partition: Arc<PartitionContext>,
    pub(crate) source: Arc<TaskSource>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) writer: Arc<dyn OutputWriter>,
    pub(crate) replay: ReplayGuard,
    /// The event that made the last task roll back.
    pub(super) poison: Option<PoisonEvent>,
    pub(super) dead_letter_warnings: Throttle,
}

impl TaskContext {
    /// For a task that starts where `progress` stands.
    pub(crate) async fn open(
        source: Arc<TaskSource>,
        progress: Arc<Progress>,
        writer_factory: &dyn WriterFactory,
        poison: Option<PoisonEvent>,
    ) -> Result<Arc<Self>> {
        let (writers, start) = (Writers::new(&source), progress.resume_at());
        let replay = ReplayGuard::open(&writers, start).await?;
        let outbox = Outbox::new(writers, &progress);
        Ok(Arc::new(Self {
            partition: Arc::clone(&source.partition),
            writer: writer_factory.open(&source, start, Arc::clone(&outbox)),
            dead_letter_warnings: Throttle::default(),
            source,
            progress,
            outbox,
            replay,
            poison,
        }))
    }

    /// Makes an async call of users' code, within the time limit.
    #[inline]
    pub(crate) fn call<T, F, C>(
        &self,
        call: C,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, F, C>
    where
        C: FnOnce() -> F,
        F: Future<Output = Result<T, Failure>>,
    {
        let running = guard_async(call);
        match self.partition.options.time_limit {
            None => Either::Left(running),
            Some(limit) => Either::Right(Box::pin(async move {
                let late =
                    |_| format!("it took over the time limit of {}", crate::Age::from(limit));
                tokio::time::timeout(limit, running).await.map_err(late)?
            })),
        }
    }
}
