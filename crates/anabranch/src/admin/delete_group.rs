//! Removing all that a group has left behind.

use anabranch_core::{ErrorKind, Result};

use super::group_lock::GroupLock;
use crate::stream::{SharedStream, companion};

/// The commits go last, so that a deletion that is cut off can be run again.
pub(crate) async fn delete_group(stream: &SharedStream, group: &str) -> Result<()> {
    match stream.check_group(group).await {
        // Deleting is what mends damaged commits.
        Err(damage) if damage.kind() == ErrorKind::Damaged => {}
        checked => checked?,
    }
    let lock = GroupLock::begin(stream, group).await?;
    let deleting = async {
        companion::delete_those_of(stream, group).await?;
        stream.backend.delete_group(group).await
    };
    let outcome = deleting
        .await
        .map_err(|error| error.context(format_args!("cannot delete group {group:?}")));
    lock.end(outcome).await
}
