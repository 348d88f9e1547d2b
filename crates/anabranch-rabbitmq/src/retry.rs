//! Trying again after transient failures, and tracking which tasks are doing so.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Pauses that double, with jitter so that clients do not come back in step.
pub(crate) struct Backoff {
    pause: Duration,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self { pause: SHORTEST_PAUSE }
    }

    pub(crate) async fn pause(&mut self) {
        sleep(self.pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
    }
}

/// A transient failure, after which trying again makes sense.
pub(crate) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

pub(crate) fn is_transient(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::DiskFull)
}

/// Starts no new try after `limit`.
pub(crate) async fn for_up_to<T, F>(limit: Duration, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let (began, mut backoff) = (Instant::now(), Backoff::new());
    loop {
        match attempt().await {
            Err(error) if is_transient(&error) && began.elapsed() < limit => backoff.pause().await,
            outcome => return outcome,
        }
    }
}

/// What keeps a stream's readers, writers and members waiting.
pub(crate) struct Outages {
    stream: String,
    last_id: AtomicU64,
    causes: Mutex<BTreeMap<u64, Error>>,
}

impl Outages {
    pub(crate) fn new(stream: &str) -> Self {
        Self { stream: stream.into(), last_id: AtomicU64::new(0), causes: Mutex::default() }
    }

    pub(crate) fn any(&self) -> Option<Error> {
        self.causes.lock().values().next().cloned()
    }

    pub(crate) fn attempts(&self) -> Attempts<'_> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed);
        Attempts { outages: self, id, backoff: Backoff::new(), cause: None, recovered_at: None }
    }
}

/// The tries of one task. It counts as an outage from a failure until it recovers or is dropped.
pub(crate) struct Attempts<'a> {
    outages: &'a Outages,
    id: u64,
    backoff: Backoff,
    cause: Option<Error>,
    recovered_at: Option<Instant>,
}

impl Attempts<'_> {
    pub(crate) fn cause(&self) -> Option<&Error> {
        self.cause.as_ref()
    }

    /// Pauses before the next try, or gives the error back if another is no use.
    pub(crate) async fn failed(&mut self, error: Error) -> Result<()> {
        if !is_transient(&error) {
            return Err(error);
        }
        // Reset the backoff only after a recovery that has lasted.
        if self.recovered_at.take().is_some_and(|at| at.elapsed() > LONGEST_PAUSE) {
            self.backoff = Backoff::new();
        }
        self.record_outage(error);
        self.backoff.pause().await;
        Ok(())
    }

    pub(crate) fn record_outage(&mut self, cause: Error) {
        let mut causes = self.outages.causes.lock();
        let is_news = causes.is_empty();
        causes.insert(self.id, cause.clone());
        drop(causes);
        if is_news {
            tracing::warn!(stream = self.outages.stream, "{cause}; trying again");
        }
        self.cause = Some(cause);
    }

    pub(crate) fn recovered(&mut self) {
        if self.cause.take().is_some() {
            self.recovered_at = Some(Instant::now());
            self.outages.causes.lock().remove(&self.id);
        }
    }
}

impl Drop for Attempts<'_> {
    fn drop(&mut self) {
        self.recovered();
    }
}
