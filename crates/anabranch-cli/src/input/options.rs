//! The arguments that say which input to read, and how.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use encoding_rs::Encoding;

use super::source::{ByteCounter, Source};
use crate::exit::Usage;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The file, which may be gzipped, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The field or column that holds each record's key; dots go into nested objects
    #[arg(long, value_name = "FIELD")]
    pub(super) key: Option<String>,
    /// How records are written [default: by the file's ending; jsonl on standard input]
    #[arg(long, value_enum)]
    pub(super) format: Option<Format>,
    /// The text encoding, such as windows-1250 [default: UTF-8, or UTF-16 where that shows]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub(super) encoding: Option<&'static Encoding>,
    /// What separates CSV columns [default: whichever of , ; tab | fits the first rows]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    pub(super) delimiter: Option<u8>,
    /// The line of a CSV file's header [default: the first below any title]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) header_line: Option<u64>,
    /// Read quotes in CSV as ordinary text, so that each line is a row
    #[arg(long)]
    pub(super) literal_quotes: bool,
    /// Read a quoted CSV value as one value, even if its lines look like rows
    #[arg(long, conflicts_with = "literal_quotes")]
    pub(super) trust_quotes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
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

    pub(super) fn open(&self, counter: Arc<ByteCounter>) -> Result<Source> {
        Source::open(self.path(), counter)?.decoded(self.encoding, self.format()? != Format::Lines)
    }

    /// The input from its start, if it can be read a second time without disturbing the first.
    pub(super) fn reopen(&self) -> Option<Source> {
        // On some systems, all who open /dev/stdin share one position in the file.
        let is_file = self.file_bytes().is_some() && !self.file.starts_with("/dev");
        is_file.then(|| self.open(Arc::default()).ok())?
    }

    pub(super) fn path(&self) -> Option<&Path> {
        (self.file != Path::new("-")).then_some(&self.file)
    }

    pub(super) fn format(&self) -> Result<Format> {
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

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("use one ASCII character other than a quote, or the word tab"),
    }
}
