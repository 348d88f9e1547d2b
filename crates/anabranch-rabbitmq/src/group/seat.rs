//! The task that keeps a member's place on one partition, and turns its activations into leases.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Lease, LeaseState};
use anabranch_core::{ErrorKind, Result};
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::lease::{RabbitLease, Releasing};
use super::owner::{DRAIN_SIGN_INTERVAL, Doing, OwnerNote, Sign};
use crate::connection::{Notice, Slot, StepDown, unavailable};
use crate::offsets::Offsets;
use crate::partition::Partition;
use crate::retry::Attempts;

/// The broker closes the whole connection over a step-down that has gone unanswered for 60 s.
const LONGEST_DRAIN: Duration = Duration::from_secs(50);

/// How long a partition may go without a successor. It doubles while subscribing again does not help.
const FIRST_STALL_TIME: Duration = Duration::from_secs(2);
const LONGEST_STALL_TIME: Duration = Duration::from_secs(64);

/// How long joining waits for a partition to get or change its owner.
const LONGEST_SETTLING: Duration = Duration::from_secs(2);

/// Joining ends when each seat has dropped its own.
pub(super) type Arrival = mpsc::Sender<Infallible>;

pub(super) struct Seat {
    partition: Arc<Partition>,
    group: String,
    leases: mpsc::UnboundedSender<Result<Box<dyn Lease>>>,
    left: CancellationToken,
    arrival: Option<Arrival>,
    has_sat: bool,
    stall_time: Duration,
}

/// What the broker has said on one subscription.
struct Standing {
    slot: Slot,
    is_active: bool,
    /// Each is answered when it is dropped, and they go in order.
    step_downs: Vec<StepDown>,
    /// The note as it was before the last step-down was answered, until a successor has shown.
    at_step_down: Option<Sign>,
}

impl Standing {
    fn hear(&mut self, notice: Notice) {
        self.is_active = matches!(notice, Notice::Activated);
        if let Notice::StepDown(step_down) = notice {
            self.step_downs.push(step_down);
        }
    }

    /// Also makes sure that the broker has what was written to the note.
    async fn answer_step_downs(&mut self, note: &OwnerNote<'_>) -> Result<()> {
        self.at_step_down = Some(note.read().await?);
        self.step_downs.clear();
        Ok(())
    }

    fn hear_what_has_come(&mut self) -> Result<()> {
        while let Some(notice) = self.slot.try_next()? {
            self.hear(notice);
        }
        Ok(())
    }
}

/// How a stay on one subscription goes on.
enum Next {
    Stay,
    Unsubscribe,
}

impl Seat {
    pub(super) fn new(
        partition: Arc<Partition>,
        group: &str,
        leases: mpsc::UnboundedSender<Result<Box<dyn Lease>>>,
        left: CancellationToken,
        arrival: Arrival,
    ) -> Self {
        Self {
            partition,
            group: group.into(),
            leases,
            left,
            arrival: Some(arrival),
            has_sat: false,
            stall_time: FIRST_STALL_TIME,
        }
    }

    pub(super) async fn run(mut self) {
        let (partition, left) = (Arc::clone(&self.partition), self.left.clone());
        let mut attempts = partition.topology.outages.attempts();
        while !left.is_cancelled() {
            let Err(error) = self.sit(&mut attempts).await else { continue };
            if let Some(Err(failure)) =
                left.run_until_cancelled(partition.retry(&mut attempts, error)).await
            {
                let _ = self.leases.send(Err(failure));
                return;
            }
            // The other partitions do not wait for this one.
            self.arrival = None;
        }
    }

    async fn sit(&mut self, attempts: &mut Attempts<'_>) -> Result<()> {
        let Some(slot) = self.left.run_until_cancelled(self.subscribe()).await.transpose()? else {
            return Ok(());
        };
        attempts.recovered();
        self.has_sat = true;
        let (connection, partition) = (Arc::clone(&slot.connection), Arc::clone(&self.partition));
        let group = self.group.clone();
        let note = OwnerNote::new(Offsets::new(&connection, partition.name()), &group);
        let mut standing =
            Standing { slot, is_active: false, step_downs: Vec::new(), at_step_down: None };
        loop {
            if !standing.step_downs.is_empty() {
                standing.answer_step_downs(&note).await?;
            }
            let next = match standing.is_active {
                true => self.take_over(&mut standing, &note).await?,
                false => self.stand_by(&mut standing, &note).await?,
            };
            if let Next::Unsubscribe = next {
                standing.step_downs.clear();
                standing.slot.close().await;
                return Ok(());
            }
        }
    }

