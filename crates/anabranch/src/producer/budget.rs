//! The bound on a producer's unconfirmed bytes.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

const LIMIT_PER_ADVANCE: usize = 8192;
const MOST_ADVANCE_BYTES: usize = 2048;

/// An event's size is known only once it is encoded, so each sender may pass the limit by one event.
pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), freed: Notify::new() }
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.used.load(Ordering::Acquire) < self.limit
    }

    pub(super) async fn wait_for_room(&self) {
        loop {
            let freed = self.freed.notified();
            if self.has_room() {
                return;
            }
            freed.await;
        }
    }

    /// Raises what a batch has `paid` to its `bytes`, and a little further, so that most of its events
    /// need not touch the count that all senders share.
    #[inline]
    pub(super) fn cover(&self, bytes: usize, paid: &mut usize) {
        if bytes > *paid {
            let due = bytes + (self.limit / LIMIT_PER_ADVANCE).min(MOST_ADVANCE_BYTES) - *paid;
            self.used.fetch_add(due, Ordering::Relaxed);
            *paid += due;
        }
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Release);
        self.freed.notify_waiters();
    }
}
