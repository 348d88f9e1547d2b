//! The note in which a partition's owner says what it is doing. It mends two faults of the broker.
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
pub(super) const DRAIN_SIGN_INTERVAL: Duration = Duration::from_millis(200);

/// An owner that has left no sign for this long is gone. One that has begun to drain was there a
/// moment ago, and its signs may wait behind the hand-overs of its other partitions.
const SILENCE: Duration = Duration::from_millis(600);
const SILENCE_WHILE_DRAINING: Duration = Duration::from_secs(3);
const REACTION_TIME: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The low bits of the note. The others are random, so that each note differs from the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doing {
    Nothing = 0,
    Consuming = 1,
    Draining = 2,
}

const DOING_MASK: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sign(Option<u64>);

impl Sign {
    fn says(self, doing: Doing) -> bool {
        self.0.unwrap_or(0) & DOING_MASK == doing as u64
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

    pub(super) fn write(&self, doing: Doing) -> Sign {
        let value = Note::random_value() & !DOING_MASK | doing as u64;
        self.offsets.leave_note(&self.name, value);
        Sign(Some(value))
    }

    pub(super) async fn read(&self) -> Result<Sign> {
        self.offsets.note(&self.name).await.map(Sign)
    }

    pub(super) async fn wait_until_vacant(&self) -> Result<()> {
        let (mut sign, mut since) = (self.read().await?, Instant::now());
        while !sign.says(Doing::Nothing) {
            sleep(POLL_INTERVAL).await;
            let asked_at = Instant::now();
            let silence = if sign.says(Doing::Draining) { SILENCE_WHILE_DRAINING } else { SILENCE };
            match self.read().await? {
                new if new != sign => (sign, since) = (new, Instant::now()),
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
            match self.look().await? {
                (sign, Some(_)) if sign == before && sign.says(Doing::Consuming) => break,
                (sign, _) => before = sign,
            }
        }
        Ok(())
    }

    /// Watches until the note has stood still for `time`. Another client's member leaves no note,
    /// and shows only by its commits.
    pub(super) async fn is_taken_over(&self, at_step_down: Sign, time: Duration) -> Result<bool> {
        let mut before = self.look().await?;
        loop {
            sleep(time).await;
            let (sign, commit) = self.look().await?;
            let (is_still, has_committed) = (sign == before.0, commit != before.1);
            // A drainer's last commit says nothing of a successor.
            if is_still && !(has_committed && sign.says(Doing::Draining)) {
                return Ok(has_committed || (sign != at_step_down && sign.says(Doing::Consuming)));
            }
            before = (sign, commit);
        }
    }

    async fn look(&self) -> Result<(Sign, Option<Commit>)> {
        tokio::try_join!(self.read(), self.offsets.committed(self.group))
    }
}
