//! A chunk: the unit of writing, checksum, compression and indexing.
//!
//! ```text
//!  0  CRC-32 of all the rest: u32      16  timestamp in ms: u64        32  compression: u8
//!  4  size of the whole chunk: u32     24  events: u32                 33  flags: u8
//!  8  first offset: u64                28  bytes of records: u32
//! 34  with flag 1: the last event's sequence: u64, and the producer's name
//!     then the records, compressed or not
//! ```
//!
//! With flag 2 it is a *filler*, which a repair has put in the place of damage. It has no events, its
//! first offset is the one above all that were lost, and zeros make up its size.

use std::borrow::Cow;
use std::ops::Range;

use anabranch_core::{Compression, OutgoingBatch, Span, Timestamp, record};
use bytes::{Buf, BufMut};

use super::{Fault, MAX_NAME_BYTES, compression, get_count, get_name, put_name};

pub(crate) const HEADER_BYTES: usize = 34;

/// The most that comes before the records: the header, a sequence, and a name with its length.
pub(crate) const MAX_PREFIX_BYTES: usize = HEADER_BYTES + 8 + 1 + MAX_NAME_BYTES;

/// The most that a chunk, or its uncompressed records, may take. It bounds what a reader allocates.
pub(crate) const MAX_BYTES: usize = 4 << 20;

const SEQUENCED: u8 = 1;
const FILLER: u8 = 2;

/// What a chunk says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) size: u32,
    pub(crate) first_offset: u64,
    pub(crate) timestamp: Timestamp,
    pub(crate) count: u32,
    pub(crate) record_bytes: u32,
    pub(crate) compression: Compression,
    pub(crate) is_sequenced: bool,
}

impl Header {
    pub(crate) fn end_offset(&self) -> u64 {
        self.first_offset + u64::from(self.count)
    }

    pub(crate) fn is_filler(&self) -> bool {
        self.count == 0
    }
}

/// A chunk that is ready to write: `prefix`, then `payload`.
pub(crate) struct Encoded<'a> {
    pub(crate) header: Header,
    pub(crate) prefix: Vec<u8>,
    pub(crate) payload: Cow<'a, [u8]>,
}

pub(crate) fn encode<'a>(
    batch: &'a OutgoingBatch,
    producer: Option<&str>,
    first_offset: u64,
    timestamp: Timestamp,
    wanted: Compression,
) -> Encoded<'a> {
    let records: &[u8] = batch.records();
    let (compression, payload) = match compression::compress(wanted, records) {
        Some(compressed) => (wanted, Cow::Owned(compressed)),
        None => (Compression::None, Cow::Borrowed(records)),
    };
    let mut prefix = vec![0; HEADER_BYTES];
    if let Some((name, &last)) = producer.zip(batch.sequences().last()) {
        prefix.put_u64_le(last);
        put_name(&mut prefix, name);
    }
    let header = Header {
        size: (prefix.len() + payload.len()) as u32,
        first_offset,
        timestamp,
        count: batch.count(),
        record_bytes: records.len() as u32,
        compression,
        is_sequenced: prefix.len() > HEADER_BYTES,
    };
    write_header(&header, &mut prefix, &payload);
    Encoded { header, prefix, payload }
}

/// `size` is at least [`HEADER_BYTES`].
pub(crate) fn filler(size: u32, end_offset: u64, timestamp: Timestamp) -> Vec<u8> {
    let header = Header {
        size,
        first_offset: end_offset,
        timestamp,
        count: 0,
        record_bytes: 0,
        compression: Compression::None,
        is_sequenced: false,
    };
    let mut bytes = vec![0; size as usize];
    write_header(&header, &mut bytes, &[]);
    bytes
}

