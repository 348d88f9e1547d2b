//! The part of AMQP 1.0 that a stream's messages need, with no I/O.
//!
//! An event's key is the message annotation `x-key`, its headers are application properties, and
//! its body is one data section.

mod decimal;
mod read;
#[cfg(test)]
mod tests;
mod text;
#[cfg(test)]
mod type_tests;
mod value;
mod write;

pub(crate) use self::read::{Body, Message};
pub(crate) use self::write::{most_bytes, write};

const KEY_ANNOTATION: &[u8] = b"x-key";

/// The descriptors of a message's sections.
mod section {
    pub(super) const HEADER: u8 = 0x70;
    pub(super) const DELIVERY_ANNOTATIONS: u8 = 0x71;
    pub(super) const MESSAGE_ANNOTATIONS: u8 = 0x72;
    pub(super) const PROPERTIES: u8 = 0x73;
    pub(super) const APPLICATION_PROPERTIES: u8 = 0x74;
    pub(super) const DATA: u8 = 0x75;
    pub(super) const SEQUENCE: u8 = 0x76;
    pub(super) const VALUE: u8 = 0x77;
    pub(super) const FOOTER: u8 = 0x78;
}

/// Format codes. The ones with a size are the short forms; [`LONG`](code::LONG) makes it a `u32`.
mod code {
    pub(super) const DESCRIBED: u8 = 0x00;
    pub(super) const NULL: u8 = 0x40;
    pub(super) const EMPTY_LIST: u8 = 0x45;
    pub(super) const SMALL_ULONG: u8 = 0x53;
    pub(super) const ULONG: u8 = 0x80;
    pub(super) const BINARY: u8 = 0xa0;
    pub(super) const STRING: u8 = 0xa1;
    pub(super) const SYMBOL: u8 = 0xa3;
    pub(super) const LIST: u8 = 0xc0;
    pub(super) const MAP: u8 = 0xc1;
    pub(super) const ARRAY: u8 = 0xe0;
    pub(super) const LONG: u8 = 0x10;
}
