//! From an event to a message.

use anabranch_core::Headers;
use bytes::BufMut;

use super::encoding::{KEY_ANNOTATION, code, section};

/// An upper bound on what [`write()`] appends, if the key, encoded headers and body take `bytes`.
#[inline]
pub(crate) fn max_bytes(bytes: usize) -> usize {
    bytes + bytes / 128 + 48
}

#[inline]
pub(crate) fn write(out: &mut Vec<u8>, key: Option<&[u8]>, headers: Headers<'_>, body: &[u8]) {
    if let Some(key) = key {
        start_section(out, section::MESSAGE_ANNOTATIONS);
        start_map(out, 2, sized_bytes(KEY_ANNOTATION) + sized_bytes(key));
        put_sized(out, code::SYMBOL, KEY_ANNOTATION);
        let is_text = key.is_ascii() || str::from_utf8(key).is_ok();
        put_sized(out, if is_text { code::STRING } else { code::BINARY }, key);
    }
    if !headers.is_empty() {
        let texts = || headers.iter().flat_map(|(name, value)| [name, value]).map(str::as_bytes);
        start_section(out, section::APPLICATION_PROPERTIES);
        start_map(out, texts().count(), texts().map(sized_bytes).sum());
        texts().for_each(|text| put_sized(out, code::STRING, text));
    }
    start_section(out, section::DATA);
    put_sized(out, code::BINARY, body);
}

#[inline]
fn start_section(out: &mut Vec<u8>, section: u8) {
    out.extend_from_slice(&[code::DESCRIBED, code::SMALL_ULONG, section]);
}

/// A map's size includes its count.
#[inline]
fn start_map(out: &mut Vec<u8>, items: usize, bytes: usize) {
    if let Ok(size) = u8::try_from(bytes + 1) {
        out.extend_from_slice(&[code::MAP, size, items as u8]);
    } else {
        out.put_u8(code::MAP | code::LONG);
        out.put_u32(bytes as u32 + 4);
        out.put_u32(items as u32);
    }
}

#[inline]
fn sized_bytes(bytes: &[u8]) -> usize {
    bytes.len() + if bytes.len() <= usize::from(u8::MAX) { 2 } else { 5 }
}

#[inline]
fn put_sized(out: &mut Vec<u8>, format: u8, bytes: &[u8]) {
    if let Ok(size) = u8::try_from(bytes.len()) {
        out.extend_from_slice(&[format, size]);
    } else {
        out.put_u8(format | code::LONG);
        out.put_u32(bytes.len() as u32);
    }
    out.extend_from_slice(bytes);
}
