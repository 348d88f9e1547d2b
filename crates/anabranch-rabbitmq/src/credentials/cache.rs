//! The last answer of the credentials callback, and when to call it again. All of a client's
//! connections share it, so a token server sees one call however many of them there are.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Age, Error, Result};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Callback, Issued, Secret};
use crate::retry::unavailable;

/// The least time between two calls. It doubles while calls fail or their answers are refused.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct CredentialCache {
    callback: Callback,
    time_limit: Duration,
    /// Held during a call.
    calling: Arc<Mutex<()>>,
    state: watch::Sender<State>,
}

struct State {
    /// What new connections log in with.
    latest: Option<Arc<Secret>>,
    /// What open connections should have. It follows `latest` once that is safe to send.
    approved: Option<Arc<Secret>>,
    expires_at: Option<Instant>,
    is_refused: bool,
    /// Why the last call failed, if it did.
    failure: Option<Error>,
    /// When to call next. `None` means after a refusal.
    due_at: Option<Instant>,
    paused_until: Instant,
    pause: Duration,
}

impl CredentialCache {
    pub(crate) fn new(callback: Callback, time_limit: Duration) -> Arc<Self> {
        let state = State {
            latest: None,
            approved: None,
            expires_at: None,
            is_refused: false,
            failure: None,
            due_at: Some(Instant::now()),
            paused_until: Instant::now(),
            pause: SHORTEST_PAUSE,
        };
        let (calling, state) = (Arc::default(), watch::Sender::new(state));
        Arc::new(Self { callback, time_limit, calling, state })
    }

    /// The secret for a new connection. If the callback fails, this is the last one that it gave,
    /// since only the broker knows whether that still holds.
    pub(crate) async fn get(self: &Arc<Self>) -> Result<Arc<Secret>> {
        if !self.state.borrow().is_usable() {
            self.call_if_due().await;
        }
        let state = self.state.borrow();
        let stopped = || unavailable("the runtime of the credentials callback has stopped");
        state.latest.clone().ok_or_else(|| state.failure.clone().unwrap_or_else(stopped))
    }

    /// Schedules another call of the callback, unless `secret` has been replaced already.
    pub(crate) fn report_refusal(&self, secret: &Secret) {
        self.state.send_modify(|state| {
            if state.latest.as_ref().is_some_and(|latest| latest.serial == secret.serial) {
                (state.is_refused, state.due_at) = (true, Some(state.paused_until));
            }
        });
    }

    /// Why the last call failed, if it did.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.state.borrow().failure.clone()
    }

    /// Calls the callback whenever it is due, until there is a secret that is not yet approved.
    pub(crate) async fn next_unapproved(self: &Arc<Self>) -> Arc<Secret> {
        let mut changes = self.state.subscribe();
        loop {
            self.call_if_due().await;
            let due_at = {
                let state = changes.borrow_and_update();
                let approved = state.approved.as_ref().map(|approved| approved.serial);
                match &state.latest {
                    Some(latest) if Some(latest.serial) != approved => return Arc::clone(latest),
                    _ => state.due_at,
                }
            };
            tokio::select! {
                Some(()) = OptionFuture::from(due_at.map(sleep_until)) => {}
                _ = changes.changed() => {}
            }
        }
    }

    /// Makes the open connections send `secret`.
    pub(crate) fn approve(&self, secret: Arc<Secret>) {
        self.state.send_modify(|state| state.approved = Some(secret));
    }

    /// For a connection that has logged in with `secret`.
    pub(crate) fn updates_after(&self, secret: Arc<Secret>) -> SecretUpdates {
        SecretUpdates { state: self.state.subscribe(), last: secret }
    }

    async fn call_if_due(self: &Arc<Self>) {
        let is_due = || self.state.borrow().due_at.is_some_and(|at| at <= Instant::now());
        if !is_due() {
            return;
        }
        let (calling, cache) = (Arc::clone(&self.calling).lock_owned().await, Arc::clone(self));
        if is_due() {
            // In a task of its own, so that a caller who gives up does not waste the call.
            let call = tokio::spawn(async move {
                let outcome = cache.call().await;
                if let Err(failure) = &outcome {
                    tracing::warn!("{failure}");
                }
                cache.state.send_modify(|state| state.record(outcome));
                drop(calling);
            });
            let _ = call.await;
        }
    }

    async fn call(&self) -> Result<Issued> {
        let call = async { timeout(self.time_limit, (self.callback)()).await };
        match AssertUnwindSafe(call).catch_unwind().await {
            Ok(Ok(Ok(issued))) => Ok(issued),
            Ok(Ok(Err(cause))) => {
                Err(unavailable("the credentials callback failed").caused_by(cause))
            }
            Ok(Err(_)) => Err(unavailable(format!(
                "the credentials callback gave no answer within {}",
                Age::from(self.time_limit)
            ))),
            // The panic's message is left out, because `unwrap` may have put a secret in it.
            Err(_) => Err(unavailable("the credentials callback panicked")),
        }
    }
}

impl State {
    fn is_usable(&self) -> bool {
        let has_expired = self.expires_at.is_some_and(|at| at <= Instant::now());
        self.latest.is_some() && !self.is_refused && !has_expired
    }

    fn record(&mut self, outcome: Result<Issued>) {
        let now = Instant::now();
        // A failure long after the last pause has ended starts the backoff anew.
        let is_same_trouble = now < self.paused_until + LONGEST_PAUSE;
        let is_repeat = self.failure.is_some() && outcome.is_err() || self.is_refused;
        self.pause = match is_same_trouble && is_repeat {
            true => LONGEST_PAUSE.min(2 * self.pause),
            false => SHORTEST_PAUSE,
        };
        self.paused_until = now + self.pause;
        match outcome {
            Ok(issued) => self.keep(issued, now),
            Err(failure) => (self.failure, self.due_at) = (Some(failure), Some(self.paused_until)),
        }
    }

    fn keep(&mut self, Issued { user, password, lifetime }: Issued, now: Instant) {
        self.expires_at = lifetime.and_then(|lifetime| now.checked_add(lifetime));
        // Half of the lifetime is left for trying again.
        self.due_at = self.expires_at.map(|end| self.paused_until.max(now + (end - now) / 2));
        (self.is_refused, self.failure) = (false, None);
        let secret = match self.latest.take() {
            Some(latest) if latest.user == user && latest.password == password => latest,
            Some(latest) => Secret::numbered(latest.serial + 1, user, password),
            None => Arc::clone(self.approved.insert(Secret::numbered(0, user, password))),
        };
        self.latest = Some(secret);
    }
}

/// The secrets that one open connection should send.
pub(crate) struct SecretUpdates {
    state: watch::Receiver<State>,
    last: Arc<Secret>,
}

impl SecretUpdates {
    /// `None` once the client is gone. Another user's secret is left out, because the broker would
    /// close the connection over it.
    pub(crate) async fn next(&mut self) -> Option<Arc<Secret>> {
        let last = &self.last;
        let is_next = |new: &Arc<Secret>| new.serial > last.serial && new.user == last.user;
        let waiting = self.state.wait_for(|state| state.approved.as_ref().is_some_and(is_next));
        let next = waiting.await.ok()?.approved.clone()?;
        self.last = Arc::clone(&next);
        Some(next)
    }
}
