//! Connecting, with the login from the environment.

use std::env::{self, VarError};

use anabranch::Client;
use anyhow::{Result, bail};

/// There are no flags for the login, since other users can read a command line.
pub(crate) async fn connect(url: &str) -> Result<Client> {
    let builder = Client::connect(url);
    let builder = match (variable("ANABRANCH_USER")?, variable("ANABRANCH_PASSWORD")?) {
        (None, None) => builder,
        (Some(user), Some(password)) => builder.credentials(user, password),
        _ => bail!("set both ANABRANCH_USER and ANABRANCH_PASSWORD, or neither"),
    };
    Ok(builder.await?)
}

fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        // The error's own text would quote the value.
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}
