//! One pass over a partition's events, or over its dead letters when they are redriven: all that a
//! running pipeline shares with its owner, and the rules for which events run and what a failure
//! leads to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use anabranch_core::Result;
use futures_util::future::Either;
use metrics::Counter;
use tokio::sync::OnceCell;

use crate::Failure;
use crate::context::{Controls, Options, PartitionContext, Progress};
use crate::failure::guard_async;
use crate::observe::Throttle;
use crate::observe::metrics::catalog;
use crate::output::{Outbox, ReplayGuard};
use crate::stream::SharedStream;

pub struct TaskContext {
    pub(crate) options: Arc<Options>,
    pub(crate) controls: Arc<Controls>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) outbox: Outbox,
    pub(crate) partition: u32,
    /// What is read: the group's stream, or its dead letters.
    pub(crate) source: Arc<SharedStream>,
    pub(crate) generation: OnceCell<u64>,
    pub(crate) recall: ReplayGuard,
    /// How many dead letters there have been since an event last succeeded.
    pub(crate) dead_in_a_row: AtomicU32,
    pub(crate) lowest_sequence: AtomicU64,
    pub(crate) retries: Counter,
    pub(crate) expired: Counter,
    pub(crate) late: Counter,
    pub(crate) dead_letters: Counter,
    pub(crate) late_warnings: Throttle,
    pub(crate) dead_letter_warnings: Throttle,
}

impl TaskContext {
    /// It starts where `progress` stands.
    pub(crate) async fn open(
        PartitionContext { options, controls, partition }: PartitionContext,
        progress: &Arc<Progress>,
        source: &Arc<SharedStream>,
    ) -> anabranch_core::Result<Arc<Self>> {
        let labels = options.labels().partition(partition);
        let processed =
            |outcome| labels.with("outcome", outcome).counter(catalog::PROCESSED_EVENTS);
        let mut track = Self {
            options,
            controls,
            progress: Arc::clone(progress),
            outbox: Outbox::default(),
            partition,
            source: Arc::clone(source),
            generation: OnceCell::new(),
            recall: ReplayGuard::default(),
            dead_in_a_row: AtomicU32::new(0),
            lowest_sequence: AtomicU64::new(0),
            retries: labels.counter(catalog::RETRIES),
            expired: processed("expired"),
            late: processed("late"),
            dead_letters: processed("dead_letter"),
            late_warnings: Throttle::default(),
            dead_letter_warnings: Throttle::default(),
        };
        track.recall = track.recall().await?;
        Ok(Arc::new(track))
    }

    pub(crate) fn context(&self) -> PartitionContext {
        let (options, controls) = (Arc::clone(&self.options), Arc::clone(&self.controls));
        PartitionContext { options, controls, partition: self.partition }
    }

    pub(crate) fn is_redrive(&self) -> bool {
        !Arc::ptr_eq(&self.source, &self.options.stream)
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
        match self.options.time_limit {
            None => Either::Left(running),
            Some(limit) => Either::Right(Box::pin(async move {
                let late =
                    |_| format!("it took over the time limit of {}", crate::Age::from(limit));
                tokio::time::timeout(limit, running).await.map_err(late)?
            })),
        }
    }
}
