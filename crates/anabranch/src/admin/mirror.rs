//! Copying one stream to another.

use std::sync::Arc;

use anabranch_core::{Error, Result};
use bytes::Bytes;

use crate::Relay;
use crate::codec::StreamCodec;
use crate::stream::{SharedStream, Stream};

/// Leaves room in a group's name for the rest.
const MOST_NAME_CHARACTERS: usize = 60;

/// The group is named for the destination's identity. So a namesake on another backend, or one that
/// was created again, gets a whole copy of its own.
pub(super) async fn mirror(source: &Arc<SharedStream>, dest: &Arc<SharedStream>) -> Result<Relay> {
    let identity = dest.backend.identity().await;
    let identity =
        identity.map_err(|error| error.context(format_args!("stream {:?}", dest.name())))?;
    if source.name() == dest.name() && source.backend.identity().await? == identity {
        return Err(Error::invalid(format!("stream {:?} cannot be its own mirror", dest.name())));
    }
    let name = dest
        .name()
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c))
        .take(MOST_NAME_CHARACTERS);
    let group = format!("mirror-{}-{:08x}", name.collect::<String>(), identity >> 16 & 0xffff_ffff);
    let [source, dest]: [Stream<Bytes>; 2] = [source, dest]
        .map(|shared| Stream { shared: Arc::clone(shared), codec: StreamCodec::raw() });
    Ok(source.group(group).publish(&dest).exactly_once())
}
