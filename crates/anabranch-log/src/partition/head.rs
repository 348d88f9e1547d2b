//! Getting a head that readers can use. It takes the lock only if the live head will not do.

use std::sync::Arc;

use anabranch_core::{ErrorKind, Result};

use super::Partition;
use crate::file::Source;
use crate::format::head::Head;

impl Partition {
    /// The head as readers see it.
    pub(crate) async fn head(self: &Arc<Self>) -> Result<Head> {
        if self.may_trust_cached_head()
            && let Ok(Some(head)) = self.live_head_from(Source::Cache)
        {
            return Ok(head);
        }
        let live = self.run(|partition| {
            partition.stream.check_not_deleted()?;
            partition.live_head()
        });
        match live.await? {
            Some(head) => Ok(head),
            None => self.head_under_lock().await,
        }
    }

    /// The head once the append or the recovery that is under way has ended.
    pub(super) async fn head_under_lock(self: &Arc<Self>) -> Result<Head> {
        if self.is_read_only() {
            return self.head_without_writing().await;
        }
        match self.with_lock(|locked| Ok(locked.head)).await {
            // Damage at the end must not hide the events before it.
            Err(damage) if damage.kind() == ErrorKind::Damaged => {
                self.run(|partition| partition.live_head()).await?.ok_or(damage)
            }
            outcome => outcome,
        }
    }
}
