//! Turning a file into records, each passed on as soon as it has arrived.

mod advice;
mod csv;
mod json;
pub(crate) mod json_key;
mod lines;
mod options;
mod record;
mod source;
mod transcode;

use std::sync::Arc;

use anyhow::{Context, Result};

use self::advice::EVENTS_ADVICE;
use self::options::Format;
pub(crate) use self::options::Options;
use self::record::Emit;
pub(crate) use self::record::Record;
pub(crate) use self::source::ByteCounter;
use crate::{event_line, terminal};

impl Options {
    /// Passes on each record, and stops at the first that is malformed or that `emit` refuses.
    pub(crate) fn read(&self, counter: Arc<ByteCounter>, emit: Emit<'_>) -> Result<()> {
        let reading = || {
            let (format, key) = (self.format()?, self.key.as_deref());
            let mut may_be_events =
                self.format.is_none() && !matches!(format, Format::Csv | Format::Events);
            let emit: Emit<'_> = &mut |record| {
                if std::mem::take(&mut may_be_events) && event_line::is_printed_event(record.body) {
                    terminal::say(format_args!(
                        "note: {EVENTS_ADVICE}; without it, each whole line becomes a body"
                    ));
                }
                emit(record)
            };
            let mut source = self.open(counter)?;
            match format {
                Format::Jsonl if self.format.is_none() && json::is_document(&mut source)? => {
                    json::read_document(source, key, emit)
                }
                Format::Jsonl => lines::read_json(source, key, emit),
                Format::Json => json::read_document(source, key, emit),
                Format::Csv => csv::read(source, self, emit),
                Format::Lines => lines::read_plain(source, emit),
                Format::Events => lines::read_events(source, key, emit),
            }
        };
        let name = self.path().map_or("standard input".into(), |path| format!("{path:?}"));
        reading().context(name)
    }
}
