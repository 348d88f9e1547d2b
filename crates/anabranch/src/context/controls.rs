//! How a supervisor steers its partition's task.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anabranch_core::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::flag::Flag;

#[derive(Default)]
pub(crate) struct Controls {
    /// Asks the task to take no more events, finish those that it has started, and return.
    pub(crate) must_end: Flag,
    /// No other task will follow, so nothing may wait for an admin's command.
    pub(crate) must_stop: Flag,
    /// Dead letters are waiting to be redriven.
    pub(crate) must_redrive: Flag,
    /// When a stop will cut work off.
    cut_off_at: OnceLock<Instant>,
    /// Keeps users' code from getting more events. Aborting the task is not enough: that acts only
    /// when a handler awaits something, and never reaches rayon.
    pub(crate) is_cut_off: Flag,
    /// The offsets that an admin wants set aside.
    pub(crate) skip: watch::Sender<BTreeSet<u64>>,
    /// The offset at which an admin wants the failed outputs of state set aside.
    pub(crate) skip_outputs_at: watch::Sender<Option<u64>>,
    pub(crate) limit: Option<Arc<EventLimit>>,
}

impl Controls {
    pub(crate) fn new(limit: Option<Arc<EventLimit>>) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(crate) fn stop_by(&self, cut_off_at: Instant) {
        let _ = self.cut_off_at.set(cut_off_at);
        self.must_stop.set(true);
        self.must_end.set(true);
    }

    #[inline]
    pub(crate) fn may_take_one(&self) -> bool {
        !self.must_end.is_on() && self.is_allowed_one()
    }

    #[inline]
    pub(crate) fn is_allowed_one(&self) -> bool {
        let is_allowed = self.limit.as_deref().is_none_or(EventLimit::take_one);
        if !is_allowed {
            self.must_end.set(true);
        }
        is_allowed
    }

    /// Asked before users' code gets an event that was already on its way.
    #[inline]
    pub(crate) fn check_not_cut_off(&self) -> Result<()> {
        if self.is_cut_off.is_on() { Err(given_up()) } else { Ok(()) }
    }

    /// `None` if a stop came first, or has come.
    pub(crate) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        tokio::select! {
            biased;
            () = self.must_stop.wait_until(true) => Ok(None),
            outcome = work => outcome.map(Some),
        }
    }

    /// Waits for a retry. It fails with `cause` as soon as a stop would cut that off anyway.
    pub(crate) async fn sleep_until(&self, retry_at: Instant, cause: &Error) -> Result<()> {
        // A retry with no delay must not keep the thread.
        tokio::task::yield_now().await;
        tokio::select! {
            () = sleep_until(retry_at) => return Ok(()),
            () = self.must_stop.wait_until(true) => {}
        }
        if self.cut_off_at.get().is_some_and(|&cut_off_at| cut_off_at < retry_at) {
            return Err(cause
                .clone()
                .context("the drain time limit leaves no time for another attempt"));
        }
        sleep_until(retry_at).await;
        Ok(())
    }
}

#[cold]
fn given_up() -> Error {
    Error::new(ErrorKind::Closed, "the partition has been given up")
}

/// How many more events a member may take, over all its partitions.
pub(crate) struct EventLimit {
    left: AtomicU64,
    stop_member: CancellationToken,
}

impl EventLimit {
    pub(crate) fn new(events: u64, stop_member: CancellationToken) -> Self {
        if events == 0 {
            stop_member.cancel();
        }
        Self { left: AtomicU64::new(events), stop_member }
    }

    fn take_one(&self) -> bool {
        let order = Ordering::Relaxed;
        let before = self.left.fetch_update(order, order, |left| left.checked_sub(1));
        if before == Ok(1) {
            self.stop_member.cancel();
        }
        before.is_ok()
    }
}
