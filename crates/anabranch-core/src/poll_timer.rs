//! Deadlines for work that is repeated for as long as a partition is open.

use std::time::Duration;

use tokio::time::Instant;

const GRID: Duration = Duration::from_millis(50);

/// Puts deadlines on a coarse grid. Thousands of idle partitions then wake the process a few times a
/// second, where each would otherwise wake it by itself.
#[derive(Clone, Copy, Debug)]
pub struct PollTimer {
    origin: Instant,
}

impl PollTimer {
    /// The grid begins now.
    pub fn start() -> Self {
        Self { origin: Instant::now() }
    }

    /// At most `interval` from now, and at least three quarters of it.
    pub fn after(self, interval: Duration) -> Instant {
        let due = Instant::now() + interval;
        if interval < 4 * GRID {
            return due;
        }
        due - Duration::from_nanos_u128((due - self.origin).as_nanos() % GRID.as_nanos())
    }

    /// Waits until [`after`](Self::after).
    pub fn sleep(self, interval: Duration) -> tokio::time::Sleep {
        tokio::time::sleep_until(self.after(interval))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_intervals_end_on_the_grid_and_never_late() {
        let origin = Instant::now() - Duration::from_millis(1234);
        let (timer, second, before) =
            (PollTimer { origin }, Duration::from_secs(1), Instant::now());
        let due = timer.after(second);
        assert_eq!((due - origin).as_nanos() % GRID.as_nanos(), 0);
        assert!(before + second - GRID < due && due <= Instant::now() + second);
        assert!(timer.after(GRID) >= before + GRID);
    }
}
