//! What a failure leads to: another attempt, a dead letter, or a parked partition.

use std::sync::atomic::Ordering;

use anabranch_core::{Error, Result};
use tokio::time::{Instant, sleep_until};

use super::task_context::TaskContext;
use crate::context::RateLimit;
use crate::dead_letters::{Identity, NewDeadLetter, can_be_restored, fits};
use crate::event::Origin;
use crate::failure::Fault;
use crate::time::deadline;

impl TaskContext {
    /// `None` if there is to be no other attempt.
    pub(crate) fn retry_at(&self, origin: &Origin, fault: &Fault) -> Option<Instant> {
        if !self.will_retry(origin, fault) {
            return None;
        }
        let delay = self.options.retry.delay_after(origin.attempt);
        if self.controls.note_trouble(&fault.error) {
            let error = self.options.locate(self.partition, fault.error.clone());
            tracing::warn!(
                "{error}; attempt {} follows in {delay:.1?}",
                origin.attempt.saturating_add(1)
            );
        }
        Some(deadline::after(delay))
    }

    pub(crate) fn will_retry(&self, origin: &Origin, fault: &Fault) -> bool {
        let has_dead_letters = self.has_dead_letters();
        let retry =
            if self.is_redrive() { self.options.retry.bounded() } else { self.options.retry };
        let is_allowed = retry.allows_another(origin.attempt, has_dead_letters)
            || (has_dead_letters && self.has_succeeded_before(origin.position()));
        fault.may_pass() && is_allowed && !self.gives_up_on(origin)
    }

    /// It ends early if an operator skips a position for which `is_waiting` holds.
    pub(crate) async fn wait_to_retry(
        &self,
        at: Instant,
        cause: &Error,
        is_waiting: impl Fn(u64) -> bool,
    ) -> Result<()> {
        tokio::select! {
            slept = self.controls.sleep_until(at, cause) => slept?,
            () = self.wait_for_skip(is_waiting) => {}
        }
        self.wait_while_paused().await;
        Ok(())
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.options.paused.is_on() && !self.controls.must_stop.is_on()
    }

    pub(crate) async fn wait_while_paused(&self) {
        tokio::select! {
            () = self.options.paused.wait_until(false) => {}
            () = self.controls.must_stop.wait_until(true) => {}
        }
    }

    pub(crate) async fn wait_for_turn(&self) {
        if let Some(turn) = self.options.rate.as_ref().and_then(RateLimit::book) {
            sleep_until(turn).await;
        }
        self.wait_while_paused().await;
    }

    /// Whether the event has been skipped or has expired.
    pub(crate) fn gives_up_on(&self, origin: &Origin) -> bool {
        self.is_skipped(origin.position()) || self.has_expired(&origin.batch, origin.index())
    }

    pub(crate) fn again(&self, origin: &Origin) -> Origin {
        self.retries.increment(1);
        Origin { attempt: origin.attempt.saturating_add(1), ..origin.clone() }
    }

    /// Whether [`conclude`](Self::conclude) will do without parking, as far as is known now.
    pub(crate) fn will_go_past(&self, origin: &Origin) -> bool {
        self.gives_up_on(origin) || (self.has_dead_letters() && self.objection(origin).is_none())
    }

    /// Deals with an event that gets no other attempt. If it cannot become a dead letter, this
    /// parks the partition until an operator skips it, and fails at a stop.
    pub(crate) async fn conclude(&self, origin: &Origin, fault: Fault) -> Result<()> {
        let position = origin.position();
        if !self.is_skipped(position) && self.has_expired(&origin.batch, origin.index()) {
            self.count_expired();
            return Ok(());
        }
        if !self.will_go_past(origin) {
            let mut error = fault.error.clone();
            if origin.attempt > 1 {
                error = error.context(format_args!("after {} attempts", origin.attempt));
            }
            let objection = self.objection(origin).filter(|_| self.has_dead_letters());
            self.park(position, objection.into_iter().fold(error, Error::context)).await?;
        }
        self.set_aside(origin, &fault.error).await
    }

    #[inline]
    pub(crate) fn note_success(&self) {
        self.dead_in_a_row.store(0, Ordering::Relaxed);
    }

    /// Going back to a checkpoint must not end a run of dead letters.
    pub(crate) fn go_on_from(&self, earlier: &Self) {
        self.dead_in_a_row.store(earlier.dead_in_a_row.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    /// A redriven event that fails again must not hold up the partition.
    fn has_dead_letters(&self) -> bool {
        self.options.dead_letters.is_some() || self.is_redrive()
    }

    fn objection(&self, origin: &Origin) -> Option<String> {
        let in_a_row = self.dead_in_a_row.load(Ordering::Relaxed);
        if self.has_succeeded_before(origin.position()) {
            Some(
                "some of its outputs may be stored, so it cannot become a dead letter by itself"
                    .into(),
            )
        } else if !self.is_redrive()
            && self.options.dead_letters.is_some_and(|most| in_a_row >= most)
        {
            Some(format!("{in_a_row} dead letters in a row look like an outage or a bad release"))
        } else if !fits(origin, &self.options.stream) {
            Some("it is too large for a dead letter, and skipping it keeps only its offset".into())
        } else {
            None
        }
    }

    async fn park(&self, position: u64, error: Error) -> Result<()> {
        self.controls.parked.send_replace(Some(error.clone()));
        tokio::select! {
            biased;
            () = self.controls.must_stop.wait_until(true) => return Err(error),
            () = self.wait_for_skip(|skipped| skipped == position) => {}
        }
        self.note_success();
        self.controls.parked.send_replace(None);
        Ok(())
    }

    async fn wait_for_skip(&self, is_waiting: impl Fn(u64) -> bool) {
        let mut skip = self.controls.skip.subscribe();
        let _ =
            skip.wait_for(|skip| skip.iter().copied().any(&is_waiting) && !self.is_redrive()).await;
    }

    async fn set_aside(&self, origin: &Origin, error: &Error) -> Result<()> {
        self.controls.check_not_cut_off()?;
        if let Some(recorder) = &self.options.recorder {
            recorder.note_dead_letter(self, origin.position());
        }
        if !self.options.is_rehearsal() {
            let identity = Identity {
                is_redrive: self.is_redrive(),
                is_unreadable: !can_be_restored(origin, &self.options.stream),
                generation: self.generation().await?,
                position: origin.position(),
                highest: self.recall.note_dead_letter(origin.position()),
            };
            self.outbox.wait_for_room().await;
            let letter = NewDeadLetter { origin, error, identity }.encode(&self.options.stream)?;
            self.outbox.add_dead_letter(self, letter.records());
            self.warn_of_dead_letter(error);
            // The next event's handler may store an offset beyond this one.
            if self.options.resume_from.is_some() {
                self.outbox.wait_until_stored().await;
            }
        }
        self.dead_in_a_row.fetch_add(1, Ordering::Relaxed);
        self.dead_letters.increment(1);
        Ok(())
    }

    fn warn_of_dead_letter(&self, error: &Error) {
        if self.dead_letter_warnings.is_due() {
            let (stream, group) = (self.options.stream.name(), &self.options.group);
            tracing::warn!(
                "{}; it is a dead letter, and `anabranch dead-letters list {stream} {group}` shows all",
                self.options.locate(self.partition, error.clone())
            );
        }
    }
}
