//! Timing rounds, and summing them up.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::ALLOCATOR;
use crate::workload::{EVENTS, Workload};

const ROUNDS: usize = 9;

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

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { allocations_before: allocations(), began: Instant::now() }
    }

    pub(crate) fn stop(self) -> Lap {
        Lap { time: self.began.elapsed(), allocations: allocations() - self.allocations_before }
    }
}

impl Lap {
    fn rate(&self) -> f64 {
        EVENTS as f64 / self.time.as_secs_f64()
    }
}

/// Of all threads.
fn allocations() -> usize {
    let counts = ALLOCATOR.stats();
    counts.allocations + counts.reallocations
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

pub(crate) fn compare(ours: Contender, baseline: Contender) -> Result<Comparison> {
    let workload = Workload::generate();
    let run = |contender: Contender| {
        // The system's temporary folder may be in memory.
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        contender(&workload, scratch.path())
    };
    // One round is thrown away, since it pays for fresh pages.
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        rounds.push((run(ours)?, run(baseline)?));
    }
    let sorted = |figure: fn(&(Lap, Lap)) -> f64| {
        let mut figures: Vec<_> = rounds[1..].iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let ratios = sorted(|(ours, baseline)| ours.rate() / baseline.rate());
    let allocations = sorted(|(ours, _)| ours.allocations as f64 * 1000.0 / EVENTS as f64);
    Ok(Comparison {
        our_rate: sorted(|(ours, _)| ours.rate())[ROUNDS / 2],
        baseline_rate: sorted(|(_, baseline)| baseline.rate())[ROUNDS / 2],
        ratio: ratios[ROUNDS / 2],
        lowest_ratio: ratios[0],
        highest_ratio: ratios[ROUNDS - 1],
        allocations_per_1000_events: allocations[ROUNDS / 2],
    })
}
