//! A note's file: one frame with its value, a `u64`.

use bytes::{Buf, BufMut};

use super::{Fault, frame};

const MAGIC: frame::Magic = b"ANBRnote";

pub(crate) fn encode(value: u64) -> Vec<u8> {
    frame::encode(MAGIC, |body| body.put_u64_le(value))
}

pub(crate) fn decode(bytes: &[u8]) -> Result<u64, Fault> {
    Ok(frame::decode(MAGIC, bytes)?.try_get_u64_le()?)
}
