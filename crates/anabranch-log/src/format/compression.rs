//! Compression of a chunk's records: an LZ4 block or a Zstandard frame.

use anabranch_core::Compression;

use super::Fault;

const ZSTD_LEVEL: i32 = 3;

pub(super) fn code(compression: Compression) -> u8 {
    match compression {
        Compression::Lz4 => 1,
        Compression::Zstd => 2,
        _ => 0,
    }
}

pub(super) fn from_code(code: u8) -> Result<Compression, Fault> {
    match code {
        0 => Ok(Compression::None),
        1 => Ok(Compression::Lz4),
        2 => Ok(Compression::Zstd),
        _ => Err(Fault::Newer(format!("compression {code}"))),
    }
}

/// The compressed form of `records`, if it is smaller.
pub(super) fn compress(compression: Compression, records: &[u8]) -> Option<Vec<u8>> {
    let compressed = match compression {
        Compression::Lz4 => lz4_flex::block::compress(records),
        Compression::Zstd => zstd::bulk::compress(records, ZSTD_LEVEL).ok()?,
        _ => return None,
    };
    (compressed.len() < records.len()).then_some(compressed)
}

/// Fills exactly `records`, so stored bytes never decide how much memory is used.
pub(super) fn decompress(
    compression: Compression,
    stored: &[u8],
    records: &mut [u8],
) -> Result<(), Fault> {
    let written = match compression {
        Compression::Lz4 => lz4_flex::block::decompress_into(stored, records).ok(),
        Compression::Zstd => zstd::bulk::decompress_to_buffer(stored, records).ok(),
        _ => None,
    };
    if written == Some(records.len()) { Ok(()) } else { Err(Fault::Damaged("does not decompress")) }
}
