//! A bound on the time that appends take on their callers' threads.
//!
//! An append on the caller's thread has the lowest latency. But a sender on that thread cannot go on
//! meanwhile, so its batches would stay small however fast it could send. And when the kernel makes
//! writers wait for the disk, no task on that thread would run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// When appends have taken most of one thread's period, none runs inline for a while, and batches can grow.
const PERIOD: Duration = Duration::from_millis(10);
const MOST_PER_PERIOD: Duration = Duration::from_millis(7);
const PAUSE: Duration = Duration::from_millis(100);

/// An append that takes longer has waited for the disk or a core. A pause of ten times as long follows.
const STALL: Duration = Duration::from_millis(2);

thread_local! {
    /// When this thread's period began, and what has been spent in it.
    static SPENT: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

pub(crate) struct InlineBudget {
    paused_until: Mutex<Instant>,
}

impl InlineBudget {
    pub(crate) fn new() -> Self {
        Self { paused_until: Mutex::new(Instant::now()) }
    }

    pub(crate) fn allows(&self, now: Instant) -> bool {
        *self.paused_until.lock() <= now
    }

    pub(crate) fn spend(&self, began_at: Instant, took: Duration) {
        let current = SPENT.take().filter(|&(start, _)| began_at < start + PERIOD);
        let (start, spent) = current.unwrap_or((began_at, Duration::ZERO));
        let pause = match spent + took {
            _ if took > STALL => 10 * took,
            spent if spent > MOST_PER_PERIOD => PAUSE,
            spent => return SPENT.set(Some((start, spent))),
        };
        let mut paused_until = self.paused_until.lock();
        *paused_until = (began_at + took + pause).max(*paused_until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a second's appends run inline, if each takes so many µs and they begin `gap` µs apart.
    fn inline_of(micros: u64, gap: usize) -> usize {
        SPENT.set(None);
        let (budget, start) = (InlineBudget::new(), Instant::now());
        let times = (0..1_000_000).step_by(gap).map(|at| start + Duration::from_micros(at));
        let inline = times.filter(|&at| budget.allows(at));
        inline.map(|at| budget.spend(at, Duration::from_micros(micros))).count()
    }

    #[test]
    fn appends_with_gaps_all_run_inline_and_few_of_those_back_to_back() {
        assert_eq!((inline_of(10, 20), inline_of(10, 10)), (50_000, 10 * 701));
    }

    #[test]
    fn appends_that_stall_take_a_tenth_of_the_time() {
        assert_eq!(inline_of(10_000, 10_000), 10);
    }
}
