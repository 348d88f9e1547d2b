//! The metrics and the health of a partition that a member holds.

use std::time::Duration;

use anabranch_core::{Age, Commit, Error, ErrorKind};
use metrics::Gauge;
use tokio::time::Instant;

use super::member::Status;
use crate::context::{Controls, Options, Progress};
use crate::observe::Labels;
use crate::observe::metrics::catalog;

pub(super) const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Report {
    in_flight: Gauge,
    committed: Gauge,
    active: Gauge,
    parked: Gauge,
    /// Where the partition stood at the last look, and since when work has been waiting there.
    position: u64,
    waiting_since: Instant,
}

impl Report {
    pub(super) fn open(labels: &Labels) -> Self {
        let report = Self {
            in_flight: labels.gauge(catalog::IN_FLIGHT_EVENTS),
            committed: labels.gauge(catalog::COMMITTED_OFFSET),
            active: labels.gauge(catalog::PARTITION_ACTIVE),
            parked: labels.gauge(catalog::PARTITION_PARKED),
            position: 0,
            waiting_since: Instant::now(),
        };
        // Present from the start, so that a rate over it sees the first gap.
        labels.counter(catalog::RETENTION_SKIPPED).increment(0);
        labels.counter(catalog::HANDOVERS).increment(1);
        report.active.set(1);
        report
    }

    pub(super) fn counts(&self, progress: &Progress, is_running: bool) {
        progress.report_counts();
        self.in_flight.set(if is_running { progress.in_flight() as f64 } else { 0.0 });
    }

    /// What a partition that is not parked has been doing since the last call.
    pub(super) fn activity(
        &mut self,
        options: &Options,
        controls: &Controls,
        progress: &Progress,
        is_starting: bool,
    ) -> Status {
        let position = progress.resume_at();
        let has_moved = std::mem::replace(&mut self.position, position) != position;
        let has_moved = controls.take_restore_step() || has_moved;
        let has_work = is_starting || progress.in_flight() > 0;
        if has_moved || !has_work || options.paused.is_on() {
            self.waiting_since = Instant::now();
        }
        let waited = self.waiting_since.elapsed();
        if waited <= options.stuck_after.saturating_add(options.longest_hold) {
            return if has_work || has_moved || progress.oldest_unfinished().is_some() {
                Status::Busy
            } else {
                Status::Idle
            };
        }
        let message = format!(
            "it has not got past offset {position} for {}",
            Age::from(Duration::from_secs(waited.as_secs()))
        );
        // The failure that began the wait may have come just before the last look.
        let cause = controls.trouble_since(self.waiting_since - REPORT_INTERVAL);
        Status::Stuck(
            cause.into_iter().fold(
                Error::new(ErrorKind::TimedOut, message).with_offset(position),
                Error::caused_by,
            ),
        )
    }

    pub(super) fn commit(&self, commit: Commit) {
        self.committed.set(commit.resume_at as f64 - 1.0);
    }

    pub(super) fn set_parked(&self, is_parked: bool) {
        self.parked.set(u8::from(is_parked));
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
