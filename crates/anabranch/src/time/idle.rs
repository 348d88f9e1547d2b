//! Letting event time run on with the clock while a partition is silent.

use std::time::Duration;

use anabranch_core::{Bounds, Timestamp};
use tokio::time::Instant;

use super::deadline;
use super::event_time::millis;
use crate::runtime::TaskContext;
use crate::state::CheckpointPosition;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Idleness {
    silence: Duration,
    pub(crate) look_at: Instant,
    /// No event has been applied since the last look.
    is_quiet: bool,
    /// A time, and the partition's end just after it. Events that earlier stages filter out may keep
    /// the pipeline from ever being at the very end.
    sighting: Option<(Timestamp, u64)>,
    /// Any later owner finds the events below this before it finds the partition idle.
    pub(crate) confirmed_end: u64,
}

impl Idleness {
    pub(crate) fn new(silence: Duration, resume_at: u64) -> Self {
        Self {
            silence,
            look_at: Instant::now(),
            is_quiet: false,
            sighting: None,
            confirmed_end: resume_at,
        }
    }

    #[inline]
    pub(crate) fn note_event(&mut self) {
        (self.is_quiet, self.sighting) = (false, None);
    }

    /// A successor may have advanced by the clock before the event at `position` came, and would number
    /// other outputs alike. So the claim has to be confirmed first, which covers all up to this end.
    pub(crate) async fn unconfirmed_end(&self, track: &TaskContext, position: u64) -> Option<u64> {
        if position < self.confirmed_end || !track.options.outputs.is_exactly_once {
            return None;
        }
        Some(end_of(track).await.unwrap_or(0).max(position + 1))
    }

    /// `standing` with its time moved on, if that reaches `next_closing`.
    ///
    /// All that the partition held must have been read. So no event is made late by a backlog, and
    /// no earlier owner has stored outputs of events that are still to come.
    pub(crate) async fn look(
        &mut self,
        track: &TaskContext,
        standing: CheckpointPosition,
        next_closing: Option<i64>,
        is_last_look: bool,
    ) -> Option<CheckpointPosition> {
        self.look_at = deadline::after(LOOK_INTERVAL);
        let was_quiet = std::mem::replace(&mut self.is_quiet, true);
        if track.is_paused() || !(was_quiet || is_last_look) {
            return None;
        }
        let (silence, next_closing) = (self.silence, next_closing?);
        let advanced_by = |now: Timestamp| {
            let passed = millis(now.since(standing.heard_at).saturating_sub(silence));
            let heard_at = Timestamp(standing.heard_at.0 + passed as u64);
            let time = standing.time.saturating_add(passed);
            (time >= next_closing).then_some(CheckpointPosition { time, heard_at, ..standing })
        };
        if self.sighting.is_none() {
            let now = track.source.now();
            advanced_by(now)?;
            self.sighting = Some((now, end_of(track).await?));
        }
        advanced_by(self.sighting.take_if(|(_, end)| standing.resume_at >= *end)?.0)
    }
}

/// Whatever is wrong with the partition, the fetcher meets it too and says so.
async fn end_of(track: &TaskContext) -> Option<u64> {
    tokio::select! {
        biased;
        () = track.controls.must_end.wait_until(true) => None,
        bounds = track.source.bounds(track.partition) => bounds.ok().map(Bounds::end_of_reading),
    }
}
