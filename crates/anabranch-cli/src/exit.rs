//! How the program ends: signals, error messages and exit statuses.

use std::fmt;
use std::process::ExitCode;

use anabranch::{ErrorKind, shutdown_signal};
use tokio_util::sync::CancellationToken;

use crate::{output, terminal};

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// A mistake in the command line that its parser cannot see.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// The first SIGINT or SIGTERM cancels the token. A second ends the process on the spot.
pub(crate) fn stop_on_signal() -> CancellationToken {
    let (stop, first) = (CancellationToken::new(), shutdown_signal());
    let stopping = stop.clone();
    tokio::spawn(async move {
        first.await;
        let second = shutdown_signal();
        stopping.cancel();
        second.await;
        terminal::say("error: stopped by a second signal, without draining");
        std::process::exit(FAILURE.into());
    });
    stop
}

pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if output::is_for_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    terminal::say(format_args!("error: {error:#}"));
    let kind = error.downcast_ref().map(anabranch::Error::kind);
    let is_usage = error.is::<Usage>() || kind == Some(ErrorKind::InvalidInput);
    ExitCode::from(if is_usage { WRONG_USAGE } else { FAILURE })
}
