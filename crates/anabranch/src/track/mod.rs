//! One pass over a partition's events, or over its dead letters when they are redriven: all that a
//! running pipeline shares with its owner, and the rules for which events run and what a failure
//! leads to.

mod controls;
mod hook;
mod judge;
mod outbox;
mod outlet;
mod post;
mod progress;
mod recall;
mod recorder;
mod restored_outputs;
mod restored_source;
mod screen;
mod sequence;
mod settings;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use futures_util::future::Either;
use metrics::Counter;
use tokio::sync::OnceCell;

pub(crate) use self::controls::{Allowance, Condemned, Controls, Setback};
pub use self::hook::Handover;
pub(crate) use self::hook::Hook;
pub(crate) use self::outbox::{Outbox, OutletId};
pub(crate) use self::outlet::Outlet;
pub(crate) use self::post::Post;
pub(crate) use self::progress::{HeldPoint, Mark, Point, Progress};
use self::recall::Recall;
pub(crate) use self::recorder::Recorder;
pub(crate) use self::restored_source::check_source_has;
pub(crate) use self::screen::Screen;
pub(crate) use self::settings::{Settings, StateSettings};
use crate::Failure;
use crate::failure::guard_async;
use crate::metrics::catalog;
use crate::stream::SharedStream;
use crate::throttle::Throttle;

pub struct Track {
    pub(crate) settings: Arc<Settings>,
    pub(crate) controls: Arc<Controls>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) outbox: Outbox,
    pub(crate) partition: u32,
    /// What is read: the group's stream, or its dead letters.
    pub(crate) source: Arc<SharedStream>,
    generation: OnceCell<u64>,
    recall: Recall,
    /// How many dead letters there have been since an event last succeeded.
    dead_in_a_row: AtomicU32,
    lowest_sequence: AtomicU64,
    retries: Counter,
    expired: Counter,
    late: Counter,
    dead_letters: Counter,
    late_warnings: Throttle,
    dead_letter_warnings: Throttle,
}

impl Track {
    /// It starts where `progress` stands.
    pub(crate) async fn open(
        Post { settings, controls, partition }: Post,
        progress: &Arc<Progress>,
        source: &Arc<SharedStream>,
    ) -> anabranch_core::Result<Arc<Self>> {
        let labels = settings.labels().partition(partition);
        let processed =
            |outcome| labels.with("outcome", outcome).counter(catalog::PROCESSED_EVENTS);
        let mut track = Self {
            settings,
            controls,
            progress: Arc::clone(progress),
            outbox: Outbox::default(),
            partition,
            source: Arc::clone(source),
            generation: OnceCell::new(),
            recall: Recall::default(),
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

    pub(crate) fn post(&self) -> Post {
        let (settings, controls) = (Arc::clone(&self.settings), Arc::clone(&self.controls));
        Post { settings, controls, partition: self.partition }
    }

    pub(crate) fn is_redrive(&self) -> bool {
        !Arc::ptr_eq(&self.source, &self.settings.stream)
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
        match self.settings.time_limit {
            None => Either::Left(running),
            Some(limit) => Either::Right(Box::pin(async move {
                let late =
                    |_| format!("it took over the time limit of {}", crate::Age::from(limit));
                tokio::time::timeout(limit, running).await.map_err(late)?
            })),
        }
    }
}
