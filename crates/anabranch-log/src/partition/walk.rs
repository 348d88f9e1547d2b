//! Reading a segment's chunks one after the other, each one checked.

use std::ops::Range;

use anabranch_core::{Error, Result};

use crate::file::{NamedFile, Source};
use crate::format::head::Tail;
use crate::format::{Fault, chunk};

/// How much a walk that keeps nothing reads at a time.
const SCAN_BYTES: usize = 64 << 10;

pub(super) struct ChunkWalk<'a> {
    file: &'a NamedFile,
    source: Source,
    /// `buffer[..filled]` holds the file's bytes from `origin` on.
    buffer: Vec<u8>,
    filled: usize,
    origin: u64,
    /// The chunks that are still to come.
    rest: Range<u64>,
    read_ahead: usize,
    /// The end offset of what came before, so that an error can say which events it is about.
    end_offset: u64,
    /// No chunk may end above this offset.
    last_end_offset: u64,
}

/// A chunk that passed its checks.
pub(super) struct Chunk<'a> {
    pub(super) position: u64,
    pub(super) bytes: &'a [u8],
    pub(super) header: chunk::Header,
    pub(super) sequence: Option<(&'a str, u64)>,
    /// Where the payload lies in the walk's buffer.
    pub(super) payload: Range<usize>,
}

impl<'a> ChunkWalk<'a> {
    /// Walks the chunks in `range`, none of whose events is below `end_offset`.
    pub(super) fn new(file: &'a NamedFile, range: Range<u64>, end_offset: u64) -> Self {
        Self {
            file,
            source: Source::Disk,
            buffer: Vec::new(),
            filled: 0,
            origin: range.start,
            rest: range,
            read_ahead: SCAN_BYTES,
            end_offset,
            last_end_offset: u64::MAX,
        }
    }

    /// Treats a chunk with offsets past `tail` as damage. A reader that accepted it would skip the
    /// events that are appended later.
    pub(super) fn within(self, tail: &Tail) -> Self {
        Self { last_end_offset: tail.end_offset, ..self }
    }

    /// Reads about `read_ahead` bytes at a time, into `buffer`.
    pub(super) fn reading_into(self, buffer: Vec<u8>, read_ahead: usize, source: Source) -> Self {
        Self { buffer, read_ahead, source, ..self }
    }

    /// Whether the next chunk will start the buffer afresh, and so void earlier payload ranges.
    pub(super) fn is_drained(&self) -> bool {
        self.consumed() == self.filled
    }

    /// The buffer, cut after the last chunk.
    pub(super) fn into_buffer(mut self) -> Vec<u8> {
        self.buffer.truncate(self.consumed());
        self.buffer
    }

    pub(super) fn next(&mut self) -> Result<Option<Chunk<'_>>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        if self.is_drained() {
            (self.origin, self.filled) = (self.rest.start, 0);
            self.fill_to(self.read_ahead)?;
        }
        let (file, position, end_offset) = (self.file, self.rest.start, self.end_offset);
        let faulty = |fault| chunk_error(file, position, end_offset, fault);

        let start = self.consumed();
        self.fill_to(start + chunk::HEADER_BYTES)?;
        let end = start + chunk::claimed_size(&self.buffer[start..self.filled]).map_err(faulty)?;
        self.fill_to(end)?;
        let bytes =
            self.buffer[..self.filled].get(start..end).ok_or(Fault::CUT_SHORT).map_err(faulty)?;
        let chunk::Decoded { header, sequence, payload_bytes } =
            chunk::decode(bytes).map_err(faulty)?;
        if header.first_offset < end_offset || header.end_offset() > self.last_end_offset {
            return Err(faulty(Fault::Damaged("is out of order")));
        }

        self.rest.start += u64::from(header.size);
        self.end_offset = header.end_offset();
        Ok(Some(Chunk { position, bytes, header, sequence, payload: end - payload_bytes..end }))
    }

    fn consumed(&self) -> usize {
        (self.rest.start - self.origin) as usize
    }

    /// Reads until `wanted` bytes are in the buffer, or the range or the file ends.
    fn fill_to(&mut self, wanted: usize) -> Result<()> {
        let wanted = (wanted as u64).min(self.rest.end - self.origin) as usize;
        if wanted > self.filled {
            if self.buffer.len() < wanted {
                self.buffer.reserve_exact(wanted - self.buffer.len());
                self.buffer.resize(wanted, 0);
            }
            let position = self.origin + self.filled as u64;
            self.filled +=
                self.file.read_at(&mut self.buffer[self.filled..wanted], position, self.source)?;
        }
        Ok(())
    }
}

pub(super) fn chunk_error(file: &NamedFile, position: u64, offset: u64, fault: Fault) -> Error {
    let chunk = format_args!("the chunk at byte {position}, with the events from offset {offset},");
    file.faulty(chunk, fault).with_offset(offset)
}
