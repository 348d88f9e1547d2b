//! User names with their passwords or tokens. Nothing here has `Debug`, since it would show them.

mod cache;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch_core::BoxError;
use futures_util::future::BoxFuture;

pub(crate) use self::cache::{CredentialCache, SecretUpdates};

/// Where a client gets its login, in place of the URL.
pub enum CredentialSource {
    /// A user name and a password that never change.
    Fixed(String, String),
    /// The program's callback.
    Callback(Callback),
}

/// Gives the credentials that hold now.
pub type Callback = Box<dyn Fn() -> BoxFuture<'static, Result<Issued, BoxError>> + Send + Sync>;

/// What a [`Callback`] gives.
pub struct Issued {
    /// With an OAuth 2 token, the broker ignores it.
    pub user: String,
    /// A password or a token.
    pub password: String,
    /// `None` if they hold until the broker refuses them.
    pub lifetime: Option<Duration>,
}

/// A user name and its password or token.
pub(crate) struct Secret {
    pub(crate) user: String,
    pub(crate) password: String,
    /// Rises with each different secret that the callback gives.
    serial: u64,
    is_accepted: AtomicBool,
}

impl Secret {
    pub(crate) fn fixed(user: String, password: String) -> Arc<Self> {
        Self::numbered(0, user, password)
    }

    fn numbered(serial: u64, user: String, password: String) -> Arc<Self> {
        Arc::new(Self { user, password, serial, is_accepted: AtomicBool::new(false) })
    }

    /// What the SASL mechanism `PLAIN` sends.
    pub(crate) fn plain_response(&self) -> Vec<u8> {
        format!("\0{}\0{}", self.user, self.password).into_bytes()
    }

    /// Whether a broker has taken it for a login, even if it then refused the vhost.
    pub(crate) fn is_accepted(&self) -> bool {
        self.is_accepted.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_accepted(&self) {
        self.is_accepted.store(true, Ordering::Relaxed);
    }
}
