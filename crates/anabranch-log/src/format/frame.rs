//! The envelope of every record other than a chunk or an index entry. Each file starts with one.
//!
//! ```text
//! | magic: 8 bytes | version: u16 | flags: u16 | body length: u32 | body | CRC-32 of all that: u32 |
//! ```

use bytes::{Buf, BufMut};

use super::Fault;

pub(crate) type Magic = &'static [u8; 8];

/// What a frame adds to its body.
pub(crate) const OVERHEAD_BYTES: usize = 20;

const VERSION: u16 = 1;
const HEADER_BYTES: usize = 16;

pub(crate) fn encode(magic: Magic, write_body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut frame = Vec::with_capacity(256);
    frame.put_slice(magic);
    frame.put_u16_le(VERSION);
    frame.put_u16_le(0);
    frame.put_u32_le(0);
    write_body(&mut frame);
    let body_bytes = (frame.len() - HEADER_BYTES) as u32;
    frame[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&body_bytes.to_le_bytes());
    frame.put_u32_le(crc32fast::hash(&frame));
    frame
}

/// The body of the frame that `bytes` starts with.
pub(crate) fn decode(magic: Magic, bytes: &[u8]) -> Result<&[u8], Fault> {
    let (found, mut rest) = bytes.split_first_chunk::<8>().ok_or(Fault::CUT_SHORT)?;
    if found != magic {
        return Err(Fault::Damaged("has the wrong magic number"));
    }
    let version = rest.try_get_u16_le()?;
    let flags = rest.try_get_u16_le()?;
    let body_bytes = rest.try_get_u32_le()? as usize;
    let (body, mut rest) = rest.split_at_checked(body_bytes).ok_or(Fault::CUT_SHORT)?;
    if rest.try_get_u32_le()? != crc32fast::hash(&bytes[..HEADER_BYTES + body_bytes]) {
        return Err(Fault::BAD_CHECKSUM);
    }
    match (version, flags) {
        (VERSION, 0) => Ok(body),
        (VERSION, _) => Err(Fault::Newer(format!("the flags {flags:#06x}"))),
        _ => {
            Err(Fault::Newer(format!("format version {version}, and this release reads {VERSION}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGIC: Magic = b"ANBRtest";

    fn with_byte(at: usize, value: u8) -> Vec<u8> {
        let mut frame = encode(MAGIC, |body| body.put_slice(b"body"));
        frame.truncate(frame.len() - 4);
        frame[at] = value;
        frame.put_u32_le(crc32fast::hash(&frame));
        frame
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_damage() {
        let frame = encode(MAGIC, |body| body.put_slice(b"body"));
        assert_eq!(decode(MAGIC, &frame), Ok(&b"body"[..]));
        for at in 0..frame.len() {
            assert!(matches!(decode(MAGIC, &frame[..at]), Err(Fault::Damaged(_))), "cut at {at}");
            for bit in 0..8 {
                let mut flipped = frame.clone();
                flipped[at] ^= 1 << bit;
                assert!(matches!(decode(MAGIC, &flipped), Err(Fault::Damaged(_))), "{at}.{bit}");
            }
        }
    }

    #[test]
    fn a_newer_version_or_flag_is_refused_by_name() {
        let newer = |feature: &str| Err(Fault::Newer(feature.into()));
        assert_eq!(
            decode(MAGIC, &with_byte(8, 2)),
            newer("format version 2, and this release reads 1")
        );
        assert_eq!(decode(MAGIC, &with_byte(10, 4)), newer("the flags 0x0004"));
    }
}
