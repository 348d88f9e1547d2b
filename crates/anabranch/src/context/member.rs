//! The live state that all of a member's partitions of one step share, and that all its steps share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anabranch_core::{BufferPool, Error, Result, Timestamp};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::Instant;

use super::backlog::Backlog;
use super::clocks::SourceClocks;
use super::flag::Flag;
use super::options::Options;
use super::rate_limit::RateLimit;
use crate::retry_later::{MOST_ROUNDS, storage_beside};
use crate::stream::{Companion, SharedStream};
use crate::time::millis;

/// How many bytes of output buffers a member keeps for reuse. In a backlog, many tasks give theirs back at once.
const SPARE_BUFFER_BYTES: usize = 64 << 20;
const UNKNOWN_END: u64 = u64::MAX;

/// How often a task that waits for another partition or step looks again, at first and at last.
const FIRST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct PlanContext {
    pub(crate) paused: Flag,
    /// Lets source partitions go past the member's end. Two members whose ends differ could otherwise each
    /// hold a partition that the other waits for.
    pub(crate) may_pass_ends: Flag,
    /// It has gained a source partition since it started, which another member may have read further.
    pub(crate) has_taken_over: Flag,
    /// How many tasks wait for a slower partition, for the next step or for another member.
    waiting: AtomicUsize,
}

/// Counts as one that waits, until it is dropped.
pub(crate) struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl PlanContext {
    pub(crate) fn is_any_waiting(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn begin_waiting(&self) -> Waiting<'_> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        Waiting(&self.waiting)
    }

    /// Calls `look` until it gives something, and counts as waiting meanwhile.
    pub(crate) async fn wait_for<T, F>(&self, mut look: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        let (mut waiting, began_at) = (None, Instant::now());
        loop {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            waiting.get_or_insert_with(|| self.begin_waiting());
            tokio::time::sleep((began_at.elapsed() / 8).clamp(FIRST_WAIT, LONGEST_WAIT)).await;
        }
    }
}

pub(crate) struct MemberContext {
    pub(crate) options: Arc<Options>,
    pub(crate) plan: Arc<PlanContext>,
    /// On the wall clock, and on the monotonic one.
    pub(crate) started_at: (Timestamp, Instant),
    pub(crate) rate: Option<RateLimit>,
    pub(crate) buffers: BufferPool,
    /// If the step ends in a repartition.
    pub(crate) backlog: Option<Arc<Backlog>>,
    /// If its partitions follow each other's clocks.
    pub(crate) clocks: Option<SourceClocks>,
    /// The group has committed all of the step's input, and the member waits for what follows from that.
    pub(crate) is_input_finished: Flag,
    /// `close_at_end` is due.
    pub(crate) must_close: Flag,
    /// The step has done all that the run asks of it.
    pub(crate) has_finished: Flag,
    /// Someone may have written a note, such as an admin's order.
    pub(crate) notes_changed: watch::Sender<()>,
    /// Where the input of each partition ends in this run, once that is known.
    ends: Vec<AtomicU64>,
    /// Whether each partition has restored its state and asked for events since it was gained.
    is_reading: Vec<AtomicBool>,
    dead_letters: OnceCell<Arc<SharedStream>>,
    retry_streams: [OnceCell<Arc<SharedStream>>; MOST_ROUNDS as usize],
    /// By tier, for as long as a task uses them.
    state_streams: Mutex<HashMap<u8, Weak<SharedStream>>>,
}

impl MemberContext {
    /// Unless it is given `dead_letters`, it creates the group's own when they are first needed.
    pub(crate) fn new(
        options: Options,
        plan: &Arc<PlanContext>,
        clocks: Option<SourceClocks>,
        dead_letters: Option<Arc<SharedStream>>,
    ) -> Arc<Self> {
        let (partitions, outputs) = (options.stream.partitions(), &options.outputs);
        Arc::new(Self {
            plan: Arc::clone(plan),
            started_at: (options.stream.now(), Instant::now()),
            rate: options.attempt_interval.map(RateLimit::new),
            buffers: BufferPool::new(SPARE_BUFFER_BYTES),
            backlog: outputs
                .next_step
                .map(|next| Backlog::new(&outputs.streams[0], &options.links.group, next.senders)),
            clocks,
            is_input_finished: Flag::default(),
            must_close: Flag::default(),
            has_finished: Flag::default(),
            notes_changed: watch::Sender::default(),
            ends: (0..partitions).map(|_| UNKNOWN_END.into()).collect(),
            is_reading: (0..partitions).map(|_| false.into()).collect(),
            dead_letters: OnceCell::new_with(dead_letters),
            retry_streams: Default::default(),
            state_streams: Mutex::default(),
            options: Arc::new(options),
        })
    }

