//! Letting a source partition with nothing to read follow the clocks of the others, so that it does
//! not hold time back.
//!
//! It can vouch only for events that were stored `idle_after` before it was seen to be caught up. A
//! later event of its own is then late only if it is that far out of order across partitions.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use crate::context::{Clock, SourceClocks, TaskSource};
use crate::time::{Watermark, deadline};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// While other partitions, or the end of the run, may be waiting for this one.
const QUICK_LOOK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Follower<'a> {
    source: &'a TaskSource,
    pub(super) look_at: Instant,
    advanced_at: Instant,
    /// Whether an event has moved or met the clock since the last look, and when that was last so.
    has_heard: bool,
    heard_at: Instant,
    /// Other partitions' clocks, each with when its events will be `idle_after` old.
    young: VecDeque<(Instant, i64)>,
    /// The latest clock whose events are that old.
    old_enough: i64,
    /// Such a clock, and the partition's end after it had become so.
    sighting: Option<(i64, u64)>,
}

impl<'a> Follower<'a> {
    pub(super) fn new(source: &'a TaskSource) -> Self {
        let now = Instant::now();
        Self {
            source,
            look_at: now,
            advanced_at: now,
            has_heard: false,
            heard_at: now,
            young: VecDeque::new(),
            old_enough: i64::MIN,
            sighting: None,
        }
    }

    /// Tells the other partitions of the clock.
    #[inline]
    pub(super) fn share(&self, Watermark { time, heard_at, .. }: Watermark) {
        let partition = &self.source.partition;
        if let Some(clocks) = &partition.member.clocks {
            clocks.set(partition.index, Clock { time, heard_at });
        }
    }

    #[inline]
    pub(super) fn note_event(&mut self) {
        (self.has_heard, self.sighting) = (true, None);
    }

    /// The time that `watermark` may move to now, if it may. The task has finished all below `resume_at`.
    pub(super) fn look(
        &mut self,
        watermark: Watermark,
        resume_at: u64,
    ) -> BoxFuture<'_, Option<i64>> {
        Box::pin(async move {
            let (member, now) = (&*self.source.partition.member, Instant::now());
            let clocks = member.clocks.as_ref()?;
            let is_awaited = member.are_clocks_awaited();
            let is_quick =
                is_awaited || member.options.has_end() || now < self.advanced_at + LOOK_INTERVAL;
            self.look_at =
                if is_quick { now + QUICK_LOOK_INTERVAL } else { member.next_tick(LOOK_INTERVAL) };
            if std::mem::take(&mut self.has_heard) {
                self.heard_at = now;
                return None;
            }
            // Each advance costs a checkpoint.
            let may_advance = is_awaited || now >= self.advanced_at + LOOK_INTERVAL;
            let latest = clocks.all().max_by_key(|clock| clock.time).filter(|_| may_advance)?;

            let time = if member.end_of(self.source.partition.index) == Some(resume_at) {
                // It has finished its part of the run, so it vouches for all that the run sees.
                let may_follow =
                    latest.time > watermark.time && !self.must_read_on(clocks, resume_at).await?;
                may_follow.then_some(latest.time)?
            } else {
                self.note_ages(clocks, latest, now);
                self.vouch_if_idle(watermark, resume_at, now).await?
            };
            (time > watermark.time).then(|| {
                (self.advanced_at, self.look_at) = (now, now + QUICK_LOOK_INTERVAL);
                time
            })
        })
    }

    /// Moves `old_enough` up to the latest clock whose events are `idle_after` old.
    fn note_ages(&mut self, clocks: &SourceClocks, latest: Clock, now: Instant) {
        let member = &self.source.partition.member;
        let (wall, idle_after) = (member.steady_now(), member.options.time.idle_after.get());
        let old = clocks.all().filter(|clock| clock.age(wall) >= idle_after);
        self.old_enough = old.map(|clock| clock.time).fold(self.old_enough, i64::max);
        if latest.time > self.young.back().map_or(self.old_enough, |&(_, time)| time) {
            let old_at = deadline::after(idle_after.saturating_sub(latest.age(wall)));
            self.young.push_back((old_at, latest.time));
        }
        while let Some((_, time)) = self.young.pop_front_if(|(old_at, _)| *old_at <= now) {
            self.old_enough = self.old_enough.max(time);
        }
    }

    /// The clock that is old enough, once the partition has been silent and is caught up.
    async fn vouch_if_idle(
        &mut self,
        watermark: Watermark,
        resume_at: u64,
        now: Instant,
    ) -> Option<i64> {
        let member = &self.source.partition.member;
        let silence = member.steady_now().since(watermark.heard_at).max(now - self.heard_at);
        if silence < member.options.time.idle_after.get() || self.old_enough <= watermark.time {
            return None;
        }
        if self.sighting.is_none() {
            self.sighting = Some((self.old_enough, self.source.end_unless_ending().await?));
        }
        self.sighting.take_if(|(_, end)| resume_at >= *end).map(|(time, _)| time)
    }

    /// Whether events past the end of the run come first: another member's clock may be from after
    /// them, or an earlier task may have stored their outputs. `None` if the backend does not answer.
    async fn must_read_on(&self, clocks: &SourceClocks, resume_at: u64) -> Option<bool> {
        let (member, has_ended) =
            (&self.source.partition.member, self.source.has_ended_at(resume_at));
        let is_alone = clocks.are_all_held() && !member.plan.has_taken_over.is_on();
        if has_ended && (is_alone || member.options.stops.at_time.is_some()) {
            return Some(false);
        }
        let has_more = self.source.end_unless_ending().await? > resume_at;
        if has_more && has_ended {
            member.plan.may_pass_ends.set(true);
        }
        Some(has_more)
    }
}
