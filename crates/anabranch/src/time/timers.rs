//! Event-time timers, earliest first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A timer is never removed when it is replaced. Its owner ignores it when it fires, and starts a new
/// queue when there are too many such.
pub(crate) struct Timers<K>(BinaryHeap<Reverse<(i64, K)>>);

impl<K: Ord> Timers<K> {
    pub(crate) fn with_capacity(timers: usize) -> Self {
        Self(BinaryHeap::with_capacity(timers))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn set(&mut self, time: i64, key: K) {
        self.0.push(Reverse((time, key)));
    }

    #[inline]
    pub(crate) fn earliest(&self) -> Option<i64> {
        self.0.peek().map(|&Reverse((time, _))| time)
    }

    /// Takes the earliest timer, if it is due by `time`.
    pub(crate) fn pop_due(&mut self, time: i64) -> Option<(i64, K)> {
        self.earliest().filter(|&earliest| earliest <= time)?;
        self.0.pop().map(|Reverse(timer)| timer)
    }
}

impl<K: Ord> FromIterator<(i64, K)> for Timers<K> {
    fn from_iter<I: IntoIterator<Item = (i64, K)>>(timers: I) -> Self {
        Self(timers.into_iter().map(Reverse).collect())
    }
}
