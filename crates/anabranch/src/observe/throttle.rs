//! In an outage every event fails, and the log should stay readable.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// Spaces one sort of warning.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    /// Whether it is time for a warning. If so, the caller is taken to give it.
    pub(crate) fn is_due(&self) -> bool {
        let (now, mut warned_at) = (Instant::now(), self.0.lock());
        let is_due = warned_at.is_none_or(|at| now - at >= WARNING_INTERVAL);
        if is_due {
            *warned_at = Some(now);
        }
        is_due
    }
}
