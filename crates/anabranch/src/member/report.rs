//! The metrics of a partition that a member holds.

use std::time::Duration;

use anabranch_core::Commit;
use metrics::{Counter, Gauge};

use crate::metrics::{Labels, catalog};
use crate::pipeline::Progress;

pub(super) const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Report {
    handled: RunningTotal,
    filtered: RunningTotal,
    in_flight: Gauge,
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
        for gauge in [&self.in_flight, &self.parked, &self.active] {
            gauge.set(0);
        }
    }
}
