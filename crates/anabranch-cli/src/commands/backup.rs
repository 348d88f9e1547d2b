//! `anabranch backup`.

use std::path::PathBuf;
use std::time::Duration;

use anabranch::{BackupProgress, ByteSize, Client};
use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

use super::verify::print_damage;
use crate::terminal::{self, counted};

/// The bar keeps moving while the copy is read back, when no progress is reported.
const TICK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "To restore, use --url file:DIR. Example: anabranch backup /backups/monday")]
pub(crate) struct Backup {
    /// A new or empty directory
    dir: PathBuf,
}

impl Backup {
    pub(crate) async fn run(self, client: &Client, stop: &CancellationToken) -> Result<()> {
        let (dir, bar) = (&self.dir, terminal::progress_bar(Some(0)));
        bar.enable_steady_tick(TICK_INTERVAL);
        let shown = bar.clone();
        let show = move |progress: BackupProgress| {
            let (copied, expected) = (progress.copied_bytes(), progress.expected_bytes());
            shown.set_length(expected);
            shown.set_position(copied);
            let next = if copied == expected { ", checking" } else { "" };
            shown.set_message(format!("{} copied{next}", ByteSize::from(copied)));
        };
        let taken =
            stop.run_until_cancelled(client.backup(dir).on_progress(show).into_future()).await;
        bar.finish_and_clear();
        let stopped = || format!("it was stopped before its end; remove {dir:?} and run it again");
        let backup = taken.with_context(stopped)??;

        let streams = counted(backup.streams().len() as u64, "stream");
        let events = counted(backup.events(), "event");
        terminal::say(format_args!("Backed up {streams} with {events} to {dir:?}."));
        if !backup.damage().is_empty() {
            print_damage(backup.damage(), "a repair would give up")?;
            let places = counted(backup.damage().len() as u64, "place");
            bail!(
                "the copy is damaged in {places}; keep the older backups, and verify the log itself"
            );
        }
        Ok(())
    }
}
