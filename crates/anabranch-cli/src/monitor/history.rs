//! What only a series of surveys can tell: rates, trends, and commits that stand still.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anabranch::GroupPartition;
use serde::Serialize;

/// Five minutes at the usual interval.
const POINTS: usize = 150;

/// Commits come about once a second, so a rate over one interval would jump.
const RATE_SAMPLES: usize = 4;

const LONGEST_HARMLESS_LAG: Duration = Duration::from_secs(30);
const LONGEST_HARMLESS_COMMIT_AGE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Serialize)]
pub(super) struct Point {
    /// Milliseconds since the Unix epoch.
    pub(super) at: i64,
    pub(super) rate: f64,
    pub(super) lag: u64,
}

#[derive(Default)]
pub(super) struct Trend {
    positions: VecDeque<(Instant, u64)>,
    pub(super) points: VecDeque<Point>,
}

impl Trend {
    /// `position` is a sum of offsets. If it falls, as after a reset, the rate starts anew.
    pub(super) fn add(&mut self, now: Instant, at: i64, position: u64, lag: u64) {
        if self.positions.back().is_some_and(|&(_, last)| last > position) {
            self.positions.clear();
        }
        if let Some(&(then, before)) = self.positions.front().filter(|(then, _)| *then < now) {
            let rate = (position - before) as f64 / (now - then).as_secs_f64();
            self.points.push_back(Point { at, rate, lag });
        }
        self.positions.push_back((now, position));
        self.positions.drain(..self.positions.len().saturating_sub(RATE_SAMPLES));
        self.points.drain(..self.points.len().saturating_sub(POINTS));
    }
}

/// A group's status on a partition, ordered from good to bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Status {
    CaughtUp,
    Working,
    Behind,
    Stalled,
    Overtaken,
}

/// A partition's commit, and since when events have been waiting behind it.
#[derive(Clone, Copy)]
pub(super) struct LastCommit(Option<u64>, Instant);

impl LastCommit {
    pub(super) fn after(earlier: Option<Self>, partition: &GroupPartition, now: Instant) -> Self {
        let is_same =
            |&Self(commit, _): &Self| commit == partition.committed() && partition.lag() > 0;
        earlier.filter(is_same).unwrap_or(Self(partition.committed(), now))
    }

    pub(super) fn status(self, partition: &GroupPartition, now: Instant) -> Status {
        match partition.lag_time() {
            _ if partition.overtaken_by() > 0 => Status::Overtaken,
            _ if partition.lag() == 0 => Status::CaughtUp,
            lag if lag <= LONGEST_HARMLESS_LAG => Status::Working,
            _ if now - self.1 <= LONGEST_HARMLESS_COMMIT_AGE => Status::Behind,
            _ => Status::Stalled,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_smoothed_and_survives_a_reset() {
        let (mut trend, start) = (Trend::default(), Instant::now());
        for (second, position) in (0..).zip([0, 100, 100, 300, 10, 30]) {
            trend.add(start + Duration::from_secs(second), 0, position, 0);
        }
        let rates: Vec<_> = trend.points.iter().map(|point| point.rate).collect();
        assert_eq!(rates, [100.0, 50.0, 100.0, 20.0]);
    }
}
