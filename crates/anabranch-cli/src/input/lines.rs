//! The formats with one record per line.

use std::io::{BufRead, Read};

use anyhow::{Context, Result};

use super::record::{Emit, MAX_RECORD_BYTES, Record, too_long};
use super::source::Source;
use super::{json, json_key};
use crate::event_line;

pub(super) fn read_plain(source: Source, emit: Emit<'_>) -> Result<()> {
    for_each_line(source, |body| emit(&Record { body, ..Record::default() }))
}

pub(super) fn read_json(source: Source, key: Option<&str>, emit: Emit<'_>) -> Result<()> {
    for_each_text_line(source, |line| json::emit_value(line, key, emit))
}

pub(super) fn read_events(source: Source, field: Option<&str>, emit: Emit<'_>) -> Result<()> {
    for_each_text_line(source, |line| {
        let event = event_line::parse(line)?;
        let key = match field {
            None => event.key,
            Some(field) => {
                let key = json::as_text(&event.body)
                    .and_then(|body| json_key::find(body, field, "--key"));
                key.context("in the body")?.map(|key| key.into_owned().into_bytes())
            }
        };
        let (headers, partition, body) = (&event.headers, event.partition, &event.body);
        emit(&Record { key: key.as_deref(), headers, partition, body })
    })
}

/// Leaves out blank lines, and the byte-order marks of files that were joined end to end.
fn for_each_text_line(source: Source, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    for_each_line(source, |line| match json::as_text(line)?.trim_start_matches('\u{feff}') {
        blank if blank.trim().is_empty() => Ok(()),
        line => take(line),
    })
}

fn for_each_line(source: Source, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut reader, mut line) = (source.into_reader(), Vec::new());
    for number in 1_u64.. {
        let mut take_next = || {
            line.clear();
            match reader.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut line)? {
                0 => Ok(false),
                1..=MAX_RECORD_BYTES => take(without_ending(&line)).map(|()| true),
                _ => Err(too_long()),
            }
        };
        if !take_next().with_context(|| format!("line {number}"))? {
            break;
        }
    }
    Ok(())
}

fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line)
}
