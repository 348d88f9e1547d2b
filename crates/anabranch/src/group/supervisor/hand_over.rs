//! Giving a partition up: end what still runs, commit, tell users' code, release.

use anabranch_core::{Age, Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::Supervisor;
use crate::Handover;
use crate::context::Hook;
use crate::time::deadline;

impl Supervisor {
    pub(super) async fn hand_over(mut self, deadline: Instant, is_drained: bool) -> Result<()> {
        let is_cut_off = !is_drained && self.task.is_some();
        let margin = self.options.commit_reserve() / 4;
        if let Some(task) = self.task.take() {
            // A handler should be gone before the next owner starts, unless it blocks its thread.
            self.controls.is_cut_off.set(true);
            task.abort();
            let _ = timeout_at(deadline.min(deadline::after(margin)), task).await;
        }
        let mut outcome = self.commit_by(deadline - margin).await;
        if outcome.is_ok() {
            let note_by = (deadline - margin).min(deadline::after(margin));
            let _ = timeout_at(note_by, self.note_published(true)).await;
        }
        if self.is_lost() {
            let lost = outcome.clone().err().map(|error| (self.partition, self.locate(error)));
            self.member.lost_commits.lock().extend(lost);
        } else if is_cut_off {
            outcome = outcome.and(Err(self.cut_off()));
        }
        let outcome = outcome.map_err(|error| self.locate(error));
        if let Err(error) = &outcome {
            tracing::warn!("{error}; the next owner repeats what is not committed");
        }
        if let Some(hook) = self.options.on_loss.clone().filter(|_| self.is_gained) {
            self.call_loss_hook(hook, deadline).await;
        }

        // The next owner may be in this process, so its status and gauges must not be overwritten.
        self.report(false);
        let Self { member, lease, partition, report, failure, .. } = self;
        drop(report);
        member.statuses.send_modify(|statuses| {
            statuses.remove(&partition);
        });
        let _ = timeout_at(deadline, lease.release()).await;
        failure.map_or(outcome, Err)
    }

    async fn call_loss_hook(&self, hook: Hook<()>, deadline: Instant) {
        let calling = AbortOnDropHandle::new(tokio::spawn(hook.call(self.handover())));
        let error = match timeout_at(deadline, calling).await {
            Ok(Ok(Ok(()))) => return,
            Ok(Ok(Err(error))) => error,
            _ => Error::new(ErrorKind::TimedOut, "on_loss was cut off by the drain time limit"),
        };
        tracing::warn!("{}", self.locate(error));
    }

    fn cut_off(&self) -> Error {
        let limit = Age::from(self.options.drain_time_limit);
        let offset = self.progress.committable();
        let message =
            format!("the drain time limit of {limit} cut off the work from offset {offset}");
        Error::new(ErrorKind::TimedOut, message).with_offset(offset)
    }

    pub(super) fn handover(&self) -> Handover {
        let resume_at = self.committed.map_or(0, |commit| commit.resume_at);
        Handover {
            partition: self.partition,
            resume_at,
            is_exclusive: !self.is_lost() && !self.controls.is_cut_off.is_on(),
        }
    }
}
