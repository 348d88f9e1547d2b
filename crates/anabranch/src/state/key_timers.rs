//! The timers that `process` sets: at most one of a sort for each key.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_core::Result;
use bytes::Buf;
use hashbrown::{HashMap, HashSet};

use super::format::{Unreadable, put_extra};

/// What an extra takes beside its key.
const OVERHEAD_BYTES: u64 = 29;

#[derive(Clone, Copy)]
pub(crate) struct KeyTimer {
    /// In event time, or by the clock.
    pub(crate) due_at: i64,
    /// The event time at which it was set.
    pub(crate) set_at: i64,
}

pub(crate) struct KeyTimers {
    /// Leads the names of their extras.
    tag: u8,
    by_key: HashMap<Arc<[u8]>, KeyTimer>,
    /// By time and then by key, which is an order that a replay repeats.
    queue: BTreeSet<(i64, Arc<[u8]>)>,
    changed: HashSet<Arc<[u8]>>,
    pub(super) stored_bytes: u64,
}

impl KeyTimers {
    pub(super) fn new(tag: u8) -> Self {
        let (by_key, queue, changed) = Default::default();
        Self { tag, by_key, queue, changed, stored_bytes: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Replaces the key's timer, or with `None` cancels it.
    pub(crate) fn set(&mut self, key: &[u8], timer: Option<KeyTimer>) {
        let changed = self.replace(key, timer);
        self.changed.extend(changed);
    }

    #[inline]
    pub(crate) fn first_due(&self) -> Option<i64> {
        self.queue.first().map(|&(due_at, _)| due_at)
    }

    /// Takes the earliest timer, if it is due before `time`.
    pub(crate) fn pop_before(&mut self, time: i64) -> Option<(Arc<[u8]>, KeyTimer)> {
        let key = Arc::clone(&self.queue.first().filter(|&&(due_at, _)| due_at < time)?.1);
        let timer = *self.by_key.get(&key)?;
        self.set(&key, None);
        Some((key, timer))
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Writes what has changed since the last call, or with `is_snapshot` everything.
    pub(super) fn encode(&mut self, out: &mut Vec<u8>, is_snapshot: bool) {
        let changed = std::mem::take(&mut self.changed);
        let mut put = |key: &Arc<[u8]>| {
            let times = self
                .by_key
                .get(key)
                .map(|timer| [timer.due_at, timer.set_at].map(i64::to_le_bytes));
            let value = times.as_ref().map_or(&[][..], |times| times.as_flattened());
            put_extra(out, &[&[self.tag], &key[..]].concat(), value);
        };
        match is_snapshot {
            true => self.by_key.keys().for_each(&mut put),
            false => changed.iter().for_each(put),
        }
    }

    pub(super) fn restore(&mut self, key: &[u8], mut value: &[u8]) -> Result<(), Unreadable> {
        let timer = match value {
            [] => None,
            _ => {
                Some(KeyTimer { due_at: value.try_get_i64_le()?, set_at: value.try_get_i64_le()? })
            }
        };
        self.replace(key, timer);
        Ok(())
    }

    /// Returns the key, unless it had no timer and gets none.
    fn replace(&mut self, key: &[u8], timer: Option<KeyTimer>) -> Option<Arc<[u8]>> {
        let bytes = key.len() as u64 + OVERHEAD_BYTES;
        let known = self.by_key.remove_entry(key).map(|(key, old)| {
            self.queue.remove(&(old.due_at, Arc::clone(&key)));
            self.stored_bytes -= bytes;
            key
        });
        let Some(timer) = timer else { return known };
        let key = known.unwrap_or_else(|| key.into());
        self.queue.insert((timer.due_at, Arc::clone(&key)));
        self.by_key.insert(Arc::clone(&key), timer);
        self.stored_bytes += bytes;
        Some(key)
    }
}
