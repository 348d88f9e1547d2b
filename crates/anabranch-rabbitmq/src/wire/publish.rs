//! Filling Publish frames. Each entry is a publishing id, a `u64`, and an [entry](super::chunk).

use anabranch_core::{BufferPool, DEAD_LETTER_ROOM_BYTES, MAX_EVENT_BYTES};
use bytes::{BufMut, Bytes};

use super::chunk::PACKED;
use super::{Codec, request};

/// A frame takes no more messages from this size on, so that the broker starts on it early.
const FULL_FRAME_BYTES: usize = 120 << 10;

/// The frame's own fields, and those of one packed entry.
const FRAME_OVERHEAD_BYTES: usize = 13 + PACKED_PREFIX_BYTES;
const PACKED_PREFIX_BYTES: usize = 19;
const PLAIN_PREFIX_BYTES: usize = 12;

/// The largest event that is sure to fit in a frame, even as a dead letter. A long header takes under 1% more in AMQP.
pub(crate) fn max_event_bytes(frame_max: usize) -> usize {
    (frame_max - frame_max / 100).saturating_sub(256 + DEAD_LETTER_ROOM_BYTES).min(MAX_EVENT_BYTES)
}

/// The entries of one frame. A packed entry is deduplicated whole, so these are sent again as they
/// are.
#[derive(Debug)]
pub(crate) struct Entries {
    bytes: Bytes,
    count: u32,
    pub(crate) last_id: u64,
}

impl Entries {
    pub(crate) fn frame(&self, publisher: u8) -> [Bytes; 2] {
        [request::publish_prefix(publisher, self.count, self.bytes.len()), self.bytes.clone()]
    }

    pub(crate) fn frame_bytes(&self) -> usize {
        FRAME_OVERHEAD_BYTES - PACKED_PREFIX_BYTES + self.bytes.len()
    }
}

/// Cuts messages into frames. With a codec, each frame is one packed entry.
pub(crate) struct EntryWriter<'a> {
    pool: &'a BufferPool,
    packing: Option<Codec>,
    room: usize,
    buffer: Vec<u8>,
    messages: u32,
    last_id: u64,
    frames: Vec<Entries>,
}

impl<'a> EntryWriter<'a> {
    pub(crate) fn new(pool: &'a BufferPool, frame_max: usize, packing: Option<Codec>) -> Self {
        let room = frame_max.saturating_sub(FRAME_OVERHEAD_BYTES).min(FULL_FRAME_BYTES);
        let (buffer, frames) = (Vec::new(), Vec::new());
        Self { pool, packing, room, buffer, messages: 0, last_id: 0, frames }
    }

    /// Adds the message that `write` appends, which takes at most `max_bytes`.
    #[inline]
    pub(crate) fn push(&mut self, id: u64, max_bytes: usize, write: impl FnOnce(&mut Vec<u8>)) {
        if self.messages == 0 || self.buffer.len() + PLAIN_PREFIX_BYTES + max_bytes > self.room {
            self.start_frame();
        }
        if self.packing.is_none() {
            self.buffer.put_u64(id);
        }
        self.buffer.put_u32(0);
        let start = self.buffer.len();
        write(&mut self.buffer);
        let size = (self.buffer.len() - start) as u32;
        self.buffer[start - 4..start].copy_from_slice(&size.to_be_bytes());
        (self.messages, self.last_id) = (self.messages + 1, id);
    }

    pub(crate) fn finish(mut self) -> Vec<Entries> {
        self.end_frame();
        self.frames
    }

    #[cold]
    fn start_frame(&mut self) {
        self.end_frame();
        self.buffer = self.pool.take();
        self.buffer.clear();
        self.buffer.resize(if self.packing.is_some() { PACKED_PREFIX_BYTES } else { 0 }, 0);
    }

    fn end_frame(&mut self) {
        let (mut buffer, mut count) = (std::mem::take(&mut self.buffer), self.messages);
        if count == 0 {
            return;
        }
        if let Some(codec) = self.packing {
            self.pack(&mut buffer, codec);
            count = 1;
        }
        self.frames.push(Entries { bytes: self.pool.share(buffer), count, last_id: self.last_id });
        self.messages = 0;
    }

    fn pack(&self, buffer: &mut Vec<u8>, codec: Codec) {
        let unpacked_bytes = buffer.len() - PACKED_PREFIX_BYTES;
        let codec = codec.compress(&buffer[PACKED_PREFIX_BYTES..]).map_or(Codec::None, |payload| {
            buffer.truncate(PACKED_PREFIX_BYTES);
            buffer.extend_from_slice(&payload);
            codec
        });
        let (mut prefix, payload) = buffer.split_at_mut(PACKED_PREFIX_BYTES);
        prefix.put_u64(self.last_id);
        prefix.put_u8(PACKED | (codec as u8) << 4);
        // A message takes at least 9 bytes, so a full frame has far fewer than 65,536.
        prefix.put_u16(self.messages as u16);
        prefix.put_u32(unpacked_bytes as u32);
        prefix.put_u32(payload.len() as u32);
    }
}
