//! What an event's failure leads to: another attempt now or later, a dead letter, or a parked partition.

use anabranch_core::{Error, Result};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::admission::{has_expired, is_skipped};
use super::output_failures::forget_failed_output;
use super::set_aside::{set_event_aside, store_for_retry};
use super::task_context::TaskContext;
use crate::context::SourceKind;
use crate::dead_letters::{can_be_restored, fits};
use crate::event::Origin;

#[derive(Clone, Copy)]
pub(crate) struct FailurePolicy<'a> {
    task: &'a TaskContext,
}

impl<'a> FailurePolicy<'a> {
    pub(crate) fn of(task: &'a TaskContext) -> Self {
        Self { task }
    }

    pub(crate) fn will_retry(self, origin: &Origin, error: &Error) -> bool {
        let options = &self.task.partition.options;
        let retry = match self.task.source.kind {
            SourceKind::Events => options.retry_policy(),
            SourceKind::Retries { .. } => options.retry_policy().bounded(),
            SourceKind::DeadLetters => options.retry.get().bounded(),
        };
        let is_allowed = retry.allows_another(origin.attempt)
            || (self.has_dead_letters() && self.has_succeeded_before(origin));
        error.is_transient() && is_allowed && !self.gives_up_on(origin)
    }

    /// The time of the next attempt, if there is to be one.
    pub(crate) fn plan_retry(self, origin: &Origin, error: &Error) -> Option<Instant> {
        self.will_retry(origin, error).then(|| {
            let delay = self.task.partition.options.retry.get().delay_after(origin.attempt);
            let next = origin.attempt.saturating_add(1);
            let next_step = format_args!("attempt {next} follows in {delay:.1?}");
            self.task.partition.plan_retry(delay, error, next_step)
        })
    }

    /// It ends early if an admin skips one of the positions that are `waiting`.
    pub(crate) fn wait_to_retry(
        self,
        retry_at: Instant,
        cause: &'a Error,
        waiting: &'a [u64],
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            forget_failed_output(self.task, waiting).await?;
            tokio::select! {
                slept = self.task.partition.controls.sleep_until(retry_at, cause) => slept?,
                () = self.wait_for_skip(waiting) => {}
            }
            self.task.partition.wait_while_paused().await;
            Ok(())
        })
    }

    /// Whether the event has been skipped or has expired.
    pub(crate) fn gives_up_on(self, origin: &Origin) -> bool {
        is_skipped(self.task, origin.position()) || self.has_expired(origin)
    }

    /// Whether [`conclude`](Self::conclude) will do without parking, as far as is known now.
    pub(super) fn will_go_past(self, origin: &Origin) -> bool {
        self.gives_up_on(origin) || (self.has_dead_letters() && self.objection(origin).is_none())
    }

    /// Deals with an event that gets no other attempt. If it cannot become a dead letter, this
    /// parks the partition until an admin skips it, and fails at a stop.
    pub(crate) fn conclude(self, origin: &'a Origin, error: Error) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (task, position) = (self.task, origin.position());
            let error = task.name_source(origin, error);
            if !is_skipped(task, position) && self.has_expired(origin) {
                task.partition.counters.expired.increment(1);
                return Ok(());
            }
            if let Some(round) = self.later_round(origin, &error) {
                return store_for_retry(task, origin, &error, round).await;
            }
            if !self.will_go_past(origin) {
                let attempts =
                    (origin.attempt > 1).then(|| format!("after {} attempts", origin.attempt));
                let objection = self.objection(origin).filter(|_| self.has_dead_letters());
                let reason =
                    attempts.into_iter().chain(objection).fold(error.clone(), Error::context);
                forget_failed_output(task, &[position]).await?;
                task.partition.park(reason, self.wait_for_skip(&[position])).await?;
                task.progress.note_success();
            }
            set_event_aside(task, origin, &error).await
        })
    }

    /// The round of `retry_later` that the event goes to, if any.
    fn later_round(self, origin: &Origin, error: &Error) -> Option<u8> {
        let options = &self.task.partition.options;
        self.task.source.next_round().filter(|&round| {
            usize::from(round) <= options.retry_delays().len()
                && error.is_transient()
                && !self.gives_up_on(origin)
                && !self.has_succeeded_before(origin)
                && can_be_restored(origin, &options.stream)
        })
    }

    /// A redriven event that fails again must not hold up the partition.
    fn has_dead_letters(self) -> bool {
        self.task.partition.options.dead_letters.is_some() || self.task.source.is_set_aside()
    }

    fn has_expired(self, origin: &Origin) -> bool {
        has_expired(self.task, &origin.batch, origin.index())
    }

    fn has_succeeded_before(self, origin: &Origin) -> bool {
        self.task.replay.sequences.has_succeeded_before(origin.position())
    }

    /// Why the event may not become a dead letter without an admin's order.
    fn objection(self, origin: &Origin) -> Option<String> {
        let (options, in_a_row) =
            (&self.task.partition.options, self.task.progress.dead_in_a_row());
        if self.has_succeeded_before(origin) {
            Some(
                "some of its outputs may be stored, so it cannot become a dead letter by itself"
                    .into(),
            )
        } else if !self.task.source.is_set_aside()
            && options.dead_letters.is_some_and(|most| in_a_row >= most)
        {
            Some(format!("{in_a_row} dead letters in a row look like an outage or a bad release"))
        } else if !fits(origin, &options.stream) {
            Some("it is too large for a dead letter, and skipping it keeps only its offset".into())
        } else {
            None
        }
    }

    async fn wait_for_skip(self, waiting: &[u64]) {
        let mut skip = self.task.partition.controls.skip.subscribe();
        let applies = !self.task.source.is_set_aside();
        let _ = skip
            .wait_for(|skip| applies && skip.iter().any(|position| waiting.contains(position)))
            .await;
    }
}
