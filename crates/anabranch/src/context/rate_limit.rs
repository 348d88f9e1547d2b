//! Spacing out a member's attempts.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::time::deadline;

/// Timers wake up late, so turns that were missed this recently are made up for.
const SLACK: Duration = Duration::from_millis(5);

pub(crate) struct RateLimit {
    interval: Duration,
    next_turn: Mutex<Option<Instant>>,
}

impl RateLimit {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, next_turn: Mutex::default() }
    }

    /// Books the next turn, and gives its time unless that has come.
    pub(crate) fn book(&self) -> Option<Instant> {
        let (now, mut next_turn) = (Instant::now(), self.next_turn.lock());
        let turn = next_turn.filter(|&turn| turn + SLACK >= now).unwrap_or(now);
        *next_turn = Some(deadline::from(turn, self.interval));
        (turn > now).then_some(turn)
    }
}
