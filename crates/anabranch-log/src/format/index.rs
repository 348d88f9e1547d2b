//! A segment's index by offset and by time: an empty frame, then entries.
//!
//! ```text
//! | chunk's position: u64 | its first offset: u64 | its timestamp: u64 | CRC-32 of those: u32 |
//! ```
//!
//! Entry `n` names the chunk that holds byte `n * STRIDE` of the segment's chunks. So the index is
//! a function of the segment alone: a missing entry shows, and anyone may write it with no lock.

use anabranch_core::Timestamp;
use bytes::{Buf, BufMut};

use super::frame;

const MAGIC: frame::Magic = b"ANBRindx";
const STRIDE: u64 = 64 << 10;
const ENTRY_BYTES: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) position: u64,
    pub(crate) first_offset: u64,
    pub(crate) timestamp: Timestamp,
}

/// How many entries there are for this many bytes of chunks.
pub(crate) fn entry_count(chunk_bytes: u64) -> usize {
    chunk_bytes.div_ceil(STRIDE) as usize
}

/// The size of an index file with `count` entries.
pub(crate) fn file_bytes(count: usize) -> usize {
    frame::OVERHEAD_BYTES + count * ENTRY_BYTES
}

/// Where to write which bytes, for the entries from number `first` on.
pub(crate) fn encode(first: usize, entries: &[Entry]) -> (u64, Vec<u8>) {
    let (position, mut bytes) = match first {
        0 => (0, frame::encode(MAGIC, |_| ())),
        _ => (file_bytes(first) as u64, Vec::new()),
    };
    for entry in entries {
        let start = bytes.len();
        bytes.put_u64_le(entry.position);
        bytes.put_u64_le(entry.first_offset);
        bytes.put_u64_le(entry.timestamp.0);
        bytes.put_u32_le(crc32fast::hash(&bytes[start..]));
    }
    (position, bytes)
}

/// The entries before the first one that is damaged.
pub(crate) fn decode(bytes: &[u8]) -> Vec<Entry> {
    if frame::decode(MAGIC, bytes).is_err() {
        return Vec::new();
    }
    let decode_entry = |stored: &[u8]| {
        let (mut fields, mut crc) = stored.split_at(ENTRY_BYTES - 4);
        (crc.get_u32_le() == crc32fast::hash(fields)).then(|| Entry {
            position: fields.get_u64_le(),
            first_offset: fields.get_u64_le(),
            timestamp: Timestamp(fields.get_u64_le()),
        })
    };
    bytes[frame::OVERHEAD_BYTES..].chunks_exact(ENTRY_BYTES).map_while(decode_entry).collect()
}
