//! From a track's progress to the group's commit.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{Commit, Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Redrive, Supervisor};
use crate::runtime::TaskContext;
use crate::time::deadline;

pub(super) const COMMIT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

impl Supervisor {
    pub(super) async fn commit(&mut self) -> Result<()> {
        let commit = Commit { resume_at: self.progress.committable() };
        if self.committed.is_some_and(|committed| committed < commit) {
            let committing = async {
                self.prepare_commit(self.track.as_deref()).await?;
                self.lease.commit(commit).await
            };
            committing.await.map_err(|error| error.context("cannot commit"))?;
            self.note_commit(commit);
        }
        self.commit_redrive().await.map_err(|error| error.context("cannot commit a redrive"))
    }

    async fn commit_redrive(&mut self) -> Result<()> {
        let Some(Redrive { track, committed }) = &self.redrive else { return Ok(()) };
        let position = track.progress.committable();
        if position > *committed {
            self.prepare_commit(Some(track)).await?;
            track
                .source
                .backend
                .set_note(&self.options.group, self.partition, Note::Redriven, position)
                .await?;
            self.redrive = Some(Redrive { track: Arc::clone(track), committed: position });
        }
        Ok(())
    }

    /// The note only helps a later owner to warn, so its failure stops nothing.
    pub(super) async fn note_published(&self, is_last: bool) {
        if let Some(track) = self.track.as_ref().filter(|_| !self.is_lost())
            && let Err(error) = track.note_published(is_last).await
        {
            tracing::debug!(
                "{}",
                self.locate(error.context("cannot note how far the outputs are"))
            );
        }
    }

    /// Outputs must outlast a loss of power if the commit that covers them does.
    async fn prepare_commit(&self, track: Option<&TaskContext>) -> Result<()> {
        if let Some(track) = track {
            track.outbox.sync().await?;
        }
        if self.is_lost() {
            Err(Error::new(ErrorKind::Unavailable, "the lease is lost"))
        } else {
            Ok(())
        }
    }

    /// Keeps trying to commit until `deadline`, since no later commit will cover this one.
    pub(super) async fn commit_by(&mut self, deadline: Instant) -> Result<()> {
        loop {
            let Ok(outcome) = timeout_at(deadline, self.commit()).await else {
                return Err(Error::new(
                    ErrorKind::TimedOut,
                    "cannot commit: no answer came in time",
                ));
            };
            if outcome.is_ok()
                || self.is_lost()
                || deadline <= deadline::after(COMMIT_RETRY_INTERVAL)
            {
                return outcome;
            }
            sleep(COMMIT_RETRY_INTERVAL).await;
        }
    }

    pub(super) fn note_commit(&mut self, commit: Commit) {
        self.committed = Some(commit);
        self.report.commit(commit);
    }
}