/// Writes the header, and the checksum of `prefix` and `payload`, over the start of `prefix`.
fn write_header(header: &Header, prefix: &mut [u8], payload: &[u8]) {
    let mut fields = &mut prefix[4..];
    fields.put_u32_le(header.size);
    fields.put_u64_le(header.first_offset);
    fields.put_u64_le(header.timestamp.0);
    fields.put_u32_le(header.count);
    fields.put_u32_le(header.record_bytes);
    fields.put_u8(compression::code(header.compression));
    fields.put_u8(match header {
        Header { count: 0, .. } => FILLER,
        Header { is_sequenced: true, .. } => SEQUENCED,
        _ => 0,
    });

    let mut crc = crc32fast::Hasher::new();
    crc.update(&prefix[4..]);
    crc.update(payload);
    prefix[..4].copy_from_slice(&crc.finalize().to_le_bytes());
}

/// The size that the chunk at the start of `bytes` claims to have.
pub(crate) fn claimed_size(bytes: &[u8]) -> Result<usize, Fault> {
    let size = bytes.get(4..).unwrap_or_default().try_get_u32_le()? as usize;
    if (HEADER_BYTES..=MAX_BYTES).contains(&size) {
        Ok(size)
    } else {
        Err(Fault::Damaged("has an impossible size"))
    }
}

/// The first offset and the timestamp, if `bytes` may be the start of a chunk.
pub(crate) fn claimed_offset_and_time(bytes: &[u8]) -> Option<(u64, Timestamp)> {
    claimed_size(bytes).ok()?;
    let mut fields = bytes.get(8..)?;
    Some((fields.try_get_u64_le().ok()?, Timestamp(fields.try_get_u64_le().ok()?)))
}

/// A chunk that passed its checks.
pub(crate) struct Decoded<'a> {
    pub(crate) header: Header,
    /// The producer's name and the last sequence.
    pub(crate) sequence: Option<(&'a str, u64)>,
    /// The size of the payload, which ends the chunk.
    pub(crate) payload_bytes: usize,
}

/// Checks `bytes`, which must be as long as their [`claimed_size`].
pub(crate) fn decode(bytes: &[u8]) -> Result<Decoded<'_>, Fault> {
    let mut rest = bytes;
    if rest.try_get_u32_le()? != crc32fast::hash(rest) {
        return Err(Fault::BAD_CHECKSUM);
    }
    let flags;
    let header = Header {
        size: rest.try_get_u32_le()?,
        first_offset: get_count(&mut rest)?,
        timestamp: Timestamp(get_count(&mut rest)?),
        count: rest.try_get_u32_le()?,
        record_bytes: rest.try_get_u32_le()?,
        compression: compression::from_code(rest.try_get_u8()?)?,
        is_sequenced: {
            flags = rest.try_get_u8()?;
            flags == SEQUENCED
        },
    };
    match flags {
        FILLER if header.is_filler() => {
            return Ok(Decoded { header, sequence: None, payload_bytes: 0 });
        }
        0 | SEQUENCED => {}
        _ => return Err(Fault::Newer(format!("the flags {flags:#04x}"))),
    }
    let mut sequence = None;
    if header.is_sequenced {
        let last = rest.try_get_u64_le()?;
        sequence = Some((get_name(&mut rest)?, last));
    }
    let record_bytes = header.record_bytes as usize;
    let plausible = record_bytes <= MAX_BYTES
        && (1..=record_bytes / record::PREFIX_BYTES).contains(&(header.count as usize))
        && (header.compression != Compression::None || record_bytes == rest.len());
    if !plausible {
        return Err(Fault::Damaged("has a header that contradicts itself"));
    }
    Ok(Decoded { header, sequence, payload_bytes: rest.len() })
}

