//! Events on their way to a backend.

use std::io;

use bytes::Bytes;

use crate::{BoxError, BufferPool, DEAD_LETTER_ROOM_BYTES, MAX_EVENT_BYTES, record};

const FULL_BATCH_BYTES: usize = 240 << 10;
const WARM_BYTES: usize = 1536;
const WARM_MARGIN_BYTES: usize = 256;

/// One or more events for one partition, as consecutive [`record`]s.
#[derive(Clone, Debug)]
pub struct OutgoingBatch {
    records: Bytes,
    count: u32,
    sequences: Vec<u64>,
}

impl OutgoingBatch {
    /// The encoded events.
    pub fn records(&self) -> &Bytes {
        &self.records
    }

    /// How many events there are.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// What their keys, headers and bodies take.
    pub fn event_bytes(&self) -> u64 {
        record::event_bytes(&self.records, self.count)
    }

    /// Each event's sequence, strictly rising; empty if the events have none.
    pub fn sequences(&self) -> &[u64] {
        &self.sequences
    }

    /// The events whose sequence is above `last`, or `None` if that leaves nothing.
    pub fn after_sequence(mut self, last: u64) -> Option<Self> {
        let repeats = self.sequences.partition_point(|&sequence| sequence <= last);
        let mut at = 0;
        for _ in 0..repeats {
            at = record::parse(&self.records, at)?.body.end;
        }
        self.records = self.records.slice(at as usize..);
        self.sequences.drain(..repeats);
        self.count -= repeats as u32;
        (self.count > 0).then_some(self)
    }
}

/// Why an event could not join a batch.
#[derive(Debug)]
pub enum PushError {
    /// Its key, headers and body take this many bytes, which is over the limit.
    TooLarge(usize),
    /// The codec failed.
    Encode(BoxError),
}

/// Collects events into an [`OutgoingBatch`].
#[derive(Debug)]
pub struct BatchBuilder {
    buffer: Vec<u8>,
    /// The end of the last whole record. A codec that fails or panics leaves bytes past it.
    whole: usize,
    /// How far the buffer is in this core's cache.
    warm: usize,
    count: u32,
    sequences: Vec<u64>,
    max_event_bytes: usize,
}

impl BatchBuilder {
    /// Starts an empty batch that reuses the room in `buffer`.
    pub fn new(buffer: Vec<u8>) -> Self {
        Self {
            buffer,
            whole: 0,
            warm: 0,
            count: 0,
            sequences: Vec::new(),
            max_event_bytes: MAX_EVENT_BYTES,
        }
    }

    /// Refuses events over `bytes`, which is [`MAX_EVENT_BYTES`] by default.
    #[must_use]
    pub fn limiting_events_to(self, bytes: usize) -> Self {
        Self { max_event_bytes: bytes.min(MAX_EVENT_BYTES + DEAD_LETTER_ROOM_BYTES), ..self }
    }

    /// The bytes that the events take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.whole + size_of_val(self.sequences.as_slice())
    }

    /// What their keys, headers and bodies take.
    pub fn event_bytes(&self) -> u64 {
        record::event_bytes(self.records(), self.count)
    }

    /// How many events there are.
    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The sequence of the last event, if they have any.
    pub fn last_sequence(&self) -> Option<u64> {
        self.sequences.last().copied()
    }

    /// Whether the events have sequences. A batch never mixes the two sorts.
    #[inline]
    pub fn is_sequenced(&self) -> bool {
        !self.sequences.is_empty()
    }

    /// Adds an event whose body `encode` writes in place. On failure the batch is unchanged.
    #[inline(always)]
    pub fn push(
        &mut self,
        key: Option<&[u8]>,
        headers: &[u8],
        sequence: Option<u64>,
        encode: impl FnOnce(&mut BodyWriter<'_>) -> Result<(), BoxError>,
    ) -> Result<(), PushError> {
        self.push_within(self.max_event_bytes, key, headers, sequence, encode)
    }

    /// As [`push`](Self::push), with a limit for this event that is no higher than the builder's.
    #[inline(always)]
    pub fn push_within(
        &mut self,
        max_event_bytes: usize,
        key: Option<&[u8]>,
        headers: &[u8],
        sequence: Option<u64>,
        encode: impl FnOnce(&mut BodyWriter<'_>) -> Result<(), BoxError>,
    ) -> Result<(), PushError> {
        let start = self.whole;
        if start + WARM_MARGIN_BYTES > self.warm {
            self.warm_up(WARM_BYTES);
        }
        self.buffer.truncate(start);
        self.buffer.extend_from_slice(&[0; record::PREFIX_BYTES]);

        let mut writer = BodyWriter { buffer: &mut self.buffer, event_bytes: 0 };
        writer.extend_from_slice(key.unwrap_or_default());
        if !headers.is_empty() {
            writer.extend_from_slice(headers);
        }
        let before_body = writer.event_bytes;
        encode(&mut writer).map_err(PushError::Encode)?;
        if writer.event_bytes > max_event_bytes {
            return Err(PushError::TooLarge(writer.event_bytes));
        }

        let body = writer.event_bytes - before_body;
        let prefix = record::prefix(key.map(<[u8]>::len), headers.len(), body);
        self.buffer[start..start + record::PREFIX_BYTES].copy_from_slice(&prefix);
        self.whole = self.buffer.len();
        self.count += 1;
        if let Some(sequence) = sequence {
            self.sequences.push(sequence);
        }
        Ok(())
    }

    /// The events so far, as consecutive [`record`]s.
    #[inline]
    pub fn records(&self) -> &[u8] {
        &self.buffer[..self.whole]
    }

    /// Adds one of another builder's [`records`](Self::records).
    #[inline]
    pub fn push_record(&mut self, record: &[u8], sequence: Option<u64>) {
        if self.whole + WARM_MARGIN_BYTES > self.warm {
            // Warm more at a time as the batch grows, which is faster. With an eighth, the warmed parts of all of a
            // task's batches still fit the CPU's cache.
            self.warm_up(WARM_BYTES.max(self.whole / 8));
        }
        self.buffer.truncate(self.whole);
        self.buffer.extend_from_slice(record);
        (self.whole, self.count) = (self.buffer.len(), self.count + 1);
        self.sequences.extend(sequence);
    }

    /// Removes all events.
    #[inline]
    pub fn clear(&mut self) {
        (self.whole, self.count) = (0, 0);
        self.sequences.clear();
    }

    /// Whether it should take no more. The size is a little under a power of two, so that the last
    /// event seldom doubles the buffer.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes() >= FULL_BATCH_BYTES
    }

    /// A reused buffer was last read on another core. Claiming its cache lines in one sweep is much
    /// faster than stalling on a line or two for every event.
    #[cold]
    fn warm_up(&mut self, bytes: usize) {
        self.warm = (self.whole + bytes).min(self.buffer.capacity());
        self.buffer.truncate(self.whole);
        self.buffer.resize(self.warm, 0);
        // The same for the sequences of as many events as take `bytes`.
        let count = self.sequences.len();
        self.sequences.resize(count + bytes * count / self.whole.max(1), 0);
        self.sequences.truncate(count);
    }

    /// Ends the batch. Its buffer goes to `pool` once the backend has let go of it.
    pub fn finish(mut self, pool: &BufferPool) -> OutgoingBatch {
        self.buffer.truncate(self.whole);
        OutgoingBatch {
            records: pool.share(self.buffer),
            count: self.count,
            sequences: self.sequences,
        }
    }
}

