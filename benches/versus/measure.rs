//! Timing rounds, and summing them up.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use stats_alloc::INSTRUMENTED_SYSTEM;

use crate::shared::{cores, cpu_time, median, scratch_dir};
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
    cpu_before: Duration,
    allocations_before: usize,
}

pub(crate) struct Lap {
    time: Duration,
    cpu: Duration,
    /// It is 0 unless the counting allocator is installed.
    pub(crate) allocations: usize,
}

impl Lap {
    /// The share of one, if it has done the workload so many times.
    pub(crate) fn shared_by(self, times: u32) -> Self {
        let Self { time, cpu, allocations } = self;
        Self { time: time / times, cpu: cpu / times, allocations: allocations / times as usize }
    }

    /// The time of all the cores that it had.
    pub(crate) fn on_all_cores(self) -> Self {
        Self { time: self.time * cores() as u32, ..self }
    }
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { allocations_before: allocations(), cpu_before: cpu_time(), began: Instant::now() }
    }

    pub(crate) fn stop(self) -> Lap {
        Lap {
            time: self.began.elapsed(),
            cpu: cpu_time() - self.cpu_before,
            allocations: allocations() - self.allocations_before,
        }
    }
}

/// Of all threads.
fn allocations() -> usize {
    let counts = INSTRUMENTED_SYSTEM.stats();
    counts.allocations + counts.reallocations
}

/// Runs `work` on a thread for each core, with that thread's number, and adds up what they return.
pub(crate) fn sum_on_all_cores(work: impl Fn(usize) -> Result<u64> + Sync) -> Result<u64> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads = Vec::from_iter((0..cores()).map(|core| scope.spawn(move || work(core))));
        threads.into_iter().map(|thread| thread.join().expect("it panicked")).sum()
    })
}

/// Medians over the rounds, apart from the range. Pairs are ours, and then the baseline's.
pub(crate) struct Comparison {
    pub(crate) rates: [f64; 2],
    pub(crate) cpu_nanos_per_event: [f64; 2],
    pub(crate) ratio: f64,
    pub(crate) lowest_ratio: f64,
    pub(crate) highest_ratio: f64,
}

pub(crate) fn compare(ours: Contender, baseline: Contender, scale: Scale) -> Result<Comparison> {
    let workload = Workload::generate(scale);
    let run = |contender: Contender| contender(&workload, scratch_dir()?.path());
    // One round is thrown away, since it pays for fresh pages.
    let mut rounds = Vec::new();
    for _ in 0..=scale.rounds {
        rounds.push([run(ours)?, run(baseline)?]);
    }
    let (rounds, events) = (rounds[1..].iter(), scale.events as f64);
    let medians = |figure: &dyn Fn(&Lap) -> f64| {
        [0, 1].map(|side| median(rounds.clone().map(|laps| figure(&laps[side]))))
    };
    let ratios = rounds.clone().map(|[ours, baseline]| baseline.time.div_duration_f64(ours.time));
    Ok(Comparison {
        rates: medians(&|lap| events / lap.time.as_secs_f64()),
        cpu_nanos_per_event: medians(&|lap| lap.cpu.as_nanos() as f64 / events),
        ratio: median(ratios.clone()),
        lowest_ratio: ratios.clone().fold(f64::INFINITY, f64::min),
        highest_ratio: ratios.fold(0.0, f64::max),
    })
}
