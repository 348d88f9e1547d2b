//! Deadlines from users' time limits.

use std::time::Duration;

use tokio::time::Instant;

/// As good as no limit. `Duration::MAX` would overflow the clock.
const LONGEST_LIMIT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// The moment at which `limit` runs out, if it starts now.
pub(crate) fn after(limit: Duration) -> Instant {
    from(Instant::now(), limit)
}

/// Waits for ever if there is no deadline.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// The moment at which `limit` runs out, if it began at `start`.
pub(crate) fn from(start: Instant, limit: Duration) -> Instant {
    start + bounded(limit)
}

/// A limit that can be added to the clock.
pub(crate) fn bounded(limit: Duration) -> Duration {
    limit.min(LONGEST_LIMIT)
}
