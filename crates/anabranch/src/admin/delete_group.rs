//! Removing all that a group has left behind.

use std::sync::Arc;

use anabranch_core::{ErrorKind, Result};

use super::group_lock::GroupLock;
use crate::stream::{SharedStream, StoredPlan, companion};

/// The commits go last, so that a deletion that is cut off can be run again.
pub(crate) async fn delete_group(stream: &Arc<SharedStream>, group: &str) -> Result<()> {
    let plan = StoredPlan { source: stream, group };
    match plan.check_exists().await {
        // Deleting is what mends damaged commits.
        Err(damage) if damage.kind() == ErrorKind::Damaged => {}
        checked => checked?,
    }
    let lock = GroupLock::begin(stream, group).await?;
    let deleting = async {
        plan.remove_steps().await?;
        // By name, since a broker's list is only a hint, and a later group must not inherit them.
        companion::delete(&*stream.client.backend, companion::names_of(stream.name(), group))
            .await?;
        stream.backend.delete_group(group).await
    };
    let outcome = deleting
        .await
        .map_err(|error| error.context(format_args!("cannot delete group {group:?}")));
    lock.end(outcome).await
}
