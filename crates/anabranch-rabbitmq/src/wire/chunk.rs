//! A delivered chunk: a header of 48 bytes, then entries.
//!
//! ```text
//!  0  magic and version: u8     8  timestamp in ms: i64    32  CRC-32 of the entries: u32
//!  1  type: u8, 0 for messages 16  epoch: u64              36  bytes of entries: u32
//!  2  entries: u16             24  first offset: u64       40  sizes of parts that are not read
//!  4  offsets taken: u32
//!
//! plain entry:  | size: u32, top bit clear | message |
//! packed entry: | 0x80 + 16 x codec: u8 | messages: u16 | unpacked size: u32 | size: u32 | payload |
//! ```
//!
//! An unpacked payload is plain entries.

use std::ops::Range;

use anabranch_core::Timestamp;
use bytes::Buf;

use super::inbound::DELIVER_PREFIX_BYTES;
use super::{Malformed, take};

const HEADER_BYTES: usize = 48;
const MAGIC_AND_VERSION: u8 = 0x50;
pub(super) const PACKED: u8 = 0x80;

/// Far above any real one, and so far below the limit that counting on from it cannot overflow.
const MAX_OFFSET: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChunkHeader {
    /// Otherwise it holds only the broker's own records, such as stored offsets.
    pub(crate) has_messages: bool,
    pub(crate) timestamp: Timestamp,
    pub(crate) first_offset: u64,
    /// One above its last offset.
    pub(crate) end_offset: u64,
    crc: u32,
    entry_bytes: u32,
}

impl ChunkHeader {
    pub(crate) fn parse(frame: &[u8]) -> Result<Self, Malformed> {
        let header = frame.get(DELIVER_PREFIX_BYTES..DELIVER_PREFIX_BYTES + HEADER_BYTES);
        let mut header = header.ok_or(Malformed::CUT_SHORT)?;
        if header.get_u8() != MAGIC_AND_VERSION {
            return Err(Malformed("its chunk has an unknown format"));
        }
        let (kind, _entries, offsets) = (header.get_u8(), header.get_u16(), header.get_u32());
        let (millis, _epoch, first_offset) = (header.get_i64(), header.get_u64(), header.get_u64());
        if first_offset > MAX_OFFSET {
            return Err(Malformed("its chunk's offsets are out of range"));
        }
        Ok(Self {
            has_messages: kind == 0,
            timestamp: Timestamp(millis.try_into().unwrap_or(0)),
            first_offset,
            end_offset: first_offset + u64::from(offsets),
            crc: header.get_u32(),
            entry_bytes: header.get_u32(),
        })
    }
}

/// Entries that are still to be read, and the buffer that they lie in.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) buffer: Vec<u8>,
    pub(crate) entries: Range<usize>,
}

impl Chunk {
    pub(crate) fn check(header: &ChunkHeader, frame: Vec<u8>) -> Result<Self, Malformed> {
        let start = DELIVER_PREFIX_BYTES + HEADER_BYTES;
        let entries = start..start.saturating_add(header.entry_bytes as usize);
        if crc32fast::hash(frame.get(entries.clone()).ok_or(Malformed::CUT_SHORT)?) != header.crc {
            return Err(Malformed("it fails its checksum"));
        }
        Ok(Self { buffer: frame, entries })
    }
}

#[derive(Debug)]
pub(crate) enum Entry {
    Plain(Range<usize>),
    Packed { codec: u8, messages: u16, unpacked_bytes: u32, payload: Range<usize> },
}

impl Entry {
    /// Takes the first entry off `entries`, a range of `buffer`.
    #[inline]
    pub(crate) fn take(buffer: &[u8], entries: &mut Range<usize>) -> Result<Self, Malformed> {
        let rest = &mut &buffer[entries.clone()];
        let packing = match rest.first() {
            Some(&first) if first & PACKED != 0 => {
                Some((rest.try_get_u8()? >> 4 & 7, rest.try_get_u16()?, rest.try_get_u32()?))
            }
            _ => None,
        };
        let size = rest.try_get_u32()? as usize;
        take(rest, size)?;
        entries.start = entries.end - rest.len();
        let payload = entries.start - size..entries.start;
        Ok(match packing {
            None => Self::Plain(payload),
            Some((codec, messages, unpacked_bytes)) => {
                Self::Packed { codec, messages, unpacked_bytes, payload }
            }
        })
    }
}