/// Adds a span for each event of the chunk whose payload lies at `payload` in `buffer`.
/// Compressed records are unpacked onto the end of `buffer`.
pub(crate) fn unpack(
    header: &Header,
    payload: Range<usize>,
    buffer: &mut Vec<u8>,
    spans: &mut Vec<Span>,
) -> Result<(), Fault> {
    let mut records = payload;
    if header.compression != Compression::None {
        let start = buffer.len();
        buffer.resize(start + header.record_bytes as usize, 0);
        let (stored, unpacked) = buffer.split_at_mut(start);
        compression::decompress(header.compression, &stored[records], unpacked)?;
        records = start..buffer.len();
    }
    let mismatch = Fault::Damaged("has records that do not match its header");
    let within = &buffer[..records.end];
    let mut at = records.start as u32;
    for offset in header.first_offset..header.end_offset() {
        let Some(parts) = record::parse(within, at) else { return Err(mismatch) };
        at = parts.body.end;
        spans.push(Span { offset, timestamp: header.timestamp, parts });
    }
    if at as usize == records.end { Ok(()) } else { Err(mismatch) }
}

#[cfg(test)]
mod tests {
    use anabranch_core::{BatchBuilder, BufferPool};

    use super::*;

    fn stored_chunk(body: &[u8], compression: Compression) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Vec::new());
        let write_body = |out: &mut anabranch_core::BodyWriter<'_>| {
            out.extend_from_slice(body);
            Ok(())
        };
        builder.push(Some(b"k"), &[], Some(9), write_body).unwrap();
        let batch = builder.finish(&BufferPool::new(0));
        let chunk = encode(&batch, Some("p"), 5, Timestamp(6), compression);
        [&chunk.prefix[..], &chunk.payload].concat()
    }

    #[test]
    fn the_layout_is_the_documented_one() {
        let after_crc: [&[u8]; 10] = [
            &[55, 0, 0, 0],
            &[5, 0, 0, 0, 0, 0, 0, 0],
            &[6, 0, 0, 0, 0, 0, 0, 0],
            &[1, 0, 0, 0],
            &[11, 0, 0, 0],
            &[0, 1],
            &[9, 0, 0, 0, 0, 0, 0, 0],
            b"\x01p",
            &[2, 0, 0, 0, 0, 4, 0, 0x80],
            b"khi",
        ];
        let after_crc = after_crc.concat();
        let expected = [&crc32fast::hash(&after_crc).to_le_bytes()[..], &after_crc].concat();
        assert_eq!(stored_chunk(b"hi", Compression::None), expected);
    }

    #[test]
    fn the_checksum_covers_every_bit() {
        let chunk = stored_chunk(b"hi", Compression::None);
        for bit in 0..chunk.len() * 8 {
            let mut flipped = chunk.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode(&flipped).err(), Some(Fault::BAD_CHECKSUM), "bit {bit}");
        }
    }

    #[test]
    fn a_decompression_bomb_is_refused_whatever_size_it_claims() {
        if !anabranch_testkit::enter_memory_cap() {
            return;
        }
        // Each holds about 1 GB.
        let zstd = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap().repeat(1000);
        let lz4 = [&b"\x1f\0\x01\0"[..], &vec![0xff; 4_000_000], b"\0\x50zeros"].concat();
        for (compression, payload) in [(Compression::Lz4, lz4), (Compression::Zstd, zstd)] {
            for (record_bytes, fault) in [
                (100, "does not decompress"),
                (MAX_BYTES as u32, "does not decompress"),
                (1000 << 20, "has a header that contradicts itself"),
            ] {
                let size = (HEADER_BYTES + payload.len()) as u32;
                let small = decode(&stored_chunk(b"hi", Compression::None)).unwrap().header;
                let header =
                    Header { size, record_bytes, compression, is_sequenced: false, ..small };
                let mut chunk = [&[0; HEADER_BYTES], &payload[..]].concat();
                write_header(&header, &mut chunk, &[]);
                let outcome = decode(&chunk).map(|decoded| decoded.header).and_then(|header| {
                    unpack(&header, HEADER_BYTES..chunk.len(), &mut chunk, &mut Vec::new())
                });
                assert_eq!(outcome, Err(Fault::Damaged(fault)));
            }
        }
    }
}
