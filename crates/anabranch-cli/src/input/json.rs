//! JSON values as records, and files that are JSON documents rather than lines.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use anyhow::{Context, Result, anyhow};
use serde::de::{Deserializer, Error as _, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::json_key;
use super::record::{Emit, MAX_RECORD_BYTES, Record, too_long};
use super::source::Source;
use crate::json_error::json_error;

/// Checks a value, and passes it on as it was written.
pub(super) fn emit_value(value: &str, field: Option<&str>, emit: Emit<'_>) -> Result<()> {
    let key = match field {
        Some(field) => json_key::find(value, field, "--key")?,
        None => serde_json::from_str(value).map(|_: IgnoredAny| None).map_err(json_error)?,
    };
    let key = key.as_deref().map(str::as_bytes);
    emit(&Record { key, body: value.as_bytes(), ..Record::default() })
}

pub(super) fn as_text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|fault| {
        let at = fault.valid_up_to();
        anyhow!("byte {} is {:#04x}, which is not UTF-8; see --encoding", at + 1, bytes[at])
    })
}

/// Whether input that was expected to be JSON Lines is an array of objects, is indented, or ends
/// its lines with carriage returns.
pub(super) fn is_document(source: &mut Source) -> Result<bool> {
    let start = source.peek(|seen| seen.trim_ascii_start().contains(&b'\n'))?;
    let mut lines = start.trim_ascii().split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let first = lines.next().unwrap_or_default();
    let is_whole_value = serde_json::from_slice::<IgnoredAny>(first).is_ok();
    Ok(match first {
        b"[" | b"{" => true,
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
            !is_whole_value || lines.next().is_none()
        }
        _ => first.contains(&b'\r'),
    })
}

/// Reads the elements of an array, or else values that follow one another.
pub(super) fn read_document(mut source: Source, key: Option<&str>, emit: Emit<'_>) -> Result<()> {
    let start = source.peek(|seen| !seen.trim_ascii_start().is_empty())?;
    let is_array = start.trim_ascii_start().starts_with(b"[");
    let position = ReadPosition::default();
    let mut json =
        serde_json::Deserializer::from_reader(PositionReader(source.into_reader(), &position));
    let mut values = Values { position: &position, key, emit, refusal: None };
    let parsed = match is_array {
        true => json.deserialize_seq(&mut values).and_then(|()| json.end()),
        false => json.into_iter::<Box<RawValue>>().try_for_each(|value| values.take(&value?)),
    };
    match (values.refusal, parsed) {
        (Some(refusal), _) => Err(refusal),
        (None, Ok(())) => Ok(()),
        (None, Err(error)) if error.is_io() => {
            Err(io::Error::from(error)).context(format!("line {}", position.line_breaks.get() + 1))
        }
        (None, Err(error)) => Err(anyhow!("malformed JSON: {error}")),
    }
}

#[derive(Default)]
struct ReadPosition {
    line_breaks: Cell<usize>,
    /// The bytes read since the end of the last value.
    bytes: Cell<usize>,
}

/// Tracks the parser's position, which is exact because the parser reads a byte at a time.
struct PositionReader<'a, R>(R, &'a ReadPosition);

impl<R: Read> Read for PositionReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.bytes.get() > MAX_RECORD_BYTES {
            return Err(io::Error::other(too_long()));
        }
        let count = self.0.read(buffer)?;
        let line_breaks = buffer[..count].iter().filter(|&&byte| byte == b'\n').count();
        self.1.line_breaks.update(|before| before + line_breaks);
        self.1.bytes.update(|before| before + count);
        Ok(count)
    }
}

struct Values<'a, 'e> {
    position: &'a ReadPosition,
    key: Option<&'a str>,
    emit: Emit<'e>,
    /// Why a value was refused. The parser can carry only its own errors.
    refusal: Option<anyhow::Error>,
}

impl Values<'_, '_> {
    fn take(&mut self, value: &RawValue) -> serde_json::Result<()> {
        self.position.bytes.set(0);
        // A JSON string cannot hold a line break, so this removes nothing but layout.
        let on_one_line: String = value.get().lines().map(str::trim_ascii).collect();
        emit_value(&on_one_line, self.key, self.emit).map_err(|refusal| {
            let line = self.position.line_breaks.get() + 2 - value.get().lines().count();
            self.refusal = Some(refusal.context(format!("line {line}")));
            serde_json::Error::custom("refused")
        })
    }
}

impl<'de> Visitor<'de> for &mut Values<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<Box<RawValue>>()? {
            self.take(&element).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
