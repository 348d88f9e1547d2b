//! Bincode has no limit on nesting, so a recursive type and a forged body would overflow the stack,
//! which ends the process. Every level reads a byte, so the reader can tell.

use anabranch_core::Result;
use bincode::BorrowDecode;
use bincode::config::Config;
use bincode::de::read::{BorrowReader, Reader};
use bincode::de::{Decoder, DecoderImpl};
use bincode::error::DecodeError;
use bincode::serde::BorrowCompat;
use serde::de::DeserializeOwned;

/// A quarter of what tokio's and rayon's threads have.
const STACK_BYTES: usize = 512 << 10;

/// A body this short cannot nest deeper than JSON may.
const HARMLESS_BYTES: usize = 128;

/// The value, and how many bytes it has taken.
#[inline]
pub(crate) fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    config: impl Config,
) -> Result<(T, usize), DecodeError> {
    if bytes.len() <= HARMLESS_BYTES {
        return bincode::serde::decode_from_slice(bytes, config);
    }
    let reader = ShallowReader { rest: bytes, stack_start: stack_position() };
    let mut decoder = DecoderImpl::new(reader, config, ());
    let BorrowCompat(value) = BorrowCompat::borrow_decode(&mut decoder)?;
    Ok((value, bytes.len() - decoder.reader().rest.len()))
}

struct ShallowReader<'a> {
    rest: &'a [u8],
    stack_start: usize,
}

impl ShallowReader<'_> {
    #[inline]
    fn is_too_deep(&self) -> bool {
        self.stack_start.abs_diff(stack_position()) > STACK_BYTES
    }
}

#[inline]
fn stack_position() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

impl Reader for ShallowReader<'_> {
    #[inline]
    fn read(&mut self, bytes: &mut [u8]) -> Result<(), DecodeError> {
        self.take_bytes(bytes.len()).map(|taken| bytes.copy_from_slice(taken))
    }

    /// Bincode's fast way to an integer. Without an answer it reads, and so meets the refusal.
    #[inline]
    fn peek_read(&mut self, length: usize) -> Option<&[u8]> {
        self.rest.get(..length).filter(|_| !self.is_too_deep())
    }

    #[inline]
    fn consume(&mut self, length: usize) {
        self.rest = self.rest.get(length..).unwrap_or_default();
    }
}

impl<'a> BorrowReader<'a> for ShallowReader<'a> {
    #[inline]
    fn take_bytes(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        if self.is_too_deep() {
            return Err(DecodeError::Other("the value is nested too deeply"));
        }
        // Not `ok_or`: dropping an unused error costs as much as the read.
        match self.rest.split_off(..length) {
            Some(taken) => Ok(taken),
            None => Err(DecodeError::UnexpectedEnd { additional: length - self.rest.len() }),
        }
    }
}
