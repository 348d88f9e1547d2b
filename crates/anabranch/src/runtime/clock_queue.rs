//! In a later step, the clock records that have been fetched and that no mark has passed yet.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::Timestamp;
use parking_lot::Mutex;

use crate::codec::step_record::ClockRecord;

/// A record, after its offset and its timestamp.
type Fetched = (u64, Timestamp, ClockRecord);

pub(crate) struct ClockQueue {
    records: Mutex<VecDeque<Fetched>>,
    /// It is read for every event, which the lock would be too slow for.
    first_offset: AtomicU64,
}

impl ClockQueue {
    pub(super) fn new() -> Self {
        Self { records: Mutex::default(), first_offset: u64::MAX.into() }
    }

    pub(super) fn push(&self, fetched: Fetched) {
        self.records.lock().push_back(fetched);
        self.first_offset.fetch_min(fetched.0, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn has_any_before(&self, offset: u64) -> bool {
        self.first_offset.load(Ordering::Relaxed) < offset
    }

    pub(crate) fn pop_before(&self, offset: u64) -> Option<Fetched> {
        let mut records = self.records.lock();
        let popped = records.pop_front_if(|first| first.0 < offset);
        self.first_offset
            .store(records.front().map_or(u64::MAX, |first| first.0), Ordering::Relaxed);
        popped
    }
}
