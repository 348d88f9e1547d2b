//! Deleting a super stream or a plain stream.

use anabranch_core::Result;

use super::create::time_limit;
use super::find::is_plain_stream;
use crate::cluster::Cluster;
use crate::wire::{Code, Request};
use crate::{names, retry};

/// `false` if there is no such stream. The request itself is made once, since a second could hit a
/// new stream of the name.
pub(crate) async fn delete(cluster: &Cluster, name: &str) -> Result<bool> {
    names::check_length(name)?;
    let preparing = || async {
        // The broker would also delete an exchange that is no super stream.
        let partitions = cluster.partitions(name).await?.unwrap_or_default().len();
        let request = match partitions {
            0 if is_plain_stream(cluster, name).await? => Request::Delete { stream: name },
            0 => return Ok(None),
            _ => Request::DeleteSuperStream { name },
        };
        Ok(Some((cluster.admin().await?, request, time_limit(cluster, partitions))))
    };
    let Some((admin, request, limit)) =
        retry::for_up_to(cluster.config().patience(), preparing).await?
    else {
        return Ok(false);
    };
    match admin.ask_within(limit, request).await?.code {
        Code::NO_SUCH_STREAM => Ok(false),
        code => admin.check(code, name, request).map(|()| true),
    }
}
