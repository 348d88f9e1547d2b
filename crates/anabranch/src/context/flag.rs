//! A flag that is cheap to read for every event, and can be waited for.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Flag {
    is_on: AtomicBool,
    changed: Notify,
}

impl Flag {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Acquire)
    }

    pub(crate) fn set(&self, is_on: bool) {
        if self.is_on.swap(is_on, Ordering::AcqRel) != is_on {
            self.changed.notify_waiters();
        }
    }

    pub(crate) async fn wait_until(&self, is_on: bool) {
        loop {
            let changed = self.changed.notified();
            if self.is_on() == is_on {
                return;
            }
            changed.await;
        }
    }
}
