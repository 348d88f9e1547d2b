//! The metrics of a partition that a member holds.

use anabranch_core::{Commit, Timestamp};
use metrics::{Counter, Gauge};

use crate::metrics::{Labels, catalog};
use crate::pipeline::Progress;
use crate::stream::SharedStream;

pub(super) struct Report {
    handled: RunningTotal,
    filtered: RunningTotal,
    in_flight: Gauge,
    lag_events: Gauge,
    lag_seconds: Gauge,
    committed: Gauge,
    active: Gauge,
    parked: Gauge,
    /// A position whose event the pipeline had not fetched, and when that event was stored.
    looked_up: Option<(u64, Timestamp)>,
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
            looked_up: None,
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

    /// Whatever is wrong with the partition, the pipeline meets it too and says so.
    pub(super) async fn lag(&mut self, stream: &SharedStream, partition: u32, progress: &Progress) {
        let Ok(bounds) = stream.bounds(partition).await else { return };
        let (position, fetched_at) = (progress.resume_at(), progress.oldest_unfinished());
        let events = bounds.lag_from(position);
        self.lag_events.set(events as f64);
        let stored_at = match (fetched_at, self.looked_up) {
            _ if events == 0 => return self.lag_seconds.set(0),
            (Some(stored_at), _) => stored_at,
            (None, Some((of, stored_at))) if of == position => stored_at,
            (None, _) => {
                // An event that cannot be read is at least as old as this moment.
                let (_, stored_at) = self.looked_up.insert((position, stream.now()));
                if let Ok(Some(found)) = stream.next_timestamp(partition, position, bounds).await {
                    *stored_at = found;
                }
                *stored_at
            }
        };
        self.lag_seconds.set(stream.now().since(stored_at));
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
