//! The clocks of all source partitions of all inputs, as one member knows them. An idle partition follows
//! the latest, and one that is far ahead waits for the earliest.
//!
//! A member sees its own partitions' clocks at once, and the others' through [`Note::Clock`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{Result, Timestamp};
use tokio::sync::Barrier;

use super::options::Options;
use crate::stream::SharedStream;
use crate::time::TIMES;

const AGE_BITS: u32 = 14;
const AGE_UNIT_MILLIS: u64 = 250;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// `i64::MIN` if the partition has had no event.
    pub(crate) time: i64,
    /// The events that have moved it so far were stored by then.
    pub(crate) heard_at: Timestamp,
}

impl Clock {
    /// The note's value, a stored format: one above the time since the year 1, and in the low bits
    /// how long before `now` the events were stored. That age is rounded down, which is the safe side.
    pub(crate) fn encode(self, now: Timestamp) -> u64 {
        let time = self.time.min(*TIMES.end()).saturating_sub(*TIMES.start() - 1).max(0) as u64;
        let age = now.0.saturating_sub(self.heard_at.0) / AGE_UNIT_MILLIS;
        time << AGE_BITS | age.min((1 << AGE_BITS) - 1)
    }

    pub(crate) async fn read(stream: &SharedStream, group: &str, partition: u32) -> Result<Self> {
        let note = stream.backend.note(group, partition, Note::Clock).await?.unwrap_or(0);
        let age = (note & ((1 << AGE_BITS) - 1)) * AGE_UNIT_MILLIS;
        let time = match note >> AGE_BITS {
            0 => i64::MIN,
            since => since as i64 + (*TIMES.start() - 1),
        };
        Ok(Self { time, heard_at: Timestamp(stream.now().0.saturating_sub(age)) })
    }

    pub(crate) fn age(self, now: Timestamp) -> Duration {
        now.since(self.heard_at)
    }
}

// Its own cache lines, since it is written for every event.
#[repr(align(128))]
struct Slot {
    time: AtomicI64,
    heard_at: AtomicU64,
    is_held: AtomicBool,
}

impl Slot {
    /// A reader may get a later `heard_at` than belongs to the time, but never an earlier one.
    #[inline]
    fn set(&self, clock: Clock) {
        self.heard_at.store(clock.heard_at.0, Ordering::Relaxed);
        self.time.store(clock.time, Ordering::Release);
    }

    fn get(&self) -> Clock {
        let time = self.time.load(Ordering::Acquire);
        Clock { time, heard_at: Timestamp(self.heard_at.load(Ordering::Relaxed)) }
    }

    fn is_held(&self) -> bool {
        self.is_held.load(Ordering::Relaxed)
    }
}

/// A step that reads a stream of the user's.
struct Input {
    stream: Arc<SharedStream>,
    group: String,
    slots: Arc<[Slot]>,
}

/// Each such step has one. A partition's number stands for one of that step's own.
pub(crate) struct SourceClocks {
    own: Arc<[Slot]>,
    inputs: Arc<[Input]>,
    barrier: Arc<Barrier>,
}

impl SourceClocks {
    /// One for each of `steps`.
    pub(crate) fn shared_by<'a>(steps: impl Iterator<Item = &'a Options>) -> Vec<Self> {
        let slot = |_| Slot { time: i64::MIN.into(), heard_at: 0.into(), is_held: false.into() };
        let input = |Options { stream, group, .. }: &Options| Input {
            stream: Arc::clone(stream),
            group: group.clone(),
            slots: (0..stream.partitions()).map(slot).collect(),
        };
        let inputs = Arc::<[_]>::from_iter(steps.map(input));
        let barrier = Arc::new(Barrier::new(inputs.len()));
        let share = |input: &Input| Self {
            own: Arc::clone(&input.slots),
            inputs: Arc::clone(&inputs),
            barrier: Arc::clone(&barrier),
        };
        inputs.iter().map(share).collect()
    }

    pub(super) fn set_held(&self, partition: u32, is_held: bool) {
        self.own[partition as usize].is_held.store(is_held, Ordering::Relaxed);
    }

    pub(crate) fn are_all_held(&self) -> bool {
        self.slots().all(Slot::is_held)
    }

    #[inline]
    pub(crate) fn set(&self, partition: u32, clock: Clock) {
        self.own[partition as usize].set(clock);
    }

    pub(crate) fn get(&self, partition: u32) -> Clock {
        self.own[partition as usize].get()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Clock> {
        self.slots().map(Slot::get)
    }

    /// Reads the notes of the partitions that this member does not hold.
    pub(crate) async fn read_others(&self) -> Result<()> {
        for Input { stream, group, slots } in &*self.inputs {
            for (partition, slot) in (0..).zip(&**slots) {
                if !slot.is_held() {
                    let clock = Clock::read(stream, group, partition).await?;
                    // Reading the same note again would make its events seem younger.
                    if clock.time > slot.get().time && !slot.is_held() {
                        slot.set(clock);
                    }
                }
            }
        }
        Ok(())
    }

    /// The latest that any partition has, here or in its note.
    pub(crate) async fn read_latest(&self) -> Result<Option<i64>> {
        let mut noted = Vec::new();
        for Input { stream, group, .. } in &*self.inputs {
            noted.extend(
                stream.on_each_partition(|partition| Clock::read(stream, group, partition)).await?,
            );
        }
        Ok(noted.into_iter().chain(self.all()).map(|clock| clock.time).max())
    }

    /// Returns once the step of every input has called it as often.
    pub(crate) async fn wait_for_other_inputs(&self) {
        self.barrier.wait().await;
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.inputs.iter().flat_map(|input| &*input.slots)
    }
}
