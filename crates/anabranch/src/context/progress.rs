//! What a partition's pipeline tells its owner, with plain stores and no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::{Batch, Timestamp};
use metrics::{Counter, Histogram};
use tokio::time::Instant;

use super::options::Options;
use crate::observe::metrics::catalog;
use crate::stream::SharedStream;

const NO_TIMESTAMP: u64 = u64::MAX;

/// A point between two events of the source.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub(crate) resume_at: u64,
    /// How many events lie before it.
    pub(crate) events: u64,
    /// When the event after this point was stored, if that has been fetched.
    pub(crate) next_stored_at: Option<Timestamp>,
    /// Present if the event before this point is being timed.
    pub(crate) sample: Option<Sample>,
}

impl Mark {
    #[inline]
    pub(crate) fn step_over(&mut self, batch: &Batch, index: usize, started_at: Option<Instant>) {
        let (span, next) = (&batch.spans()[index], batch.spans().get(index + 1));
        self.resume_at = span.offset + 1;
        self.events += 1;
        self.next_stored_at = next.map(|next| next.timestamp);
        self.sample = started_at.map(|started_at| Sample { started_at, stored_at: span.timestamp });
    }

    /// Moves over no event.
    pub(crate) fn move_to(&mut self, resume_at: u64, next_stored_at: Option<Timestamp>) {
        *self = Self { resume_at, next_stored_at, sample: None, events: self.events };
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    started_at: Instant,
    stored_at: Timestamp,
}

/// A mark, and what became of the events before it. Those that are in neither count have expired, or
/// are late or dead letters.
#[derive(Clone, Copy, Default)]
pub(crate) struct Point {
    pub(crate) mark: Mark,
    /// With an output that the sink has taken.
    pub(crate) handled: u64,
    /// With none.
    pub(crate) filtered: u64,
}

/// The point that is reached once a sink has let go of what it holds.
#[derive(Default)]
pub(crate) struct HeldPoint {
    latest: Option<Point>,
    samples: Vec<Sample>,
}

impl HeldPoint {
    /// Events with no output go on being timed while a sink waits, so their samples need a bound.
    const MAX_SAMPLES: usize = 1024;

    #[inline]
    pub(crate) fn hold(&mut self, point: &Point) {
        self.samples.extend(point.mark.sample.filter(|_| self.samples.len() < Self::MAX_SAMPLES));
        self.latest.insert(*point).mark.sample = None;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.latest.is_none()
    }

    /// Records the samples, and gives the point to pass on.
    pub(crate) fn release(self, progress: &Progress) -> Option<Point> {
        self.samples.into_iter().for_each(|sample| progress.record(sample));
        self.latest
    }
}

// Its own cache lines, since it is written for every event.
#[repr(align(128))]
pub(crate) struct Progress {
    resume_at: AtomicU64,
    /// Only with state: where its last checkpoint stands.
    checkpointed: Option<AtomicU64>,
    oldest_unfinished: AtomicU64,
    started: AtomicU64,
    finished: AtomicU64,
    handled: Total,
    filtered: Total,
    stream: Arc<SharedStream>,
    handler_seconds: Histogram,
    end_to_end_seconds: Histogram,
}

/// A count that is added to a counter now and then. Earlier owners have added to that as well.
struct Total {
    count: AtomicU64,
    reported: AtomicU64,
    counter: Counter,
}

impl Progress {
    pub(crate) fn new(options: &Options, partition: u32) -> Self {
        let group = options.labels();
        let [handled, filtered] = ["ok", "filtered"].map(|outcome| Total {
            count: AtomicU64::new(0),
            reported: AtomicU64::new(0),
            counter: group
                .partition(partition)
                .with("outcome", outcome)
                .counter(catalog::PROCESSED_EVENTS),
        });
        Self {
            resume_at: AtomicU64::new(0),
            checkpointed: options.state.as_ref().map(|_| AtomicU64::new(0)),
            oldest_unfinished: AtomicU64::new(NO_TIMESTAMP),
            started: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            handled,
            filtered,
            stream: Arc::clone(&options.stream),
            handler_seconds: group.histogram(catalog::HANDLER_SECONDS),
            end_to_end_seconds: group.histogram(catalog::END_TO_END_SECONDS),
        }
    }

    pub(crate) fn begin_at(&self, offset: u64) {
        self.resume_at.store(offset, Ordering::Release);
        self.note_checkpoint(offset);
        self.set_started(self.finished());
    }

    pub(crate) fn note_checkpoint(&self, resume_at: u64) {
        self.checkpointed.iter().for_each(|offset| offset.store(resume_at, Ordering::Release));
    }

    /// The offset that a next owner may resume at.
    pub(crate) fn committable(&self) -> u64 {
        self.checkpointed.as_ref().unwrap_or(&self.resume_at).load(Ordering::Acquire)
    }

    /// Every event below this offset is finished, and its outputs and dead letter are confirmed.
    pub(crate) fn resume_at(&self) -> u64 {
        self.resume_at.load(Ordering::Acquire)
    }

    /// When the oldest unfinished event was stored, if it has been fetched.
    pub(crate) fn oldest_unfinished(&self) -> Option<Timestamp> {
        let stored_at = self.oldest_unfinished.load(Ordering::Relaxed);
        (stored_at != NO_TIMESTAMP).then_some(Timestamp(stored_at))
    }

    /// Where a pipeline that starts now goes on.
    pub(crate) fn point(&self) -> Point {
        let mark = Mark { resume_at: self.resume_at(), events: self.finished(), ..Mark::default() };
        let [handled, filtered] =
            [&self.handled, &self.filtered].map(|total| total.count.load(Ordering::Relaxed));
        Point { mark, handled, filtered }
    }

    pub(crate) fn finished(&self) -> u64 {
        self.finished.load(Ordering::Relaxed)
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.started.load(Ordering::Relaxed).saturating_sub(self.finished())
    }

    pub(crate) fn report_counts(&self) {
        for Total { count, reported, counter } in [&self.handled, &self.filtered] {
            let count = count.load(Ordering::Relaxed);
            counter.increment(count.saturating_sub(reported.fetch_max(count, Ordering::Relaxed)));
        }
    }

    #[inline]
    pub(crate) fn set_started(&self, events: u64) {
        self.started.store(events, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn advance_to(&self, Point { mark, handled, filtered }: &Point) {
        let oldest = mark.next_stored_at.map_or(NO_TIMESTAMP, |stored_at| stored_at.0);
        self.oldest_unfinished.store(oldest, Ordering::Relaxed);
        self.handled.count.store(*handled, Ordering::Relaxed);
        self.filtered.count.store(*filtered, Ordering::Relaxed);
        self.finished.store(mark.events, Ordering::Relaxed);
        self.resume_at.store(mark.resume_at, Ordering::Release);
    }

    #[cold]
    pub(crate) fn record(&self, sample: Sample) {
        self.handler_seconds.record(sample.started_at.elapsed());
        self.end_to_end_seconds.record(self.stream.now().since(sample.stored_at));
    }
}
