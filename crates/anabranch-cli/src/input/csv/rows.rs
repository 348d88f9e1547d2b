//! Splitting CSV into rows. `csv_core` parses; this bounds a row and notices an unclosed quote.

use std::fmt;
use std::io::BufRead;

use anyhow::{Context, Result, bail};
use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::input::advice::LITERAL_ADVICE;
use crate::input::record::{MAX_RECORD_BYTES, too_long};

const MAX_CELLS: usize = 1 << 18;

pub(super) struct Rows<R> {
    input: R,
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    raw: Vec<u8>,
    /// How much of the input has arrived beyond the last row.
    buffered: usize,
    /// The line that the input is at. A lone carriage return ends a line too.
    line: u64,
    last_byte: u8,
    is_padded: bool,
}

/// Cells without their quotes, end to end.
pub(super) struct Row<'a> {
    pub(super) line: u64,
    pub(super) bytes: &'a [u8],
    pub(super) ends: &'a [usize],
    /// The row as it is written, but for padding.
    pub(super) raw: &'a [u8],
    /// The input after the row, as far as it could be had without waiting.
    pub(super) following: &'a [u8],
}

/// The input ends inside a quote.
#[derive(Debug)]
pub(super) struct UnclosedQuote;

impl fmt::Display for UnclosedQuote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a quote opens in this row and is never closed; {LITERAL_ADVICE}")
    }
}

impl<'a> Row<'a> {
    pub(super) fn cells(&self) -> impl Iterator<Item = &'a [u8]> {
        let (bytes, starts) = (self.bytes, std::iter::once(&0).chain(self.ends));
        starts.zip(self.ends).map(move |(&start, &end)| &bytes[start..end])
    }
}

impl<R: BufRead> Rows<R> {
    pub(super) fn new(input: R, delimiter: u8, has_quoting: bool) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).quoting(has_quoting).build();
        Self {
            input,
            parser,
            bytes: vec![0; 1024],
            ends: vec![0; 64],
            raw: Vec::new(),
            buffered: 0,
            line: 1,
            last_byte: 0,
            is_padded: false,
        }
    }

    /// Treats spaces after a delimiter as padding rather than data, as in files that people type.
    pub(super) fn skip_padding(&mut self) {
        self.is_padded = true;
    }

    /// Passes over lines without parsing them, since a title may hold a stray quote.
    pub(super) fn skip_to_line(&mut self, line: u64) -> Result<()> {
        while self.line < line && self.peek()?.is_some() {
            self.consume(1)?;
        }
        Ok(())
    }

    /// The next row that has anything in it.
    pub(super) fn next(&mut self) -> Result<Option<Row<'_>>> {
        loop {
            while let Some(b'\r' | b'\n') = self.peek()? {
                self.consume(1)?;
            }
            let line = self.line;
            let parsed = self.parse_row().with_context(|| format!("line {line}"))?;
            let Some((bytes, cells)) = parsed else { return Ok(None) };
            if !self.bytes[..bytes].trim_ascii().is_empty() {
                let (bytes, ends) = (&self.bytes[..bytes], &self.ends[..cells]);
                let following = if self.buffered == 0 { &[][..] } else { self.input.fill_buf()? };
                return Ok(Some(Row { line, bytes, ends, raw: &self.raw, following }));
            }
        }
    }

    /// Fills the buffers, and says how much of each the row takes.
    fn parse_row(&mut self) -> Result<Option<(usize, usize)>> {
        if self.peek()?.is_none() {
            return Ok(None);
        }
        let (mut bytes, mut cells) = (0, 0);
        self.raw.clear();
        loop {
            // At the end, a line break finishes any row that is not inside a quote.
            let arrived = self.input.fill_buf()?;
            let (is_end, input) =
                if arrived.is_empty() { (true, &b"\n"[..]) } else { (false, arrived) };
            // With room for only one cell, the parser stops where padding may follow.
            let room = if self.is_padded { cells..cells + 1 } else { cells..self.ends.len() };
            let (result, used, more_bytes, more_cells) =
                self.parser.read_record(input, &mut self.bytes[bytes..], &mut self.ends[room]);
            (bytes, cells) = (bytes + more_bytes, cells + more_cells);
            self.buffered = input.len() - used;
            if !is_end {
                self.raw.extend_from_slice(&input[..used]);
                self.consume(used)?;
            }
            match result {
                ReadRecordResult::Record => return Ok(Some((bytes, cells))),
                ReadRecordResult::OutputFull => grow(&mut self.bytes, MAX_RECORD_BYTES)?,
                _ if is_end => bail!(UnclosedQuote),
                _ => {}
            }
            if cells == self.ends.len() {
                grow(&mut self.ends, MAX_CELLS)?;
            }
            while self.is_padded && more_cells > 0 && self.peek()? == Some(b' ') {
                self.consume(1)?;
            }
        }
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        let arrived = self.input.fill_buf().with_context(|| format!("line {}", self.line))?;
        Ok(arrived.first().copied())
    }

    fn consume(&mut self, count: usize) -> Result<()> {
        for &byte in &self.input.fill_buf()?[..count] {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && self.last_byte != b'\r'));
            self.last_byte = byte;
        }
        self.input.consume(count);
        Ok(())
    }
}

fn grow<T: Clone + Default>(buffer: &mut Vec<T>, limit: usize) -> Result<()> {
    if buffer.len() >= limit {
        let cause = "the row may have a quote that is never closed (see --literal-quotes)";
        return Err(too_long().context(cause));
    }
    buffer.resize(buffer.len() * 2, T::default());
    Ok(())
}

pub(super) fn is_break(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
