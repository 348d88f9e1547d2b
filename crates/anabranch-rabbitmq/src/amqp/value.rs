//! One encoded value. A format code's upper half gives the width, so any value can be passed over
//! without looking inside, and nothing here recurses.

use bytes::Buf;

use super::encoding::code;
use crate::wire::{Malformed, take};

#[derive(Clone, Copy, Debug)]
pub(super) struct Value<'a> {
    pub(super) code: u8,
    /// Without the code and the size.
    pub(super) bytes: &'a [u8],
}

impl<'a> Value<'a> {
    /// Takes the first value off `input`. It skips any descriptors in front of the value.
    #[inline]
    pub(super) fn take(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut descriptors = 0_usize;
        loop {
            let code = input.try_get_u8()?;
            if code == code::DESCRIBED {
                descriptors += 1;
                continue;
            }
            let value = Self::take_contents(code, input)?;
            match descriptors.checked_sub(1) {
                Some(left) => descriptors = left,
                None => return Ok(value),
            }
        }
    }

    /// Takes the format code of an array's elements, and passes over its descriptors.
    pub(super) fn take_code(input: &mut &'a [u8]) -> Result<u8, Malformed> {
        loop {
            match input.try_get_u8()? {
                code::DESCRIBED => _ = Self::take(input)?,
                code => return Ok(code),
            }
        }
    }

    /// Takes what follows a format code.
    #[inline]
    pub(super) fn take_contents(code: u8, input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let size = match code >> 4 {
            4 => 0,
            width @ 5..=9 => 1 << (width - 5),
            0xa | 0xc | 0xe => input.try_get_u8()?.into(),
            0xb | 0xd | 0xf => input.try_get_u32()? as usize,
            _ => return Err(Malformed("it has an unknown AMQP 1.0 format code")),
        };
        Ok(Self { code, bytes: take(input, size)? })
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
}
