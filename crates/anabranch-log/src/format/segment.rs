//! The start of a segment file: a header frame, then a frame of producer sequences. Chunks follow.
//!
//! ```text
//! header:    | number: u64 | position of the first chunk: u64 | the previous segment's length: u64 |
//!            | end offset, last timestamp and total chunk bytes of all earlier segments: 3 x u64 |
//! sequences: | last sequence: u64 | producer's name | ...
//! ```

use std::collections::BTreeMap;

use anabranch_core::Timestamp;
use bytes::{Buf, BufMut};

use super::{Fault, MAX_POSITION, frame, get_count, get_name, put_name};

const HEADER_MAGIC: frame::Magic = b"ANBRsegm";
const SEQUENCES_MAGIC: frame::Magic = b"ANBRseqs";

pub(crate) const HEADER_BYTES: usize = frame::OVERHEAD_BYTES + 48;

/// The size of both frames when there are no producer sequences.
pub(crate) const EMPTY_BYTES: usize = HEADER_BYTES + frame::OVERHEAD_BYTES;

/// Each named producer's last sequence.
pub(crate) type Sequences = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) number: u64,
    pub(crate) first_chunk_at: u64,
    pub(crate) previous: PreviousEnd,
}

/// Where the previous segment ended. It links the segments, so that a truncated one is noticed, and
/// lets a seek bisect them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PreviousEnd {
    pub(crate) length: u64,
    pub(crate) end_offset: u64,
    pub(crate) last_timestamp: Timestamp,
    pub(crate) total_bytes: u64,
}

/// A new segment's header, and all its bytes.
pub(crate) fn encode(
    number: u64,
    previous: PreviousEnd,
    sequences: &Sequences,
) -> (Header, Vec<u8>) {
    encode_from(number, previous, sequences, 0)
}

/// As [`encode`], but pads the bytes if needed so that the chunks begin at `first_chunk_at`.
pub(crate) fn encode_from(
    number: u64,
    previous: PreviousEnd,
    sequences: &Sequences,
    first_chunk_at: u64,
) -> (Header, Vec<u8>) {
    let sequences = frame::encode(SEQUENCES_MAGIC, |body| {
        for (producer, &last) in sequences {
            body.put_u64_le(last);
            put_name(body, producer);
        }
    });
    let first_chunk_at = first_chunk_at.max((HEADER_BYTES + sequences.len()) as u64);
    let mut bytes = frame::encode(HEADER_MAGIC, |body| {
        body.put_u64_le(number);
        body.put_u64_le(first_chunk_at);
        body.put_u64_le(previous.length);
        body.put_u64_le(previous.end_offset);
        body.put_u64_le(previous.last_timestamp.0);
        body.put_u64_le(previous.total_bytes);
    });
    bytes.extend(sequences);
    bytes.resize(first_chunk_at as usize, 0);
    (Header { number, first_chunk_at, previous }, bytes)
}

pub(crate) fn decode_header(bytes: &[u8]) -> Result<Header, Fault> {
    let mut body = frame::decode(HEADER_MAGIC, bytes)?;
    let header = Header {
        number: get_count(&mut body)?,
        first_chunk_at: get_count(&mut body)?,
        previous: PreviousEnd {
            length: get_count(&mut body)?,
            end_offset: get_count(&mut body)?,
            last_timestamp: Timestamp(get_count(&mut body)?),
            total_bytes: get_count(&mut body)?,
        },
    };
    let is_possible = header.first_chunk_at.max(header.previous.length) <= MAX_POSITION;
    is_possible.then_some(header).ok_or(Fault::IMPOSSIBLE_NUMBER)
}

pub(crate) fn decode_sequences(bytes: &[u8]) -> Result<Sequences, Fault> {
    let mut body = frame::decode(SEQUENCES_MAGIC, bytes)?;
    let mut sequences = Sequences::new();
    while !body.is_empty() {
        let last = body.try_get_u64_le()?;
        sequences.insert(get_name(&mut body)?.into(), last);
    }
    Ok(sequences)
}
