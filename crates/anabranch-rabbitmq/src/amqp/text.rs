//! Any value as text, which is all that a header can hold.

use std::borrow::Cow;

use anabranch_core::MAX_EVENT_BYTES;
use bytes::Buf;

use super::decimal;
use super::encoding::code;
use super::value::Value;

/// Writing JSON recurses, so this bounds the stack.
const MAX_DEPTH: usize = 32;

/// Times are milliseconds since the Unix epoch, and lists, maps and arrays are JSON. What has no text
/// of its own is hexadecimal.
#[inline]
pub(super) fn to_text(value: Value<'_>) -> Cow<'_, str> {
    match value.as_bytes().map(str::from_utf8) {
        Some(Ok(text)) => text.into(),
        _ if is_compound(value) => Json::of(value).unwrap_or_else(|| hex(value.bytes)).into(),
        _ => scalar(value).into_text().into(),
    }
}

fn is_compound(value: Value<'_>) -> bool {
    value.code == code::EMPTY_LIST
        || matches!(value.code & !code::LONG, code::LIST | code::MAP | code::ARRAY)
}

enum Scalar {
    Null,
    /// A boolean or a finite number, which JSON does not quote.
    Literal(String),
    Text(String),
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Null => String::new(),
            Self::Literal(text) | Self::Text(text) => text,
        }
    }
}

fn scalar(value: Value<'_>) -> Scalar {
    if let Some(Ok(text)) = value.as_bytes().map(str::from_utf8) {
        return Scalar::Text(text.into());
    }
    let real = |text: String| match text.ends_with(|last: char| last.is_ascii_digit()) {
        true => Scalar::Literal(text),
        false => Scalar::Text(text),
    };
    // Taking the value has checked its width.
    let (mut bytes, width) = (value.bytes, value.bytes.len());
    match value.code {
        code::NULL => Scalar::Null,
        0x41 => Scalar::Literal("true".into()),
        0x42 => Scalar::Literal("false".into()),
        0x43 | 0x44 => Scalar::Literal("0".into()),
        0x56 => Scalar::Literal((bytes != [0]).to_string()),
        0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80 => {
            Scalar::Literal(bytes.get_uint(width).to_string())
        }
        0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81 | 0x83 => {
            Scalar::Literal(bytes.get_int(width).to_string())
        }
        0x72 => real(bytes.get_f32().to_string()),
        0x82 => real(bytes.get_f64().to_string()),
        0x74 | 0x84 | 0x94 => real(decimal::to_text(bytes)),
        0x73 => Scalar::Text(char::from_u32(bytes.get_u32()).unwrap_or('\u{fffd}').into()),
        0x98 => {
            Scalar::Text([0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-"))
        }
        _ => Scalar::Text(hex(bytes)),
    }
}

struct Json {
    text: String,
    max_bytes: usize,
}

impl Json {
    /// `None` if the value is malformed, too deep, or too long as text.
    fn of(compound: Value<'_>) -> Option<String> {
        // An array's elements may take no bytes, so a few bytes can state billions of them.
        let max_bytes = (256 + 8 * compound.bytes.len()).min(MAX_EVENT_BYTES);
        let mut json = Self { text: String::new(), max_bytes };
        json.write(compound, 0).map(|()| json.text)
    }

    fn write(&mut self, value: Value<'_>, depth: usize) -> Option<()> {
        if is_compound(value) {
            return self.write_compound(value, depth);
        }
        match scalar(value) {
            Scalar::Null => self.push("null"),
            Scalar::Literal(literal) => self.push(&literal),
            Scalar::Text(text) => self.push_quoted(&text),
        }
    }

    fn write_compound(&mut self, compound: Value<'_>, depth: usize) -> Option<()> {
        if compound.code == code::EMPTY_LIST {
            return self.push("[]");
        }
        let (kind, mut items) = (compound.code & !code::LONG, compound.bytes);
        let count = items.try_get_uint(if kind == compound.code { 1 } else { 4 }).ok()?;
        let is_map = kind == code::MAP;
        if depth == MAX_DEPTH || (is_map && count % 2 == 1) {
            return None;
        }
        // An array states one format code for all its elements. An empty one may leave it out.
        let shared_code = match kind == code::ARRAY && !items.is_empty() {
            true => Some(Value::take_code(&mut items).ok()?),
            false => None,
        };
        self.push(if is_map { "{" } else { "[" })?;
        for index in 0..count {
            let item = match shared_code {
                Some(code) => Value::take_contents(code, &mut items).ok()?,
                None => Value::take(&mut items).ok()?,
            };
            if index > 0 {
                self.push(if is_map && index % 2 == 1 { ":" } else { "," })?;
            }
            match is_map && index % 2 == 0 {
                true => self.push_quoted(&scalar(item).into_text())?,
                false => self.write(item, depth + 1)?,
            }
        }
        self.push(if is_map { "}" } else { "]" }).filter(|()| items.is_empty())
    }

    fn push_quoted(&mut self, text: &str) -> Option<()> {
        self.push(&serde_json::to_string(text).ok()?)
    }

    fn push(&mut self, text: &str) -> Option<()> {
        (self.text.len() + text.len() <= self.max_bytes).then(|| self.text.push_str(text))
    }
}

fn hex(bytes: &[u8]) -> String {
    let digit = |half: u8| char::from(b"0123456789abcdef"[usize::from(half)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}
