//! The task that asks for new credentials in time, and decides when open connections may send them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;
use crate::config::Login;
use crate::connection::Role;
use crate::credentials::{CredentialCache, Secret};

/// Between tries of a secret that cannot be sent yet.
const PAUSE: Duration = Duration::from_secs(2);

impl Cluster {
    /// Does nothing unless the credentials come from a callback. The task ends with the cluster.
    pub(crate) fn start_renewal(self: &Arc<Self>) {
        if let Login::Callback(cache) = &self.config().login {
            let renewing = renew(Arc::downgrade(self), Arc::clone(cache));
            self.renewal.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(renewing)));
        }
    }

    /// The broker closes an open connection that sends a wrong secret, or that sends any secret
    /// during a disk alarm. A member would lose its partitions over that.
    async fn why_unsafe_to_send(&self, secret: &Secret) -> Option<String> {
        if !secret.is_accepted() {
            let trial = self.dial_any(Role::Lookup).await;
            if !secret.is_accepted() {
                let replaced = || "the callback has replaced them".into();
                return Some(trial.err().map_or_else(replaced, |error| error.to_string()));
            }
        }
        self.disk_alarm().await.map(|alarm| alarm.to_string())
    }
}

async fn renew(cluster: Weak<Cluster>, cache: Arc<CredentialCache>) {
    let mut last_reason = None;
    loop {
        let secret = cache.next_unapproved().await;
        let reason = match cluster.upgrade() {
            Some(cluster) => cluster.why_unsafe_to_send(&secret).await,
            None => return,
        };
        match &reason {
            None => cache.approve(secret),
            Some(text) => {
                if reason != last_reason {
                    tracing::warn!("open connections keep their old credentials for now: {text}");
                }
                sleep(PAUSE).await;
            }
        }
        last_reason = reason;
    }
}
