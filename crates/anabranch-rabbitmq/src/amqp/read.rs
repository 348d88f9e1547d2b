//! From any client's message to an event.

use std::borrow::Cow;

use anabranch_core::{Flaw, encode_header};

use super::encoding::{KEY_ANNOTATION, code, section};
use super::text::to_text;
use super::value::Value;
use crate::wire::Malformed;

const NOT_AMQP: Malformed = Malformed(Flaw::NOT_AMQP);

/// A value can take many times its size as text, and a batch is addressed in 32 bits. So the limit
/// on a message's headers is in proportion to its size, which bounds those of a packed entry too.
const MAX_HEADER_BYTES: usize = 64 << 20;
const HEADER_BYTES_FOR_ANY_MESSAGE: usize = 4096;
const HEADER_BYTES_PER_BYTE: usize = 8;
const HEADERS_TOO_LARGE: Malformed = Malformed("its headers take too much room as text");

/// The fields of the properties section, in order.
const PROPERTY_NAMES: [&str; 13] = [
    "message-id",
    "user-id",
    "to",
    "subject",
    "reply-to",
    "correlation-id",
    "content-type",
    "content-encoding",
    "absolute-expiry-time",
    "creation-time",
    "group-id",
    "group-sequence",
    "reply-to-group-id",
];

/// A section may be named by one of these in place of its number.
const SECTION_SYMBOLS: [(&[u8], u8); 9] = [
    (b"amqp:header:list", section::HEADER),
    (b"amqp:delivery-annotations:map", section::DELIVERY_ANNOTATIONS),
    (b"amqp:message-annotations:map", section::MESSAGE_ANNOTATIONS),
    (b"amqp:properties:list", section::PROPERTIES),
    (b"amqp:application-properties:map", section::APPLICATION_PROPERTIES),
    (b"amqp:data:binary", section::DATA),
    (b"amqp:amqp-sequence:list", section::SEQUENCE),
    (b"amqp:amqp-value:*", section::VALUE),
    (b"amqp:footer:map", section::FOOTER),
];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Message<'a> {
    pub(crate) key: Option<Cow<'a, [u8]>>,
    pub(crate) body: Body<'a>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Body<'a> {
    None,
    Slice(&'a [u8]),
    /// The bodies of several sections, joined.
    Joined(Vec<u8>),
}

impl<'a> Message<'a> {
    /// Appends annotations, properties and application properties to `headers`. A body that is
    /// neither bytes, text nor null stays in its AMQP encoding.
    #[inline]
    pub(crate) fn parse(input: &'a [u8], headers: &mut Vec<u8>) -> Result<Self, Malformed> {
        let in_proportion = HEADER_BYTES_FOR_ANY_MESSAGE + HEADER_BYTES_PER_BYTE * input.len();
        let max_bytes = in_proportion.min(MAX_HEADER_BYTES);
        // Plain bytes may start like a message, so every parse failure is reported as "not AMQP".
        Self::read_sections(input, &mut HeaderWriter { encoded: headers, max_bytes })
            .map_err(|fault| if fault == HEADERS_TOO_LARGE { fault } else { NOT_AMQP })
    }

    #[inline]
    fn read_sections(
        mut input: &'a [u8],
        headers: &mut HeaderWriter<'_>,
    ) -> Result<Self, Malformed> {
        let mut message = Self { key: None, body: Body::None };
        loop {
            let (section, before) = (take_descriptor(&mut input)?, input);
            let value = Value::take(&mut input)?;
            match section {
                section::DATA | section::SEQUENCE | section::VALUE if value.code == code::NULL => {}
                section::DATA | section::SEQUENCE | section::VALUE => {
                    message
                        .body
                        .add(value.as_bytes().unwrap_or(&before[..before.len() - input.len()]));
                }
                section::MESSAGE_ANNOTATIONS => message.key = read_map(value, true, headers)?,
                section::APPLICATION_PROPERTIES => drop(read_map(value, false, headers)?),
                section::PROPERTIES => read_properties(value, headers)?,
                section::HEADER | section::DELIVERY_ANNOTATIONS | section::FOOTER => {}
                _ => return Err(NOT_AMQP),
            }
            if input.is_empty() {
                return Ok(message);
            }
        }
    }
}

impl<'a> Body<'a> {
    #[inline]
    fn add(&mut self, part: &'a [u8]) {
        match self {
            Self::None => *self = Self::Slice(part),
            Self::Slice(first) => *self = Self::Joined([*first, part].concat()),
            Self::Joined(joined) => joined.extend_from_slice(part),
        }
    }
}

#[inline]
fn take_descriptor(input: &mut &[u8]) -> Result<u8, Malformed> {
    if let [code::DESCRIBED, code::SMALL_ULONG, section, rest @ ..] = *input {
        *input = rest;
        return Ok(*section);
    }
    *input = input.strip_prefix(&[code::DESCRIBED]).ok_or(NOT_AMQP)?;
    let descriptor = Value::take(input)?;
    if let (code::ULONG, &[0, 0, 0, 0, 0, 0, 0, section]) = (descriptor.code, descriptor.bytes) {
        return Ok(section);
    }
    let named = SECTION_SYMBOLS.iter().find(|(symbol, _)| descriptor.as_bytes() == Some(symbol));
    named.map(|&(_, section)| section).ok_or(NOT_AMQP)
}

/// Returns the key, if this map may hold it. A key of any type other than bytes or text is
/// converted to text, and is also kept as a header.
#[inline]
fn read_map<'a>(
    map: Value<'a>,
    may_hold_key: bool,
    headers: &mut HeaderWriter<'_>,
) -> Result<Option<Cow<'a, [u8]>>, Malformed> {
    let (mut items, mut key) = (map.items(code::MAP)?, None);
    while !items.is_empty() {
        let (name, value) = (Value::take(&mut items)?, Value::take(&mut items)?);
        let is_key = may_hold_key && name.bytes == KEY_ANNOTATION && value.code != code::NULL;
        if is_key && let Some(bytes) = value.as_bytes() {
            key = Some(bytes.into());
            continue;
        }
        let text = to_text(value);
        headers.add(&to_text(name), &text)?;
        if is_key {
            key = Some(text.into_owned().into_bytes().into());
        }
    }
    Ok(key)
}

fn read_properties(list: Value<'_>, headers: &mut HeaderWriter<'_>) -> Result<(), Malformed> {
    let (mut items, mut names) = (list.items(code::LIST)?, PROPERTY_NAMES.iter());
    while let (Some(name), false) = (names.next(), items.is_empty()) {
        let value = Value::take(&mut items)?;
        if value.code != code::NULL {
            headers.add(name, &to_text(value))?;
        }
    }
    Ok(())
}

struct HeaderWriter<'a> {
    encoded: &'a mut Vec<u8>,
    max_bytes: usize,
}

impl HeaderWriter<'_> {
    #[inline]
    fn add(&mut self, name: &str, value: &str) -> Result<(), Malformed> {
        encode_header(self.encoded, name, value);
        if self.encoded.len() > self.max_bytes { Err(HEADERS_TOO_LARGE) } else { Ok(()) }
    }
}