/// Where a codec writes an event's body: straight into the outgoing batch.
///
/// ```
/// use std::io::Write;
///
/// fn encode(cents: u64, body: &mut anabranch::BodyWriter<'_>) -> Result<(), anabranch::BoxError> {
///     body.extend_from_slice(b"EUR ");
///     Ok(write!(body, "{}.{:02}", cents / 100, cents % 100)?)
/// }
/// ```
#[derive(Debug)]
pub struct BodyWriter<'a> {
    buffer: &'a mut Vec<u8>,
    event_bytes: usize,
}

impl BodyWriter<'_> {
    /// Appends `bytes` to the body.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.event_bytes = self.event_bytes.saturating_add(bytes.len());
        // Past the limit it only counts, so that the refusal can name the size.
        if self.event_bytes <= MAX_EVENT_BYTES + DEAD_LETTER_ROOM_BYTES {
            self.buffer.extend_from_slice(bytes);
        }
    }
}

impl io::Write for BodyWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(
        builder: &mut BatchBuilder,
        key: Option<&[u8]>,
        sequence: Option<u64>,
        body: &[u8],
    ) -> Result<(), PushError> {
        builder.push(key, &[], sequence, |out| {
            out.extend_from_slice(body);
            Ok(())
        })
    }

    fn events(batch: &OutgoingBatch) -> Vec<(Option<&[u8]>, &[u8])> {
        let records = batch.records();
        let slice =
            |range: std::ops::Range<u32>| &records[range.start as usize..range.end as usize];
        std::iter::successors(record::parse(records, 0), |last| {
            record::parse(records, last.body.end)
        })
        .map(|parts| (parts.key.map(slice), slice(parts.body)))
        .collect()
    }

    #[test]
    fn a_failed_event_leaves_no_trace() {
        let mut builder = BatchBuilder::new(b"left over".to_vec());
        push(&mut builder, Some(b""), None, b"one").unwrap();
        let half_written = builder.push(Some(b"k"), &[], None, |out| {
            out.extend_from_slice(b"half");
            Err("broken".into())
        });
        assert!(matches!(half_written, Err(PushError::Encode(_))));
        push(&mut builder, None, None, b"two").unwrap();
        let oversized = push(&mut builder, Some(b"k"), None, &vec![0; MAX_EVENT_BYTES]);
        assert!(matches!(oversized, Err(PushError::TooLarge(size)) if size == MAX_EVENT_BYTES + 1));

        let batch = builder.finish(&BufferPool::new(0));
        assert_eq!(events(&batch), [(Some(&b""[..]), &b"one"[..]), (None, b"two")]);
        assert_eq!(batch.count(), 2);
    }

    #[test]
    fn any_part_may_take_the_whole_limit() {
        let largest = vec![7; MAX_EVENT_BYTES];
        let mut builder = BatchBuilder::new(Vec::new());
        push(&mut builder, Some(&largest), None, b"").unwrap();
        push(&mut builder, None, None, &largest).unwrap();
        let batch = builder.finish(&BufferPool::new(0));
        assert!(events(&batch) == [(Some(&largest[..]), &b""[..]), (None, &largest[..])]);
    }

    #[test]
    fn repeats_are_cut_from_the_front() {
        let mut builder = BatchBuilder::new(Vec::new());
        for (sequence, body) in [(3, b"a"), (5, b"b"), (9, b"c")] {
            push(&mut builder, None, Some(sequence), body).unwrap();
        }
        let batch = builder.finish(&BufferPool::new(0));
        assert_eq!(batch.clone().after_sequence(2).unwrap().count(), 3);
        let rest = batch.clone().after_sequence(5).unwrap();
        assert_eq!((events(&rest), rest.sequences()), (vec![(None, &b"c"[..])], &[9][..]));
        assert!(batch.after_sequence(9).is_none());
    }
}
