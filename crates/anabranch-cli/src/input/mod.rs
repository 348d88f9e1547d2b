//! Turning a file into records, each passed on as soon as it has arrived.

mod csv;
mod json;
mod json_key;
mod lines;
mod source;
mod transcode;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use encoding_rs::Encoding;

pub(crate) use self::json::error as json_error;
pub(crate) use self::source::Meter;
use self::source::Source;
use crate::exit::Usage;
use crate::{event_line, terminal};

/// Bounds memory. It leaves room for an event of the largest size with every byte escaped.
const MAX_RECORD_BYTES: usize = 8 << 20;

const EVENTS_ADVICE: &str = "the input looks like what `consume` prints, and --format events \
                             reads each event's key, headers and body from that";

/// One event to be.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) headers: &'a [(String, String)],
    /// Where it lay in the stream that it came from.
    pub(crate) partition: Option<u32>,
    pub(crate) body: &'a [u8],
}

type Emit<'a> = &'a mut dyn FnMut(&Record<'_>) -> Result<()>;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The file, which may be gzipped, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The field or column that holds each record's key; dots go into nested objects
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// How records are written [default: by the file's ending; jsonl on standard input]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The text encoding, such as windows-1250 [default: UTF-8, or UTF-16 where that shows]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// What separates CSV columns [default: whichever of , ; tab | fits the first rows]
    #[arg(long, value_name = "CHARACTER", value_parser = csv::parse_delimiter)]
    delimiter: Option<u8>,
    /// The line of a CSV file's header [default: the first below any title]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    header_line: Option<u64>,
    /// Read quotes in CSV as ordinary text, so that each line is a row
    #[arg(long)]
    literal_quotes: bool,
    /// Read a quoted CSV value as one value, even if its lines look like rows
    #[arg(long, conflicts_with = "literal_quotes")]
    trust_quotes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// Each line is a JSON value, and is the body as written
    Jsonl,
    /// Each element of a JSON array is a body, or each value of a file that has no array
    Json,
    /// Each row below the header becomes a JSON object of strings
    Csv,
    /// Each line is a body, whatever it holds
    Lines,
    /// What `consume` prints, with keys and headers
    Events,
}

impl Options {
    /// Refuses options that do not go together.
    pub(crate) fn check(&self) -> Result<()> {
        let format = self.format()?;
        if format == Format::Lines && self.key.is_some() {
            bail!(Usage("plain lines have no field for --key to name; see --format".into()));
        }
        if format != Format::Csv && (self.delimiter.is_some() || self.header_line.is_some()) {
            bail!(Usage("--delimiter and --header-line need --format csv".into()));
        }
        if format != Format::Csv && (self.literal_quotes || self.trust_quotes) {
            bail!(Usage("--literal-quotes and --trust-quotes need --format csv".into()));
        }
        Ok(())
    }

    /// Whether the records are events of another stream, with the keys that they had there.
    pub(crate) fn is_copy_of_stream(&self) -> bool {
        self.key.is_none() && matches!(self.format(), Ok(Format::Events))
    }

    pub(crate) fn file_bytes(&self) -> Option<u64> {
        let metadata = self.path()?.metadata().ok()?;
        metadata.is_file().then_some(metadata.len())
    }

    /// Passes on each record, and stops at the first that is malformed or that `emit` refuses.
    pub(crate) fn read(&self, meter: Arc<Meter>, emit: Emit<'_>) -> Result<()> {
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
            let mut source = self.open(meter)?;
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

    fn open(&self, meter: Arc<Meter>) -> Result<Source> {
        Source::open(self.path(), meter)?.decoded(self.encoding, self.format()? != Format::Lines)
    }

    /// The input from its start, if it can be read a second time without disturbing the first.
    fn reopen(&self) -> Option<Source> {
        // On some systems, all who open /dev/stdin share one position in the file.
        let is_file = self.file_bytes().is_some() && !self.file.starts_with("/dev");
        is_file.then(|| self.open(Arc::default()).ok())?
    }

    fn path(&self) -> Option<&Path> {
        (self.file != Path::new("-")).then_some(&self.file)
    }

    fn format(&self) -> Result<Format> {
        if let Some(format) = self.format {
            return Ok(format);
        }
        let name = self.file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let ending = Path::new(name.strip_suffix(".gz").unwrap_or(&name)).extension();
        Ok(match ending.and_then(|ending| ending.to_str()) {
            None | Some("jsonl" | "ndjson") => Format::Jsonl,
            Some("json") => Format::Json,
            Some("csv" | "tsv") => Format::Csv,
            Some("txt" | "log") => Format::Lines,
            Some("events") => Format::Events,
            Some(_) => {
                bail!(Usage(format!("the ending of {:?} names no format; add --format", self.file)))
            }
        })
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .context("use a name such as utf-8, utf-16le, windows-1252 or shift_jis")
}

fn too_long() -> anyhow::Error {
    let limit = anabranch::MAX_EVENT_BYTES;
    anyhow::anyhow!("it runs past {MAX_RECORD_BYTES} bytes, and an event may take {limit}")
}

/// Up to ten names, for an error that says what there is to choose from.
fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.take(11).map(|name| format!("{:?}", shortened(name))).collect();
    if let Some(eleventh) = names.get_mut(10) {
        *eleventh = "…".into();
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.into(),
    }
}
