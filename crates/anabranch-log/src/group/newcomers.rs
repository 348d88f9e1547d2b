//! Telling a member that has long been alone of a newcomer, so that it need not keep looking for one.
//!
//! The newcomer writes the first lease file again, with the bytes that it has anyway, and the member
//! watches that file. Its members' directory would report each of its own heartbeats.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::GroupDir;
use crate::format::member;
use crate::fs::Watch;

pub(super) struct Newcomers {
    has_come: Arc<Notify>,
    watch: Option<Watch>,
}

impl Newcomers {
    pub(super) fn watch(group: &GroupDir) -> Self {
        let has_come = Arc::new(Notify::new());
        let notify = Arc::clone(&has_come);
        let watch =
            group.stream.env.fs.watch(&group.lease_path(0), Arc::new(move || notify.notify_one()));
        Self { has_come, watch }
    }

    /// `None` if there are no file notifications.
    pub(super) fn notified(&self) -> Option<OwnedNotified> {
        self.watch.is_some().then(|| Arc::clone(&self.has_come).notified_owned())
    }
}

/// If this fails, the member finds the newcomer at its next heartbeat.
pub(super) fn announce(group: &GroupDir) {
    if let Ok(Some(file)) = group.stream.env.open_if_present(&group.lease_path(0)) {
        let _ = file.write_at(&[&member::encode_lease()], 0);
    }
}
