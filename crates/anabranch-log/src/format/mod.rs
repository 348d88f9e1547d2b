//! The bytes of every stored file, with no I/O. Numbers are little-endian.

pub(crate) mod chunk;
pub(crate) mod commit;
mod compression;
pub(crate) mod frame;
pub(crate) mod head;
pub(crate) mod index;
pub(crate) mod manifest;
pub(crate) mod member;
pub(crate) mod segment;

use bytes::TryGetError;

/// Records that are overwritten in place sit in sectors of their own, so that a torn write harms
/// only the one being written.
pub(crate) const SECTOR_BYTES: usize = 512;

/// Why stored bytes cannot be used. The text goes on a sentence that begins with their name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Damaged(&'static str),
    /// They are intact, but have this, which only a later release knows.
    Newer(String),
}

impl Fault {
    pub(crate) const CUT_SHORT: Self = Self::Damaged("is cut short");
    pub(crate) const BAD_CHECKSUM: Self = Self::Damaged("fails its checksum");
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
    for (record, sector) in records.iter_mut().zip(bytes.chunks(SECTOR_BYTES)) {
        match decode(sector) {
            Ok(decoded) => *record = Some(decoded),
            Err(Fault::Damaged(_)) => {}
            Err(newer) => return Err(newer),
        }
    }
    Ok(records)
}

/// A name is a byte of length and that much UTF-8. Names are checked to be shorter than that.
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
