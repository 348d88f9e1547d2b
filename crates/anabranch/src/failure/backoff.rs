//! Waiting for a broker to come back.

use std::time::Duration;

use anabranch_core::{ErrorKind, Result};

const PAUSE: Duration = Duration::from_secs(1);

/// A backend gives up on a single call after a while, but a reader or a member waits any outage out.
pub(crate) async fn until_available<T, F: Future<Output = Result<T>>>(
    call: impl Fn() -> F,
) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tracing::warn!("{error}; trying again");
                tokio::time::sleep(PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