    async fn subscribe(&self) -> Result<Slot> {
        match super::queue_up(&self.partition, &self.group).await {
            // The broker gives the same answer when its coordinator is out of reach.
            Err(refusal) if refusal.kind() == ErrorKind::InvalidInput => Err(match self.has_sat {
                true => unavailable(refusal.to_string()),
                false => refusal.context(
                    "another consumer of this name reads the partition as a stream of its own, or \
                     the cluster lacks a majority",
                ),
            }),
            outcome => outcome,
        }
    }

    async fn stand_by(&mut self, standing: &mut Standing, note: &OwnerNote<'_>) -> Result<Next> {
        let watching = standing.at_step_down.map(|sign| note.is_taken_over(sign, self.stall_time));
        tokio::select! {
            biased;
            () = self.left.cancelled() => return Ok(Next::Unsubscribe),
            notice = standing.slot.next() => standing.hear(notice?),
            served = note.wait_until_served(LONGEST_SETTLING), if self.arrival.is_some() => {
                served?;
                self.arrival = None;
            }
            Some(is_taken) = OptionFuture::from(watching) => {
                if !is_taken? {
                    let (stream, group) = (self.partition.name(), &self.group);
                    tracing::info!(stream, group, "no member took over; subscribing again");
                    self.stall_time = LONGEST_STALL_TIME.min(2 * self.stall_time);
                    return Ok(Next::Unsubscribe);
                }
                (standing.at_step_down, self.stall_time) = (None, FIRST_STALL_TIME);
            }
        }
        Ok(Next::Stay)
    }

    async fn take_over(&mut self, standing: &mut Standing, note: &OwnerNote<'_>) -> Result<Next> {
        tokio::select! {
            biased;
            () = self.left.cancelled() => return Ok(Next::Unsubscribe),
            notice = standing.slot.next() => {
                standing.hear(notice?);
                return Ok(Next::Stay);
            }
            vacant = note.wait_until_vacant() => vacant?,
            () = sleep(LONGEST_SETTLING), if self.arrival.is_some() => {
                self.arrival = None;
                return Ok(Next::Stay);
            }
        }
        // A rival that missed this claim was activated later, so its activation has put a step-down
        // in front of the answer.
        let claim = note.write(Doing::Consuming);
        if note.read().await? != claim {
            return Ok(Next::Stay);
        }
        standing.hear_what_has_come()?;
        if !standing.is_active || !standing.step_downs.is_empty() {
            note.write(Doing::Nothing);
            return Ok(Next::Stay);
        }

        let (state, (release, released)) =
            (watch::Sender::new(LeaseState::Held), oneshot::channel());
        let lease = RabbitLease {
            partition: Arc::clone(&self.partition),
            group: self.group.clone(),
            connection: Arc::clone(&standing.slot.connection),
            state: state.clone(),
            release: Some(release).into(),
        };
        let _ = self.leases.send(Ok(Box::new(lease)));
        self.arrival = None;
        let granted_at = Instant::now();
        let outcome = hold(standing, note, &state, released).await;
        state.send_replace(LeaseState::Lost);
        if granted_at.elapsed() > self.stall_time {
            self.stall_time = FIRST_STALL_TIME;
        }
        let Some(releasing) = outcome? else { return Ok(Next::Unsubscribe) };

        note.write(Doing::Nothing);
        let was_revoked = !standing.step_downs.is_empty();
        standing.answer_step_downs(note).await?;
        drop(releasing);
        Ok(if was_revoked { Next::Stay } else { Next::Unsubscribe })
    }
}

/// Returns when the lease is released, or with `None` when it is dropped.
async fn hold(
    standing: &mut Standing,
    note: &OwnerNote<'_>,
    state: &watch::Sender<LeaseState>,
    mut released: oneshot::Receiver<Releasing>,
) -> Result<Option<Releasing>> {
    let (mut changes, mut revoked_at, mut sign_at) = (state.subscribe(), None, Instant::now());
    loop {
        tokio::select! {
            biased;
            notice = standing.slot.next() => {
                standing.hear(notice?);
                if !standing.step_downs.is_empty() && revoked_at.is_none() {
                    revoked_at = Some(Instant::now());
                    state.send_modify(|state| *state = LeaseState::Revoked.max(*state));
                }
            }
            () = async { drop(changes.wait_for(|&state| state == LeaseState::Lost).await) } => {
                return Err(unavailable("the broker did not serve the group's offsets"));
            }
            releasing = &mut released => return Ok(releasing.ok()),
            () = sleep_until(sign_at), if revoked_at.is_some() => {
                if revoked_at.is_some_and(|at: Instant| at.elapsed() > LONGEST_DRAIN) {
                    return Err(unavailable("the hand-over took longer than the broker allows"));
                }
                note.write(Doing::Draining);
                sign_at = Instant::now() + DRAIN_SIGN_INTERVAL;
            }
        }
    }
}
