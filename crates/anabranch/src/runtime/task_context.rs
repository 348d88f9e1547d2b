//! What the operators of one task share.

use std::sync::Arc;

use anabranch_core::{Result, Timestamp};
use futures_util::future::Either;
use parking_lot::Mutex;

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
    pub(super) skipped_outputs: Mutex<Option<SkippedOutputs>>,
    pub(super) dead_letter_warnings: Throttle,
}

/// The outputs of state that the last order to skip has applied to.
pub(super) struct SkippedOutputs {
    pub(super) offset: u64,
    pub(super) timestamp: Timestamp,
    pub(super) count: u64,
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
            skipped_outputs: Mutex::default(),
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
            // The second guard is for the drop of a call that is cut off.
            Some(limit) => Either::Right(Box::pin(guard_async(move || async move {
                let late =
                    |_| format!("it took over the time limit of {}", crate::Age::from(limit));
                tokio::time::timeout(limit, running).await.map_err(late)?
            }))),
        }
    }
}
