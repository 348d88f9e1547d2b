//! The note in which a partition's owner says what it is doing. It works around two broker faults.
//!
//! - A member may be asked to step down several times, and each answer activates a successor, even
//!   while an earlier successor is draining. So a new owner waits while the note keeps changing.
//! - If the member that is stepping down is chosen again, 4.2 tells nobody. So that member watches
//!   whether anyone takes the partition.

use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{Commit, Result};
use tokio::time::{Instant, sleep};

use crate::names;
use crate::offsets::Offsets;

/// How often an owner that is draining says so.
pub(super) const DRAIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);

/// An owner whose note has not changed for this long is gone. A draining owner gets longer: it was
/// alive a moment ago, and its heartbeats may wait behind the hand-overs of its other partitions.
const SILENCE: Duration = Duration::from_millis(600);
const SILENCE_WHILE_DRAINING: Duration = Duration::from_secs(3);
const REACTION_TIME: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What the owner is doing, in the note's low bits. The other bits are random, so that each value
/// differs from the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnerState {
    Idle = 0,
    Consuming = 1,
    Draining = 2,
}

const STATE_MASK: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NoteValue(Option<u64>);

impl NoteValue {
    fn is(self, state: OwnerState) -> bool {
        self.0.unwrap_or(0) & STATE_MASK == state as u64
    }
}

pub(super) struct OwnerNote<'a> {
    offsets: Offsets<'a>,
    group: &'a str,
    name: String,
}

impl<'a> OwnerNote<'a> {
    pub(super) fn new(offsets: Offsets<'a>, group: &'a str) -> Self {
        Self { offsets, group, name: names::owner_note(group) }
    }

    pub(super) fn write(&self, state: OwnerState) -> NoteValue {
        let value = Note::random_value() & !STATE_MASK | state as u64;
        self.offsets.write_note(&self.name, value);
        NoteValue(Some(value))
    }

    pub(super) async fn read(&self) -> Result<NoteValue> {
        self.offsets.note(&self.name).await.map(NoteValue)
    }

    pub(super) async fn wait_until_vacant(&self) -> Result<()> {
        let (mut value, mut since) = (self.read().await?, Instant::now());
        while !value.is(OwnerState::Idle) {
            sleep(POLL_INTERVAL).await;
            let asked_at = Instant::now();
            let silence =
                if value.is(OwnerState::Draining) { SILENCE_WHILE_DRAINING } else { SILENCE };
            match self.read().await? {
                new if new != value => (value, since) = (new, Instant::now()),
                _ if asked_at - since >= silence => break,
                _ => {}
            }
        }
        Ok(())
    }

    /// Waits up to `limit` until the partition has an owner that has fixed its start, and that has
    /// had time to say if it is stepping down.
    pub(super) async fn wait_until_served(&self, limit: Duration) -> Result<()> {
        let (began, mut before) = (Instant::now(), self.read().await?);
        while began.elapsed() < limit {
            sleep(REACTION_TIME).await;
            match self.read_with_commit().await? {
                (value, Some(_)) if value == before && value.is(OwnerState::Consuming) => {
                    break;
                }
                (value, _) => before = value,
            }
        }
        Ok(())
    }

    /// Whether another member has taken the partition, judged once the note has not changed for
    /// `time`. Another client's member writes no note, and shows only by its commits.
    pub(super) async fn is_taken_over(
        &self,
        at_step_down: NoteValue,
        time: Duration,
    ) -> Result<bool> {
        let mut before = self.read_with_commit().await?;
        loop {
            sleep(time).await;
            let (value, commit) = self.read_with_commit().await?;
            let (is_unchanged, has_committed) = (value == before.0, commit != before.1);
            // A commit by a draining owner does not show that there is a successor.
            if is_unchanged && !(has_committed && value.is(OwnerState::Draining)) {
                return Ok(
                    has_committed || (value != at_step_down && value.is(OwnerState::Consuming))
                );
            }
            before = (value, commit);
        }
    }

    async fn read_with_commit(&self) -> Result<(NoteValue, Option<Commit>)> {
        tokio::try_join!(self.read(), self.offsets.committed(self.group))
    }
}
