//! The bytes of the input: opened, counted, unzipped and turned into UTF-8.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::bufread::MultiGzDecoder;

use super::transcode::Transcoder;

const BUFFER_BYTES: usize = 64 << 10;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF_16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

/// How files start that would otherwise be taken for very odd text.
const UNREADABLE: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "a ZIP archive or a spreadsheet; unpack it, or save it as CSV"),
    (b"\xfd7zXZ\0", "compressed with xz; pipe it through xzcat"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through zstdcat"),
    (b"\xff\xfe\0\0", "UTF-32; convert it with iconv"),
    (b"\0\0\xfe\xff", "UTF-32; convert it with iconv"),
];

/// How many bytes of the file have been read.
#[derive(Default)]
pub(crate) struct ByteCounter(AtomicU64);

impl ByteCounter {
    pub(crate) fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

struct CountingReader(Box<dyn Read>, Arc<ByteCounter>);

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.0.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// Input whose start can be looked at before it is read.
pub(super) struct Source {
    seen: Vec<u8>,
    /// `None` once it has ended.
    rest: Option<Box<dyn BufRead>>,
}

impl Source {
    pub(super) fn open(path: Option<&Path>, counter: Arc<ByteCounter>) -> Result<Self> {
        let file: Box<dyn Read> = match path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let mut source = Self::new(CountingReader(file, counter));
        if source.starts_with(GZIP_MAGIC)? {
            source = Self::new(MultiGzDecoder::new(source.into_reader()));
        }
        for (magic, advice) in UNREADABLE {
            if source.starts_with(magic)? {
                bail!("it is {advice}");
            }
        }
        Ok(source)
    }

    fn new(bytes: impl Read + 'static) -> Self {
        let rest = BufReader::with_capacity(BUFFER_BYTES, bytes);
        Self { seen: Vec::new(), rest: Some(Box::new(rest)) }
    }

    /// Turns other encodings into UTF-8, and drops a byte-order mark. Where the format `is_text`, a
    /// zero byte at the start can only be half of a UTF-16 character.
    pub(super) fn decoded(
        mut self,
        named: Option<&'static Encoding>,
        is_text: bool,
    ) -> Result<Self> {
        if self.starts_with(UTF_8_MARK)? {
            self.seen.drain(..UTF_8_MARK.len());
            return Ok(self);
        }
        let encoding = if self.starts_with(UTF_16_MARKS[0])? || self.starts_with(UTF_16_MARKS[1])? {
            // The decoder follows the mark.
            UTF_16LE
        } else {
            match (named, self.seen.as_slice()) {
                (Some(named), _) => named,
                (None, [1..=255, 0, ..]) if is_text => UTF_16LE,
                (None, [0, 1..=255, ..]) if is_text => UTF_16BE,
                (None, _) => UTF_8,
            }
        };
        if encoding == UTF_8 {
            return Ok(self);
        }
        Ok(Self::new(Transcoder::new(self.into_reader(), encoding)))
    }

    /// The start of the input. It waits for more only until `is_enough`, or until a buffer is full.
    pub(super) fn peek(&mut self, is_enough: impl Fn(&[u8]) -> bool) -> io::Result<&[u8]> {
        while let Some(rest) = &mut self.rest
            && self.seen.len() < BUFFER_BYTES
            && !is_enough(&self.seen)
        {
            let arrived = rest.fill_buf()?;
            self.seen.extend_from_slice(arrived);
            match arrived.len() {
                0 => self.rest = None,
                count => rest.consume(count),
            }
        }
        Ok(&self.seen)
    }

    /// Whether [`peek`](Self::peek) has met the end.
    pub(super) fn is_all_seen(&self) -> bool {
        self.rest.is_none()
    }

    fn starts_with(&mut self, magic: &[u8]) -> io::Result<bool> {
        let start = self.peek(|seen| seen.len() >= magic.len() || !magic.starts_with(seen))?;
        Ok(start.starts_with(magic))
    }

    pub(super) fn into_reader(self) -> impl BufRead {
        Cursor::new(self.seen).chain(self.rest.unwrap_or_else(|| Box::new(io::empty())))
    }
}
