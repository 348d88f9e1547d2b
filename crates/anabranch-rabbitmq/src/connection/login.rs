//! Keeping an open connection logged in with credentials that change.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Result;
use tokio::sync::watch;
use tokio::time::sleep;

use super::multiplexer::Multiplexer;
use crate::credentials::SecretUpdates;
use crate::retry::unavailable;
use crate::wire::{Code, Request};

/// Once a token has expired, the broker refuses every request as if permissions were missing. Up to
/// a second passes before it closes the connection.
const CLOSING_TIME: Duration = Duration::from_millis(1500);

/// Changes whenever the broker accepts a new secret on one connection.
pub(super) struct RenewedLogin(watch::Receiver<()>);

impl RenewedLogin {
    /// Sends each new secret until the connection closes. The answer has no time limit, because
    /// the request may wait behind events that the broker is slow to read.
    pub(super) fn start(mux: &Arc<Multiplexer>, mut updates: SecretUpdates) -> Self {
        let (accepted, login) = watch::channel(());
        let (mux, closed) = (Arc::clone(mux), mux.closed.clone());
        tokio::spawn(closed.run_until_cancelled_owned(async move {
            while let Some(secret) = updates.next().await {
                let response = &secret.plain_response();
                let request = Request::SaslAuthenticate { mechanism: "PLAIN", response };
                match mux.ask(request, None).await {
                    Ok(answer) if answer.code == Code::OK => accepted.send_replace(()),
                    _ => drop(mux.close("the broker refused its new credentials")),
                }
            }
        }));
        Self(login)
    }

    /// The login as it is now, to judge the answer to a request that is about to be sent.
    pub(super) fn snapshot(&self) -> LoginSnapshot {
        let mut renewals = self.0.clone();
        renewals.mark_unchanged();
        LoginSnapshot { renewals }
    }
}

pub(super) struct LoginSnapshot {
    renewals: watch::Receiver<()>,
}

impl LoginSnapshot {
    /// Succeeds if a refusal was really about permissions. If an expired token may have caused it,
    /// this gives a transient error. The token's stated lifetime is no help, since a callback may
    /// give an old token.
    pub(super) async fn rule_out_expiry(mut self, mux: &Multiplexer) -> Result<()> {
        tokio::select! {
            biased;
            () = mux.closed.cancelled() => Err(mux.close("it was closed")),
            Ok(()) = self.renewals.changed() => {
                Err(unavailable("the broker refused a request just before the login was renewed"))
            }
            () = sleep(CLOSING_TIME) => Ok(()),
        }
    }
}