    pub(crate) fn end_of(&self, partition: u32) -> Option<u64> {
        Some(self.ends[partition as usize].load(Ordering::Relaxed))
            .filter(|&end| end != UNKNOWN_END)
    }

    pub(crate) fn set_end(&self, partition: u32, end: u64) {
        self.ends[partition as usize].store(end, Ordering::Relaxed);
    }

    pub(crate) fn is_reading(&self, partition: u32) -> bool {
        self.is_reading[partition as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn note_reading(&self, partition: u32) {
        self.is_reading[partition as usize].store(true, Ordering::Relaxed);
    }

    /// Called as the member gains a partition, and as it gives one up.
    pub(crate) fn set_held(&self, partition: u32, is_held: bool) {
        self.clocks.iter().for_each(|clocks| clocks.set_held(partition, is_held));
        self.backlog.iter().for_each(|backlog| backlog.note_handover(is_held));
        self.is_reading[partition as usize].store(false, Ordering::Relaxed);
    }

    /// The next multiple of `interval` since the start. Idle partitions that wake together cost less.
    pub(crate) fn next_tick(&self, interval: Duration) -> Instant {
        let now = Instant::now();
        let since_last = (now - self.started_at.1).as_nanos() % interval.as_nanos();
        now + interval.saturating_sub(Duration::from_nanos(since_last as u64))
    }

    /// Whether a partition, or the end of the run, may be waiting for the source partitions' clocks to move.
    pub(crate) fn are_clocks_awaited(&self) -> bool {
        self.plan.is_any_waiting() || self.is_input_finished.is_on()
    }

    /// The wall clock, but no further than the monotonic clock has moved, so that a jump is no silence.
    pub(crate) fn steady_now(&self) -> Timestamp {
        let (wall, instant) = self.started_at;
        self.options
            .stream
            .now()
            .min(Timestamp(wall.0.saturating_add(millis(instant.elapsed()) as u64)))
    }

    pub(crate) async fn dead_letter_stream(&self) -> Result<&Arc<SharedStream>> {
        let Options { stream, group, .. } = &*self.options;
        self.dead_letters.get_or_try_init(|| Companion::DeadLetters.create(stream, group)).await
    }

    pub(crate) async fn retry_stream(&self, round: u8) -> Result<&Arc<SharedStream>> {
        let (Options { stream, group, .. }, companion) =
            (&*self.options, Companion::Retries { round });
        let creating = async || {
            let storage = storage_beside(self.options.source().backend.storage().await?);
            let created = companion.create_with(stream, group, storage).await?;
            created.backend.start_retention();
            Ok(created)
        };
        self.retry_streams[usize::from(round) - 1].get_or_try_init(creating).await
    }

    /// Creates it if need be. Partitions take turns, or each would build a whole stream of its own and
    /// all but one would throw theirs away.
    pub(crate) async fn state_stream(&self, tier: u8) -> Result<Arc<SharedStream>> {
        let (Options { stream, group, .. }, mut known) =
            (&*self.options, self.state_streams.lock().await);
        if let Some(state) = known.get(&tier).and_then(Weak::upgrade) {
            return Ok(state);
        }
        let state = Companion::State { tier }.create(stream, group).await?;
        known.insert(tier, Arc::downgrade(&state));
        Ok(state)
    }

    /// Why a stream that the member reads or writes is out of reach.
    pub(crate) fn outage(&self) -> Option<Error> {
        let Options { stream, outputs, .. } = &*self.options;
        let mut streams = [stream]
            .into_iter()
            .chain(&outputs.streams)
            .chain(self.dead_letters.get())
            .chain(self.retry_streams.iter().filter_map(OnceCell::get));
        streams.find_map(|stream| stream.backend.outage())
    }
}
