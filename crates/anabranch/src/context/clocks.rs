//! The clocks of all source partitions, as one member knows them. An idle partition follows the
//! latest, and one that is far ahead waits for the earliest.
//!
//! A member sees its own partitions' clocks at once, and the others' through [`Note::Clock`].

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{Result, Timestamp};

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

pub(crate) struct SourceClocks(Vec<Slot>);

impl SourceClocks {
    pub(super) fn new(partitions: u32) -> Self {
        let slot = |_| Slot { time: i64::MIN.into(), heard_at: 0.into(), is_held: false.into() };
        Self((0..partitions).map(slot).collect())
    }

    pub(super) fn set_held(&self, partition: u32, is_held: bool) {
        self.0[partition as usize].is_held.store(is_held, Ordering::Relaxed);
    }

    pub(crate) fn are_all_held(&self) -> bool {
        self.0.iter().all(|slot| slot.is_held.load(Ordering::Relaxed))
    }

    /// A reader may get a later `heard_at` than belongs to the time, but never an earlier one.
    #[inline]
    pub(crate) fn set(&self, partition: u32, clock: Clock) {
        let slot = &self.0[partition as usize];
        slot.heard_at.store(clock.heard_at.0, Ordering::Relaxed);
        slot.time.store(clock.time, Ordering::Release);
    }

    pub(crate) fn get(&self, partition: u32) -> Clock {
        let slot = &self.0[partition as usize];
        let time = slot.time.load(Ordering::Acquire);
        Clock { time, heard_at: Timestamp(slot.heard_at.load(Ordering::Relaxed)) }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Clock> {
        (0..self.0.len() as u32).map(|partition| self.get(partition))
    }

    /// Reads the notes of the partitions that this member does not hold.
    pub(crate) async fn read_others(&self, stream: &SharedStream, group: &str) -> Result<()> {
        for (partition, slot) in (0..).zip(&self.0) {
            if !slot.is_held.load(Ordering::Relaxed) {
                let clock = Clock::read(stream, group, partition).await?;
                // Reading the same note again would make its events seem younger.
                if clock.time > self.get(partition).time && !slot.is_held.load(Ordering::Relaxed) {
                    self.set(partition, clock);
                }
            }
        }
        Ok(())
    }
}
