//! The bytes of every stored file, with no I/O. Numbers are little-endian.

pub(crate) mod chunk;
pub(crate) mod commit;
mod compression;
pub(crate) mod frame;
pub(crate) mod head;
pub(crate) mod index;
pub(crate) mod manifest;
pub(crate) mod member;
pub(crate) mod note;
pub(crate) mod segment;

use bytes::{Buf, TryGetError};

/// Records that are overwritten in place sit in slots of their own, so that a torn write harms only
/// the one being written. The kernel writes back whole pages, so a slot is a page.
pub(crate) const SLOT_BYTES: usize = 4096;

/// How much is read for a record of fixed size. It is more than this release writes, so that a later
/// release's longer record is refused for its version rather than taken for damage.
pub(crate) const RECORD_READ_BYTES: usize = 1024;

/// No stored offset or count is above this, so sums of them cannot overflow.
const MAX_COUNT: u64 = 1 << 62;

/// Twice what the largest segment's chunks take. It bounds what a repair writes.
const MAX_POSITION: u64 = 2 * *crate::settings::SEGMENT_BYTES.end();

/// Why stored bytes cannot be used. The text ends a sentence, as in "the header is cut short".
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Damaged(&'static str),
    /// The bytes are intact, but use this feature of a later release.
    Newer(String),
}

impl Fault {
    pub(crate) const CUT_SHORT: Self = Self::Damaged("is cut short");
    pub(crate) const BAD_CHECKSUM: Self = Self::Damaged("fails its checksum");
    const IMPOSSIBLE_NUMBER: Self = Self::Damaged("has an impossible number");
}

impl From<TryGetError> for Fault {
    fn from(_: TryGetError) -> Self {
        Self::CUT_SHORT
    }
}

/// The records of a file's slots. A damaged slot is `None`: a write to it may have been torn.
fn decode_slots<T, const N: usize>(
    bytes: &[u8],
    decode: impl Fn(&[u8]) -> Result<T, Fault>,
) -> Result<[Option<T>; N], Fault> {
    let mut records = [const { None }; N];
    for (record, slot) in records.iter_mut().zip(bytes.chunks(SLOT_BYTES)) {
        // Decode only as many bytes as a reader of one slot gets, or the two could disagree
        // forever.
        match decode(&slot[..slot.len().min(RECORD_READ_BYTES)]) {
            Ok(decoded) => *record = Some(decoded),
            Err(Fault::Damaged(_)) => {}
            Err(newer) => return Err(newer),
        }
    }
    Ok(records)
}

fn get_count(bytes: &mut &[u8]) -> Result<u64, Fault> {
    Some(bytes.try_get_u64_le()?)
        .filter(|&count| count <= MAX_COUNT)
        .ok_or(Fault::IMPOSSIBLE_NUMBER)
}

/// A name is a byte of length and that much UTF-8.
pub(crate) const MAX_NAME_BYTES: usize = u8::MAX as usize;

fn put_name(out: &mut Vec<u8>, name: &str) {
    out.push(name.len() as u8);
    out.extend_from_slice(name.as_bytes());
}

fn get_name<'a>(bytes: &mut &'a [u8]) -> Result<&'a str, Fault> {
    let (&length, rest) = bytes.split_first().ok_or(Fault::CUT_SHORT)?;
    let (name, rest) = rest.split_at_checked(length.into()).ok_or(Fault::CUT_SHORT)?;
    *bytes = rest;
    str::from_utf8(name).map_err(|_| Fault::Damaged("has a name that is not text"))
}
