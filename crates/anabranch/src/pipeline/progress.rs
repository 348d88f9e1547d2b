//! What a partition's pipeline tells its owner, with plain stores and no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anabranch_core::{Error, ErrorKind, Result, Timestamp};
use metrics::Histogram;
use tokio_util::sync::CancellationToken;

use super::flow::{Mark, Sample};
use crate::metrics::{Labels, catalog};
use crate::stream::SharedStream;

const NO_TIMESTAMP: u64 = u64::MAX;

// Its own cache lines, since it is written for every event.
#[repr(align(128))]
pub(crate) struct Progress {
    resume_at: AtomicU64,
    oldest_unfinished: AtomicU64,
    started: AtomicU64,
    handled: AtomicU64,
    filtered: AtomicU64,
    /// A copy of `stop_requested`, which takes a lock to ask.
    must_stop: AtomicBool,
    stop_requested: CancellationToken,
    is_cut_off: AtomicBool,
    stream: Arc<SharedStream>,
    handler_seconds: Histogram,
    end_to_end_seconds: Histogram,
}

/// Counts of the source's events since the partition was gained.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) started: u64,
    /// Finished, with an output that reached the sink.
    pub(crate) handled: u64,
    /// Finished without one.
    pub(crate) filtered: u64,
}

impl Progress {
    pub(crate) fn new(stream: Arc<SharedStream>, group: &Labels) -> Self {
        Self {
            resume_at: AtomicU64::new(0),
            oldest_unfinished: AtomicU64::new(NO_TIMESTAMP),
            started: AtomicU64::new(0),
            handled: AtomicU64::new(0),
            filtered: AtomicU64::new(0),
            must_stop: AtomicBool::new(false),
            stop_requested: CancellationToken::new(),
            is_cut_off: AtomicBool::new(false),
            stream,
            handler_seconds: group.histogram(catalog::HANDLER_SECONDS),
            end_to_end_seconds: group.histogram(catalog::END_TO_END_SECONDS),
        }
    }

    pub(crate) fn begin_at(&self, offset: u64) {
        self.resume_at.store(offset, Ordering::Release);
    }

    /// Every event below this offset is finished.
    pub(crate) fn resume_at(&self) -> u64 {
        self.resume_at.load(Ordering::Acquire)
    }

    /// When the oldest unfinished event was stored, if it has been fetched.
    pub(crate) fn oldest_unfinished(&self) -> Option<Timestamp> {
        let stored_at = self.oldest_unfinished.load(Ordering::Relaxed);
        (stored_at != NO_TIMESTAMP).then_some(Timestamp(stored_at))
    }

    pub(crate) fn counts(&self) -> Counts {
        Counts {
            handled: self.handled.load(Ordering::Relaxed),
            filtered: self.filtered.load(Ordering::Relaxed),
            started: self.started.load(Ordering::Relaxed),
        }
    }

    /// Asks the pipeline to start no more events, finish the rest, and return.
    pub(crate) fn request_stop(&self) {
        self.must_stop.store(true, Ordering::Relaxed);
        self.stop_requested.cancel();
    }

    #[inline]
    pub(crate) fn must_stop(&self) -> bool {
        self.must_stop.load(Ordering::Relaxed)
    }

    pub(crate) async fn wait_for_stop(&self) {
        if !self.must_stop() {
            self.stop_requested.cancelled().await;
        }
    }

    /// Aborting the task is not enough: that needs a handler that waits, and never reaches rayon.
    pub(crate) fn cut_off(&self) {
        self.is_cut_off.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Ordering::Relaxed)
    }

    /// Asked before users' code gets an event that was already on its way.
    #[inline]
    pub(super) fn check_not_cut_off(&self) -> Result<()> {
        if self.is_cut_off() { Err(cut_off_error()) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn set_started(&self, events: u64) {
        self.started.store(events, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn finish_up_to(&self, mark: &Mark, handled: u64) {
        let oldest = mark.next_stored_at.map_or(NO_TIMESTAMP, |stored_at| stored_at.0);
        self.oldest_unfinished.store(oldest, Ordering::Relaxed);
        self.handled.store(handled, Ordering::Relaxed);
        self.filtered.store(mark.events - handled, Ordering::Relaxed);
        self.resume_at.store(mark.resume_at, Ordering::Release);
    }

    #[cold]
    pub(super) fn record(&self, sample: Sample) {
        self.handler_seconds.record(sample.started_at.elapsed());
        self.end_to_end_seconds.record(self.stream.now().since(sample.stored_at));
    }
}

#[cold]
fn cut_off_error() -> Error {
    Error::new(ErrorKind::Closed, "the partition has been given up")
}
