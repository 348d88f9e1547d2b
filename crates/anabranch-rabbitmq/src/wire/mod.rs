//! RabbitMQ's stream protocol as bytes, with no I/O. Numbers are big-endian.
//!
//! ```text
//! | size of the rest: u32 | key: u16 | version: u16 | correlation id: u32, in requests | fields |
//! ```

mod answer;
mod chunk;
mod code;
mod compression;
mod inbound;
mod publish;
mod request;
#[cfg(test)]
mod tests;

use bytes::{Buf, TryGetError};

pub(crate) use self::answer::{Answer, Placement};
pub(crate) use self::chunk::{Chunk, ChunkHeader, Entry};
pub(crate) use self::code::Code;
pub(crate) use self::compression::Codec;
pub(crate) use self::inbound::Inbound;
pub(crate) use self::publish::{Entries, EntryWriter, max_event_bytes};
pub(crate) use self::request::{Command, Position, Request};

/// Set in the key of a response.
const RESPONSE: u16 = 0x8000;

mod key {
    pub(super) const DECLARE_PUBLISHER: u16 = 0x01;
    pub(super) const PUBLISH: u16 = 0x02;
    pub(super) const PUBLISH_CONFIRM: u16 = 0x03;
    pub(super) const PUBLISH_ERROR: u16 = 0x04;
    pub(super) const QUERY_SEQUENCE: u16 = 0x05;
    pub(super) const DELETE_PUBLISHER: u16 = 0x06;
    pub(super) const SUBSCRIBE: u16 = 0x07;
    pub(super) const DELIVER: u16 = 0x08;
    pub(super) const CREDIT: u16 = 0x09;
    pub(super) const STORE_OFFSET: u16 = 0x0a;
    pub(super) const QUERY_OFFSET: u16 = 0x0b;
    pub(super) const UNSUBSCRIBE: u16 = 0x0c;
    pub(super) const CREATE: u16 = 0x0d;
    pub(super) const DELETE: u16 = 0x0e;
    pub(super) const METADATA: u16 = 0x0f;
    pub(super) const METADATA_UPDATE: u16 = 0x10;
    pub(super) const PEER_PROPERTIES: u16 = 0x11;
    pub(super) const SASL_HANDSHAKE: u16 = 0x12;
    pub(super) const SASL_AUTHENTICATE: u16 = 0x13;
    pub(super) const TUNE: u16 = 0x14;
    pub(super) const OPEN: u16 = 0x15;
    pub(super) const CLOSE: u16 = 0x16;
    pub(super) const HEARTBEAT: u16 = 0x17;
    pub(super) const ROUTE: u16 = 0x18;
    pub(super) const PARTITIONS: u16 = 0x19;
    pub(super) const CONSUMER_UPDATE: u16 = 0x1a;
    pub(super) const STREAM_STATS: u16 = 0x1c;
    pub(super) const CREATE_SUPER_STREAM: u16 = 0x1d;
    pub(super) const DELETE_SUPER_STREAM: u16 = 0x1e;
}

/// What is wrong with bytes from the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub(crate) &'static str);

impl Malformed {
    pub(crate) const CUT_SHORT: Self = Self("it is cut short");
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::CUT_SHORT
    }
}

impl From<Malformed> for anabranch_core::Error {
    fn from(Malformed(reason): Malformed) -> Self {
        let message = format!("the broker sent a frame that cannot be read: {reason}");
        Self::new(anabranch_core::ErrorKind::Unsupported, message)
    }
}

#[inline]
pub(crate) fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..count).ok_or(Malformed::CUT_SHORT)
}

/// A null string reads as an empty one.
fn get_string(bytes: &mut &[u8]) -> Result<String, Malformed> {
    let length = usize::try_from(bytes.try_get_i16()?).unwrap_or(0);
    Ok(String::from_utf8_lossy(take(bytes, length)?).into_owned())
}

/// The count comes off the wire, so it must not size an allocation.
fn get_array<T>(
    bytes: &mut &[u8],
    get: impl Fn(&mut &[u8]) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    (0..bytes.try_get_u32()?).map(|_| get(bytes)).collect()
}
