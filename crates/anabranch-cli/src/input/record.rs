//! A record of the input, and the limit on its size.

use anyhow::Result;

/// Bounds memory. It leaves room for an event of the largest size with every byte escaped.
pub(super) const MAX_RECORD_BYTES: usize = 8 << 20;

/// A record of the input, which is to become one event.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) headers: &'a [(String, String)],
    /// Its partition in the stream that it came from.
    pub(crate) partition: Option<u32>,
    pub(crate) body: &'a [u8],
}

pub(super) type Emit<'a> = &'a mut dyn FnMut(&Record<'_>) -> Result<()>;

pub(super) fn too_long() -> anyhow::Error {
    let limit = anabranch::MAX_EVENT_BYTES;
    anyhow::anyhow!("it runs past {MAX_RECORD_BYTES} bytes, and an event may take {limit}")
}
