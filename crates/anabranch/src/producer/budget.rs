//! The bound on a producer's unconfirmed bytes.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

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

    #[inline]
    pub(super) fn spend(&self, bytes: usize) {
        self.used.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Release);
        self.freed.notify_waiters();
    }
}
