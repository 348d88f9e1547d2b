//! Timing rounds, and summing them up.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::ALLOCATOR;
use crate::shared::{median, scratch_dir};
use crate::workload::Workload;

/// How long a row runs.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub(crate) events: usize,
    pub(crate) body_bytes: usize,
    pub(crate) rounds: usize,
}

/// Sets itself up in an empty folder, runs the workload under a [`Stopwatch`], and checks the totals.
pub(crate) type Contender = fn(&Workload, &Path) -> Result<Lap>;

pub(crate) struct Stopwatch {
    began: Instant,
    allocations_before: usize,
}

pub(crate) struct Lap {
    time: Duration,
    allocations: usize,
}

impl Lap {
    /// The share of one, if it has done the workload so many times.
    pub(crate) fn shared_by(self, times: u32) -> Self {
        Self { time: self.time / times, allocations: self.allocations / times as usize }
    }

    /// The time of all the cores that it had.
    pub(crate) fn on_cores(self, cores: u32) -> Self {
        Self { time: self.time * cores, ..self }
    }
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { allocations_before: allocations(), began: Instant::now() }
    }

    pub(crate) fn stop(self) -> Lap {
        Lap { time: self.began.elapsed(), allocations: allocations() - self.allocations_before }
    }
}

/// Of all threads.
fn allocations() -> usize {
    let counts = ALLOCATOR.stats();
    counts.allocations + counts.reallocations
}

/// What is on the heap now.
pub(crate) fn allocated_bytes() -> f64 {
    let counts = ALLOCATOR.stats();
    counts.bytes_allocated as f64 - counts.bytes_deallocated as f64
}

/// Medians over the rounds, apart from the range.
pub(crate) struct Comparison {
    pub(crate) our_rate: f64,
    pub(crate) baseline_rate: f64,
    pub(crate) ratio: f64,
    pub(crate) lowest_ratio: f64,
    pub(crate) highest_ratio: f64,
    pub(crate) allocations_per_1000_events: f64,
}

pub(crate) fn compare(ours: Contender, baseline: Contender, scale: Scale) -> Result<Comparison> {
    let workload = Workload::generate(scale);
    let run = |contender: Contender| contender(&workload, scratch_dir()?.path());
    // One round is thrown away, since it pays for fresh pages.
    let mut rounds = Vec::new();
    for _ in 0..=scale.rounds {
        rounds.push((run(ours)?, run(baseline)?));
    }
    let rounds = rounds[1..].iter();
    let rate = |lap: &Lap| scale.events as f64 / lap.time.as_secs_f64();
    let ratios = rounds.clone().map(|(ours, baseline)| rate(ours) / rate(baseline));
    let allocations = |lap: &Lap| lap.allocations as f64 * 1000.0 / scale.events as f64;
    Ok(Comparison {
        our_rate: median(rounds.clone().map(|(ours, _)| rate(ours))),
        baseline_rate: median(rounds.clone().map(|(_, baseline)| rate(baseline))),
        ratio: median(ratios.clone()),
        lowest_ratio: ratios.clone().fold(f64::INFINITY, f64::min),
        highest_ratio: ratios.fold(0.0, f64::max),
        allocations_per_1000_events: median(rounds.map(|(ours, _)| allocations(ours))),
    })
}
