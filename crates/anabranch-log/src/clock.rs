//! The clock that stamps events and heartbeats.

use std::time::SystemTime;

use anabranch_core::Timestamp;
use tokio::time::Instant;

/// A source of wall-clock time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Option<(SystemTime, Instant)>,
}

impl Clock {
    /// The system's clock, on which all processes agree.
    pub fn system() -> Self {
        Self { origin: None }
    }

    /// A clock that reads `now` now and then follows tokio's, which tests can pause and advance.
    pub fn following_tokio(now: SystemTime) -> Self {
        Self { origin: Some((now, Instant::now())) }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.origin.map_or_else(SystemTime::now, |(wall, instant)| wall + instant.elapsed()).into()
    }
}
