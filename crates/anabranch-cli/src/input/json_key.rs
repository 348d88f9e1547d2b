//! Finding a record's key in its JSON, without building or retyping any value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::advice::{EVENTS_ADVICE, listed, shortened};
use crate::event_line;
use crate::json_error::json_error;

/// The key at `path`, or `None` for a null. It also checks that all of `value` is JSON. `flag` is the
/// argument that gave the path.
pub(crate) fn find<'a>(value: &'a str, path: &str, flag: &str) -> Result<Option<Cow<'a, str>>> {
    let (mut value, mut rest) = (value, Some(path));
    while let Some(wanted) = rest {
        if !value.trim_start().starts_with('{') {
            serde_json::from_str::<IgnoredAny>(value).map_err(json_error)?;
            bail!("there is no field {path:?} for {flag}: {} is no object", shortened(value));
        }
        let mut parser = serde_json::Deserializer::from_str(value);
        let found = parser.deserialize_map(Field(wanted)).map_err(json_error)?;
        parser.end().map_err(json_error)?;
        let Some(found) = found else {
            let fields: BTreeMap<String, IgnoredAny> = serde_json::from_str(value)?;
            let fields = listed(fields.keys().map(String::as_str));
            let missing = format!("there is no field {path:?} for {flag}; the fields are {fields}");
            if event_line::is_printed_event(value.as_bytes()) {
                bail!("{missing}; {EVENTS_ADVICE}");
            }
            bail!(missing);
        };
        (value, rest) = found;
    }
    match value.as_bytes() {
        b"null" => Ok(None),
        [b'"', ..] => Ok(Some(serde_json::from_str::<Text<'_>>(value).map_err(json_error)?.0)),
        [b'{' | b'[', ..] => {
            bail!(
                "the field {path:?} holds {}, and {flag} needs a string or a number",
                shortened(value)
            )
        }
        // A number keeps its digits, however many.
        _ => Ok(Some(value.into())),
    }
}

/// Borrows unless there is an escape to undo.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Picks the field that takes up the most of a path, since names may have dots of their own.
struct Field<'p>(&'p str);

impl<'de, 'p> Visitor<'de> for Field<'p> {
    /// The field's JSON, and what is left of the path.
    type Value = Option<(&'de str, Option<&'p str>)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut fields: M) -> Result<Self::Value, M::Error> {
        let (mut best, mut longest) = (None, 0);
        while let Some(Text(name)) = fields.next_key()? {
            match self.0.strip_prefix(&*name) {
                Some(rest)
                    if (rest.is_empty() || rest.starts_with('.')) && name.len() >= longest =>
                {
                    best = Some((fields.next_value::<&RawValue>()?.get(), rest.strip_prefix('.')));
                    longest = name.len();
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(best)
    }
}
