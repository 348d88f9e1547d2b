//! If stages follow `event_time`: the time of each event that no mark has passed yet. It moves the clock
//! even if those stages filter the event out.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use anabranch_core::Timestamp;
use parking_lot::Mutex;

const NONE: u64 = u64::MAX;

/// An event's position, its latest time, and when it was stored.
pub(crate) type StageTime = (u64, i64, Timestamp);

/// Only one tokio task uses it. Most often it has one event, which then needs no lock.
pub(crate) struct StageTimes {
    /// [`NONE`] unless it has one event, and none in `many`.
    position: AtomicU64,
    time: AtomicI64,
    stored_at: AtomicU64,
    has_many: AtomicBool,
    many: Mutex<BTreeMap<u64, (i64, Timestamp)>>,
}

impl StageTimes {
    pub(super) fn new() -> Self {
        let (time, stored_at, has_many, many) = Default::default();
        Self { position: AtomicU64::new(NONE), time, stored_at, has_many, many }
    }

    #[inline]
    pub(crate) fn note(&self, (position, time, stored_at): StageTime) {
        if self.position.load(Relaxed) != NONE || self.has_many.load(Relaxed) {
            return self.change_many(|many| {
                let (latest, _) = many.entry(position).or_insert((time, stored_at));
                *latest = time.max(*latest);
            });
        }
        self.position.store(position, Relaxed);
        self.time.store(time, Relaxed);
        self.stored_at.store(stored_at.0, Relaxed);
    }

    /// The first event, if it is below `resume_at`.
    #[inline]
    pub(crate) fn take_before(&self, resume_at: u64) -> Option<StageTime> {
        if !self.has_many.load(Relaxed) {
            return self.take_only_before(resume_at);
        }
        self.change_many(|many| {
            let first = many.first_entry().filter(|first| *first.key() < resume_at)?;
            let (position, (time, stored_at)) = first.remove_entry();
            Some((position, time, stored_at))
        })
    }

    pub(crate) fn discard(&self, position: u64) {
        self.change_many(|many| many.remove(&position));
    }

    #[inline]
    fn take_only_before(&self, resume_at: u64) -> Option<StageTime> {
        let position =
            Some(self.position.load(Relaxed)).filter(|&position| position < resume_at)?;
        self.position.store(NONE, Relaxed);
        Some((position, self.time.load(Relaxed), Timestamp(self.stored_at.load(Relaxed))))
    }

    fn change_many<R>(&self, change: impl FnOnce(&mut BTreeMap<u64, (i64, Timestamp)>) -> R) -> R {
        let mut many = self.many.lock();
        many.extend(
            self.take_only_before(NONE)
                .map(|(position, time, stored_at)| (position, (time, stored_at))),
        );
        let changed = change(&mut many);
        self.has_many.store(!many.is_empty(), Relaxed);
        changed
    }
}
