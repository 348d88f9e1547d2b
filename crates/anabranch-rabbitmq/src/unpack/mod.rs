//! From a delivered chunk to batches. Keys and bodies stay where they arrived; headers and
//! decompressed messages go on the end of the same buffer.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use anabranch_core::record::Parts;
use anabranch_core::{Batch, BufferPool, Error, ErrorKind, Flaw, Result, Span};

use crate::amqp::{Body, Message};
use crate::wire::{Chunk, ChunkHeader, Codec, Entry, Malformed};

/// A batch ends once this much has been added to it, so that a chunk may expand to any size.
const ADDED_BYTES_PER_BATCH: usize = 4 << 20;

/// A message's parts may be copied to the end of its batch, which is addressed in 32 bits.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

pub(crate) struct Unpacker {
    header: ChunkHeader,
    chunk: Chunk,
    /// Events before this offset are left out.
    from: u64,
    next_offset: u64,
    spans: Vec<Span>,
    flaws: Vec<Flaw>,
    scratch: Vec<u8>,
}

impl Unpacker {
    pub(crate) fn new(header: ChunkHeader, frame: Vec<u8>, from: u64) -> Result<Self> {
        let chunk = Chunk::check(&header, frame).map_err(|fault| damaged(&header, fault))?;
        let (spans, flaws, scratch) = Default::default();
        Ok(Self { header, chunk, from, next_offset: header.first_offset, spans, flaws, scratch })
    }

    /// `None` at the end of the chunk.
    pub(crate) fn next_batch(
        &mut self,
        partition: u32,
        pool: &BufferPool,
    ) -> Result<Option<Batch>> {
        if self.chunk.entries.is_empty() {
            return Ok(None);
        }
        self.fill().map_err(|fault| damaged(&self.header, fault))?;
        let rest = self.chunk.buffer[self.chunk.entries.clone()].to_vec();
        let entries = 0..rest.len();
        let Chunk { buffer, .. } =
            std::mem::replace(&mut self.chunk, Chunk { buffer: rest, entries });
        let (spans, flaws) = (std::mem::take(&mut self.spans), std::mem::take(&mut self.flaws));
        let data = crate::connection::share_frame(pool, buffer);
        Ok((!spans.is_empty()).then(|| Batch::with_flaws(partition, data, spans, flaws)))
    }

    fn fill(&mut self) -> Result<(), Malformed> {
        let (arrived, left) = (self.chunk.buffer.len(), self.header.end_offset - self.next_offset);
        self.spans.reserve((left as usize).min(self.chunk.entries.len() / 9));
        while !self.chunk.entries.is_empty() {
            let added = self.chunk.buffer.len() - arrived + size_of_val(&self.spans[..]);
            // The rest is copied for the next batch, so this batch must add at least as much as
            // that.
            if added > ADDED_BYTES_PER_BATCH.max(self.chunk.entries.len()) {
                return Ok(());
            }
            match Entry::take(&self.chunk.buffer, &mut self.chunk.entries)? {
                Entry::Plain(message) => self.add(message),
                Entry::Packed { codec, messages, unpacked_bytes, payload } => {
                    self.add_packed(codec, messages, unpacked_bytes, &payload);
                }
            }
            if self.next_offset > self.header.end_offset {
                break;
            }
        }
        let is_whole = self.next_offset == self.header.end_offset;
        is_whole.then_some(()).ok_or(Malformed("it does not hold as many messages as it states"))
    }

    /// The broker does not look into packed entries, so a bad one fails only its own messages.
    fn add_packed(
        &mut self,
        codec: u8,
        messages: u16,
        unpacked_bytes: u32,
        payload: &Range<usize>,
    ) {
        let end_offset = self.next_offset + u64::from(messages);
        if messages == 0 || end_offset <= self.from {
            self.next_offset = end_offset;
            return;
        }
        let mut unpacked = self.unpack(codec, unpacked_bytes, payload);
        for _ in 0..messages {
            let entry = unpacked.as_mut().map_err(|fault| *fault);
            match entry.and_then(|entries| Entry::take(&self.chunk.buffer, entries)) {
                Ok(Entry::Plain(message)) => self.add(message),
                Ok(Entry::Packed { .. }) => {
                    self.add_flawed(payload, Malformed("it is packed twice"));
                }
                Err(fault) => self.add_flawed(payload, fault),
            }
        }
    }

    fn unpack(
        &mut self,
        codec: u8,
        unpacked_bytes: u32,
        payload: &Range<usize>,
    ) -> Result<Range<usize>, Malformed> {
        let (codec, buffer) = (Codec::from_code(codec)?, &mut self.chunk.buffer);
        if codec == Codec::None {
            return Ok(payload.clone());
        }
        codec.decompress(&buffer[payload.clone()], unpacked_bytes, &mut self.scratch)?;
        Ok(append(buffer, &self.scratch))
    }

    #[inline]
    fn add(&mut self, message: Range<usize>) {
        if self.next_offset < self.from {
            self.next_offset += 1;
            return;
        }
        match self.parse(message.clone()) {
            Ok(parts) => self.push(parts),
            Err(fault) => self.add_flawed(&message, fault),
        }
    }

    #[inline]
    fn parse(&mut self, message: Range<usize>) -> Result<Parts, Malformed> {
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(Malformed("it takes more than 256 MiB"));
        }
        // Some clients write no section at all for a message that has nothing in it.
        if message.is_empty() {
            return Ok(Parts { key: None, headers: 0..0, body: 0..0 });
        }
        let (buffer, headers) = (&mut self.chunk.buffer, &mut self.scratch);
        headers.clear();
        let Message { key, body } = Message::parse(&buffer[message], headers)?;
        let base = buffer.as_ptr().addr();
        let range_of = |part: &[u8]| {
            let start = part.as_ptr().addr() - base;
            narrow(&(start..start + part.len()))
        };
        let (key, key_text) = match key {
            None => (None, None),
            Some(Cow::Borrowed(key)) => (Some(range_of(key)), None),
            Some(Cow::Owned(text)) => (None, Some(text)),
        };
        let body = match body {
            Body::None => 0..0,
            Body::Slice(body) => range_of(body),
            Body::Joined(body) => narrow(&append(buffer, &body)),
        };
        let key = key.or_else(|| key_text.map(|text| narrow(&append(buffer, &text))));
        let headers = if headers.is_empty() { 0..0 } else { narrow(&append(buffer, headers)) };
        Ok(Parts { key, headers, body })
    }

    #[cold]
    fn add_flawed(&mut self, bytes: &Range<usize>, Malformed(reason): Malformed) {
        if self.next_offset < self.from {
            self.next_offset += 1;
            return;
        }
        self.flaws.push(Flaw { offset: self.next_offset, reason });
        self.push(Parts { key: None, headers: 0..0, body: narrow(bytes) });
    }

    #[inline]
    fn push(&mut self, parts: Parts) {
        self.spans.push(Span { offset: self.next_offset, timestamp: self.header.timestamp, parts });
        self.next_offset += 1;
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    buffer.extend_from_slice(bytes);
    buffer.len() - bytes.len()..buffer.len()
}

#[inline]
fn narrow(range: &Range<usize>) -> Range<u32> {
    range.start as u32..range.end as u32
}

fn damaged(header: &ChunkHeader, Malformed(reason): Malformed) -> Error {
    let offset = header.first_offset;
    let message = format!("the broker's chunk at offset {offset} is damaged: {reason}");
    Error::new(ErrorKind::Damaged, message).with_offset(offset)
}
