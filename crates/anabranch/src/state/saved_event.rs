//! An event's place, key and headers inside a checkpoint. This is a stored format.
//!
//! ```text
//! | offset: u64 | stored at: u64 | has key: u8 | key | headers | body |     each with a u32 length
//! ```

use anabranch_core::{Batch, Result, Timestamp};
use bytes::{Buf, BufMut};

use super::format::{Unreadable, get_sized, put_sized};
use crate::event::Origin;

/// With `body` in place of the event's own.
pub(crate) fn save_event(out: &mut Vec<u8>, origin: &Origin, body: &[u8]) {
    out.put_u64_le(origin.offset());
    out.put_u64_le(origin.span().timestamp.0);
    out.put_u8(origin.key().is_some().into());
    for part in
        [origin.key().unwrap_or_default(), origin.batch.headers(origin.index()).encoded(), body]
    {
        put_sized(out, part);
    }
}

/// Leaves what follows the event in `saved`.
pub(crate) fn load_event(saved: &mut &[u8], partition: u32) -> Result<Origin> {
    let mut load = || -> Result<Batch, Unreadable> {
        let (offset, stored_at) = (saved.try_get_u64_le()?, Timestamp(saved.try_get_u64_le()?));
        let key = (saved.try_get_u8()? != 0).then_some(get_sized(saved)?);
        Ok(Batch::of_one(partition, offset, stored_at, key, get_sized(saved)?, get_sized(saved)?))
    };
    Ok(Origin::new(&load()?, 0))
}
