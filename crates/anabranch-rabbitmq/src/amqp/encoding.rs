//! The constants of a message's encoding.

pub(super) const KEY_ANNOTATION: &[u8] = b"x-key";

/// The descriptors of a message's sections.
pub(super) mod section {
    pub(crate) const HEADER: u8 = 0x70;
    pub(crate) const DELIVERY_ANNOTATIONS: u8 = 0x71;
    pub(crate) const MESSAGE_ANNOTATIONS: u8 = 0x72;
    pub(crate) const PROPERTIES: u8 = 0x73;
    pub(crate) const APPLICATION_PROPERTIES: u8 = 0x74;
    pub(crate) const DATA: u8 = 0x75;
    pub(crate) const SEQUENCE: u8 = 0x76;
    pub(crate) const VALUE: u8 = 0x77;
    pub(crate) const FOOTER: u8 = 0x78;
}

/// Format codes. Those of sized types are the short forms, whose size is a `u8`. Adding
/// [`LONG`](code::LONG) gives the form whose size is a `u32`.
pub(super) mod code {
    pub(crate) const DESCRIBED: u8 = 0x00;
    pub(crate) const NULL: u8 = 0x40;
    pub(crate) const EMPTY_LIST: u8 = 0x45;
    pub(crate) const SMALL_ULONG: u8 = 0x53;
    pub(crate) const ULONG: u8 = 0x80;
    pub(crate) const BINARY: u8 = 0xa0;
    pub(crate) const STRING: u8 = 0xa1;
    pub(crate) const SYMBOL: u8 = 0xa3;
    pub(crate) const LIST: u8 = 0xc0;
    pub(crate) const MAP: u8 = 0xc1;
    pub(crate) const ARRAY: u8 = 0xe0;
    pub(crate) const LONG: u8 = 0x10;
}
