//! Logins that change while a client runs.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anabranch_core::{BoxError, Result};
use futures_util::future::BoxFuture;

/// A user name with a password or an OAuth 2 token, as the callback of
/// [`ClientBuilder::credentials_from`](crate::ClientBuilder::credentials_from) gives them. `Debug`
/// does not show the password.
///
/// ```
/// let credentials = anabranch::Credentials::new("billing", "hunter2");
/// assert!(!format!("{credentials:?}").contains("hunter2"));
/// ```
#[derive(Clone)]
pub struct Credentials {
    user: String,
    #[cfg_attr(not(feature = "rabbitmq"), allow(dead_code, reason = "only a broker needs it"))]
    password: String,
    lifetime: Option<Duration>,
}

impl Credentials {
    /// Credentials that are used until the broker refuses them. An OAuth 2 token goes in place of
    /// the password. RabbitMQ then takes the user from the token, so `user` may be empty.
    ///
    /// ```
    /// # let access_token = String::new();
    /// let with_password = anabranch::Credentials::new("billing", "hunter2");
    /// let with_token = anabranch::Credentials::new("", access_token);
    /// ```
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into(), password: password.into(), lifetime: None }
    }

    /// Says how much longer they are valid, as a token server's `expires_in` does. The callback is
    /// called again when half of that time has passed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let access_token = String::new();
    /// let token = anabranch::Credentials::new("", access_token).expires_in(Duration::from_secs(300));
    /// ```
    #[must_use]
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .field("expires_in", &self.lifetime)
            .finish_non_exhaustive()
    }
}

type Callback = Box<dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync>;

/// The login that a `ClientBuilder` was given.
#[cfg_attr(not(feature = "rabbitmq"), allow(dead_code, reason = "only a broker needs it"))]
pub(crate) enum Login {
    Fixed(String, String),
    /// The wrapper keeps `ClientBuilder` unwind-safe, which programs may rely on.
    Callback(AssertUnwindSafe<Callback>),
}

#[cfg(feature = "rabbitmq")]
impl From<Login> for anabranch_rabbitmq::CredentialSource {
    fn from(login: Login) -> Self {
        match login {
            Login::Fixed(user, password) => Self::Fixed(user, password),
            Login::Callback(AssertUnwindSafe(callback)) => Self::Callback(Box::new(move || {
                let answer = callback();
                Box::pin(async {
                    let Credentials { user, password, lifetime } = answer.await?;
                    Ok(anabranch_rabbitmq::Issued { user, password, lifetime })
                })
            })),
        }
    }
}
