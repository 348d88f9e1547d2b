//! One encoded value. A format code's upper half gives the width, so any value can be passed over
//! without looking inside, and nothing here recurses.

use std::borrow::Cow;

use bytes::Buf;

use super::code;
use crate::wire::{Malformed, take};

#[derive(Clone, Copy, Debug)]
pub(super) struct Value<'a> {
    pub(super) code: u8,
    /// Without the code and the size.
    pub(super) bytes: &'a [u8],
}

impl<'a> Value<'a> {
    /// Takes the first value off `input`. Of a described one, it gives what is described.
    #[inline]
    pub(super) fn take(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut descriptors = 0_usize;
        loop {
            let code = input.try_get_u8()?;
            let size = match code >> 4 {
                0 if code == code::DESCRIBED => {
                    descriptors += 1;
                    continue;
                }
                4 => 0,
                width @ 5..=9 => 1 << (width - 5),
                0xa | 0xc | 0xe => input.try_get_u8()?.into(),
                0xb | 0xd | 0xf => input.try_get_u32()? as usize,
                _ => return Err(Malformed("it has an unknown AMQP 1.0 format code")),
            };
            let bytes = take(input, size)?;
            match descriptors.checked_sub(1) {
                Some(left) => descriptors = left,
                None => return Ok(Self { code, bytes }),
            }
        }
    }

    /// The contents of a binary, a string or a symbol.
    #[inline]
    pub(super) fn as_bytes(self) -> Option<&'a [u8]> {
        let is_plain =
            matches!(self.code & !code::LONG, code::BINARY | code::STRING | code::SYMBOL);
        is_plain.then_some(self.bytes)
    }

    /// The encoded items of a `compound`, which is a list or a map.
    #[inline]
    pub(super) fn items(self, compound: u8) -> Result<&'a [u8], Malformed> {
        let count_bytes = match self.code {
            code::NULL | code::EMPTY_LIST => 0,
            short if short == compound => 1,
            long if long == compound | code::LONG => 4,
            _ => return Err(Malformed("one of its AMQP 1.0 sections has the wrong type")),
        };
        self.bytes.get(count_bytes..).ok_or(Malformed::CUT_SHORT)
    }

    /// As a header shows it. Times are milliseconds since the Unix epoch, and what has no text of
    /// its own is hexadecimal.
    pub(super) fn to_text(self) -> Cow<'a, str> {
        if let Some(text) = self.as_bytes().and_then(|bytes| str::from_utf8(bytes).ok()) {
            return text.into();
        }
        // `take` has checked the widths.
        let (mut bytes, width) = (self.bytes, self.bytes.len());
        match self.code {
            code::NULL => "".into(),
            0x41 => "true".into(),
            0x42 => "false".into(),
            0x43 | 0x44 => "0".into(),
            0x56 => (bytes != [0]).to_string().into(),
            0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80 => bytes.get_uint(width).to_string().into(),
            0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81 | 0x83 => {
                bytes.get_int(width).to_string().into()
            }
            0x72 => bytes.get_f32().to_string().into(),
            0x82 => bytes.get_f64().to_string().into(),
            0x73 => char::from_u32(bytes.get_u32()).unwrap_or('\u{fffd}').to_string().into(),
            0x98 => {
                [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-").into()
            }
            _ => hex(bytes).into(),
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    let digit = |half: u8| char::from(b"0123456789abcdef"[usize::from(half)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}
