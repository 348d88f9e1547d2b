//! The metrics of a partition that a member holds.

use anabranch_core::{Commit, Timestamp};
use metrics::{Counter, Gauge};

use crate::metrics::{Labels, catalog};
use crate::pipeline::Progress;

pub(super) struct Report {
    handled: RunningTotal,
    filtered: RunningTotal,
    in_flight: Gauge,
    lag_events: Gauge,
    lag_seconds: Gauge,
    committed: Gauge,
    active: Gauge,
    parked: Gauge,
}

/// Adds to a counter, which earlier owners have added to as well, what a total has grown by.
struct RunningTotal {
    counter: Counter,
    counted: u64,
}

impl RunningTotal {
    fn raise_to(&mut self, total: u64) {
        self.counter.increment(total - std::mem::replace(&mut self.counted, total));
    }
}

impl Report {
    pub(super) fn open(labels: &Labels) -> Self {
        let processed = |outcome| RunningTotal {
            counter: labels.with("outcome", outcome).counter(catalog::PROCESSED_EVENTS),
            counted: 0,
        };
        let report = Self {
            handled: processed("ok"),
            filtered: processed("filtered"),
            in_flight: labels.gauge(catalog::IN_FLIGHT_EVENTS),
            lag_events: labels.gauge(catalog::LAG_EVENTS),
            lag_seconds: labels.gauge(catalog::LAG_SECONDS),
            committed: labels.gauge(catalog::COMMITTED_OFFSET),
            active: labels.gauge(catalog::PARTITION_ACTIVE),
            parked: labels.gauge(catalog::PARTITION_PARKED),
        };
        // Present from the start, so that a rate over it sees the first gap.
        labels.counter(catalog::RETENTION_SKIPPED).increment(0);
        labels.counter(catalog::HANDOVERS).increment(1);
        report.active.set(1);
        report
    }

    pub(super) fn counts(&mut self, progress: &Progress, is_running: bool) {
        let counts = progress.counts();
        self.handled.raise_to(counts.handled);
        self.filtered.raise_to(counts.filtered);
        let unfinished = counts.started.saturating_sub(counts.handled + counts.filtered);
        self.in_flight.set(if is_running { unfinished as f64 } else { 0.0 });
    }

    pub(super) fn lag(&self, events: u64, oldest: Option<Timestamp>, now: Timestamp) {
        self.lag_events.set(events as f64);
        self.lag_seconds.set(now.since(oldest.filter(|_| events > 0).unwrap_or(now)));
    }

    pub(super) fn commit(&self, commit: Commit) {
        self.committed.set(commit.resume_at as f64 - 1.0);
    }

    pub(super) fn park(&self) {
        self.parked.set(1);
    }
}

impl Drop for Report {
    /// The next owner reports from here on, perhaps from another process.
    fn drop(&mut self) {
        for gauge in
            [&self.in_flight, &self.lag_events, &self.lag_seconds, &self.parked, &self.active]
        {
            gauge.set(0);
        }
    }
}
