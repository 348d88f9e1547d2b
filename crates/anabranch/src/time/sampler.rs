//! Reading the clock about once a millisecond instead of once per event.

use std::time::Duration;

use tokio::time::Instant;

const READING_INTERVAL: Duration = Duration::from_millis(1);

/// Bounds how long a handler that turns slow goes unnoticed.
const MAX_STRIDE: usize = 512;

/// How long a pipeline that never has to wait may keep a worker thread.
const TURN: Duration = Duration::from_millis(5);

pub(crate) struct ClockSampler {
    stride: usize,
    countdown: usize,
    last_reading: Instant,
    turn_began: Instant,
}

impl ClockSampler {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self { stride: 1, countdown: 1, last_reading: now, turn_began: now }
    }

    /// Counts an event, and reads the clock if it is time to.
    #[inline]
    pub(crate) fn tick(&mut self) -> Option<Instant> {
        self.countdown -= 1;
        (self.countdown == 0).then(|| self.read_clock())
    }

    /// Makes the next event a reading, since time may have passed in waiting for it.
    pub(crate) fn read_next(&mut self) {
        self.countdown = 1;
    }

    fn read_clock(&mut self) -> Instant {
        let now = Instant::now();
        let took = now - std::mem::replace(&mut self.last_reading, now);
        self.stride = count_fitting(self.stride, took, READING_INTERVAL).clamp(1, MAX_STRIDE);
        self.countdown = self.stride;
        now
    }

    /// Whether other tasks should run at `time`.
    pub(crate) fn is_turn_over_at(&self, time: Instant) -> bool {
        time - self.turn_began >= TURN
    }

    /// Call it once other tasks have had the thread. Returns the time.
    pub(crate) fn begin_turn(&mut self) -> Instant {
        self.turn_began = Instant::now();
        self.turn_began
    }
}

/// How many events should take `target`, if `count` of them `took` so long. It at most doubles.
pub(crate) fn count_fitting(count: usize, took: Duration, target: Duration) -> usize {
    (count as f64 * target.div_duration_f64(took).min(2.0)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_shrink_at_once_and_grow_by_doubling() {
        let millis = Duration::from_millis;
        let resized = [0, 1, 10, 40, 5000].map(|took| count_fitting(100, millis(took), millis(10)));
        assert_eq!(resized, [200, 200, 100, 25, 0]);
    }
}
