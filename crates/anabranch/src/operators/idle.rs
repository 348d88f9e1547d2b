//! Letting the watermark run on with the clock while a partition is silent.

use std::time::Duration;

use anabranch_core::{Result, Timestamp};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use crate::context::TaskSource;
use crate::stream::StepStream;
use crate::time::{MovedBy, Watermark, deadline, millis};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct IdleClock<'a> {
    source: &'a TaskSource,
    silence: Duration,
    pub(super) look_at: Instant,
    /// No event has been applied since the last look.
    is_quiet: bool,
    /// A time, and the partition's end just after it. Events that earlier stages filter out may keep
    /// the task from ever being at the very end.
    sighting: Option<(Timestamp, u64)>,
    /// In a later step: a time, how many of the earlier steps have finished all that they had by then,
    /// and the ends that the next of them has to reach.
    upstream: Option<(Timestamp, usize, Vec<u64>)>,
    /// A reading of the wall clock, and the same moment on the monotonic one.
    anchor: (Timestamp, Instant),
}

impl<'a> IdleClock<'a> {
    pub(super) fn new(source: &'a TaskSource, silence: Duration) -> Self {
        let (anchor, look_at) = (source.partition.member.started_at, Instant::now());
        Self { source, silence, look_at, is_quiet: false, sighting: None, upstream: None, anchor }
    }

    #[inline]
    pub(super) fn note_event(&mut self) {
        (self.is_quiet, self.sighting, self.upstream) = (false, None, None);
    }

    /// `watermark` moved on by the silence, if that makes it reach `next_timer`. The task has finished
    /// all below `resume_at`.
    ///
    /// All that the partition held must have been read. So no event is made late by a backlog, and
    /// no earlier owner has stored outputs of events that are still to come.
    pub(super) fn look(
        &mut self,
        watermark: Watermark,
        resume_at: u64,
        next_timer: Option<i64>,
        is_last_look: bool,
    ) -> BoxFuture<'_, Option<Watermark>> {
        Box::pin(async move {
            self.look_at = deadline::after(LOOK_INTERVAL);
            let was_quiet = std::mem::replace(&mut self.is_quiet, true);
            let now = self.now(watermark.heard_at);
            if self.source.partition.is_paused() || !(was_quiet || is_last_look) {
                return None;
            }
            let (silence, next_timer) = (self.silence, next_timer?);
            let advanced_by = |now: Timestamp| {
                let passed = millis(now.since(watermark.heard_at).saturating_sub(silence));
                let advanced = Watermark {
                    time: watermark.time.saturating_add(passed),
                    heard_at: Timestamp(watermark.heard_at.0 + passed as u64),
                    position: resume_at.saturating_sub(1),
                    moved_by: MovedBy::Idleness,
                };
                (advanced.time >= next_timer).then_some(advanced)
            };
            if self.sighting.is_none() {
                advanced_by(now)?;
                // Whatever is wrong with an earlier step's stream, that step meets it too and says so.
                let since = self.upstream_finished_since(now).await.ok()??;
                self.sighting = Some((since, self.source.end_unless_ending().await?));
            }
            advanced_by(self.sighting.take_if(|(_, end)| resume_at >= *end)?.0)
        })
    }

    /// A time up to which the earlier steps have passed on all their input, once there is one. A later
    /// step is not idle while they are behind or have no owner.
    async fn upstream_finished_since(&mut self, now: Timestamp) -> Result<Option<Timestamp>> {
        let options = &self.source.partition.options;
        let (since, finished, ends) = self.upstream.get_or_insert((now, 0, Vec::new()));
        while let Some(StepStream { stream, group, .. }) = options.links.upstream.get(*finished) {
            if ends.is_empty() {
                *ends = stream.ends_of_reading().await?;
            }
            while let Some(&end) = ends.last() {
                if stream.resume_offset(group, ends.len() as u32 - 1).await? < end {
                    return Ok(None);
                }
                ends.pop();
            }
            *finished += 1;
        }
        let since = *since;
        self.upstream = None;
        Ok(Some(since))
    }

    /// The wall clock, but no further than the monotonic clock has moved, so that a jump is no silence.
    /// Only an event that was stored after the jump moves this clock along.
    fn now(&mut self, heard_at: Timestamp) -> Timestamp {
        let steady =
            Timestamp(self.anchor.0.0.saturating_add(millis(self.anchor.1.elapsed()) as u64));
        if heard_at > steady {
            self.anchor = (heard_at, Instant::now());
        }
        self.source.stream.now().min(steady.max(heard_at))
    }
}
