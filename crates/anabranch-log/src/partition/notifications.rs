//! Waking readers when another process writes the head.
//!
//! The kernel reports this process's own writes too, and waking the thread that hears of them costs as
//! much as a small append. So the watch is dropped for as long as own writes wake the readers anyway.

use std::sync::Arc;

use anabranch_core::Result;

use super::Partition;
use crate::format::RECORD_READ_BYTES;
use crate::format::head::{Head, LIVE_POSITION};
use crate::fs::{File, Watch};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum WatchState {
    /// No reader has had to wait yet.
    #[default]
    NotStarted,
    Watching,
    /// Readers look at the head often, until this process stops writing.
    Suspended,
    /// The file system has no notifications.
    Unavailable,
}

#[derive(Default)]
pub(super) struct HeadWatch {
    /// It is held while a watch is made or dropped, which may block.
    watch: parking_lot::Mutex<Option<Watch>>,
    state: parking_lot::Mutex<WatchState>,
}

impl Partition {
    pub(super) fn watch_state(&self) -> WatchState {
        *self.head_watch.state.lock()
    }

    /// Starts the watch, or suspends it.
    pub(super) async fn set_watching(self: &Arc<Self>, is_wanted: bool) -> Result<()> {
        let changing = self.run(move |partition| {
            let mut watch = partition.head_watch.watch.lock();
            *watch =
                is_wanted.then(|| watch.take().or_else(|| partition.watch_head_file())).flatten();
            *partition.head_watch.state.lock() = match (&*watch, is_wanted) {
                (Some(_), _) => WatchState::Watching,
                (None, true) => WatchState::Unavailable,
                (None, false) => WatchState::Suspended,
            };
            // A write may have come with no watch in place, so all readers look once more.
            partition.wake_readers();
            Ok(())
        });
        changing.await
    }

    pub(super) fn wake_readers(&self) {
        self.head_changed.send_replace(None);
    }

    fn watch_head_file(&self) -> Option<Watch> {
        let (head_changed, file) = (self.head_changed.clone(), Arc::clone(&self.head_descriptor));
        let on_change = Arc::new(move || {
            // This process's own writes have woken the readers already.
            let written = *head_changed.borrow();
            if written.is_none() || cached_revision(&file) != written {
                head_changed.send_replace(None);
            }
        });
        self.env().fs.watch(self.head_file.path(), on_change)
    }
}

fn cached_revision(head_file: &impl File) -> Option<u64> {
    let mut record = [0; RECORD_READ_BYTES];
    head_file.read_cached_at(&mut record, LIVE_POSITION).ok()?;
    Some(Head::decode(&record).ok()?.revision)
}
