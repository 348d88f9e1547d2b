//! Whether a partition has had nothing to do for a while. Its supervisor then looks at it less often,
//! so that a process can hold thousands.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anabranch_core::PollTimer;
use tokio::time::timeout_at;

use super::flag::Flag;

const IDLE_LOOKS: u32 = 10;

/// How long a look is put off at most, in case something has changed with no sign of it.
pub(crate) const IDLE_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Idleness {
    timer: PollTimer,
    /// How many looks in a row have found nothing to do.
    looks: AtomicU32,
    is_idle: Flag,
}

impl Idleness {
    pub(super) fn new(timer: PollTimer) -> Self {
        Self { timer, looks: AtomicU32::new(0), is_idle: Flag::default() }
    }

    pub(crate) fn note_work(&self) {
        self.looks.store(0, Ordering::Relaxed);
        self.is_idle.set(false);
    }

    pub(crate) fn note_idle_look(&self) {
        if self.looks.fetch_add(1, Ordering::Relaxed) >= IDLE_LOOKS {
            self.is_idle.set(true);
            // Work may have come between those two lines.
            if self.looks.load(Ordering::Relaxed) == 0 {
                self.is_idle.set(false);
            }
        }
    }

    /// Waits for `interval`. In an idle partition, that begins only when work comes.
    pub(crate) async fn sleep(&self, interval: Duration) {
        let busy = self.is_idle.wait_until(false);
        if !self.is_idle.is_on() || timeout_at(self.timer.after(IDLE_INTERVAL), busy).await.is_ok()
        {
            self.timer.sleep(interval).await;
        }
    }
}
