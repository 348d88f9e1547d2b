//! Events on their way from a backend.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::record::Parts;
use crate::{Headers, Timestamp};

/// One stored event of a [`Batch`].
#[derive(Clone, Debug)]
pub struct Span {
    /// Its place in the partition.
    pub offset: u64,
    /// When it was stored.
    pub timestamp: Timestamp,
    /// Where it lies in the batch's bytes.
    pub parts: Parts,
}

/// Consecutive events of one partition, in one buffer. Clones share it.
#[derive(Clone, Debug)]
pub struct Batch(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    partition: u32,
    data: Bytes,
    spans: Vec<Span>,
    flaws: Vec<Flaw>,
}

/// A stored message that cannot be read as an event. Its span's body is the whole message.
#[derive(Clone, Debug)]
pub struct Flaw {
    /// Its offset.
    pub offset: u64,
    /// What is wrong with it.
    pub reason: &'static str,
}

impl Batch {
    /// `spans` must lie within `data`, and their offsets must rise.
    pub fn new(partition: u32, data: Bytes, spans: Vec<Span>) -> Self {
        Self::with_flaws(partition, data, spans, Vec::new())
    }

    /// As [`new`](Self::new). The offsets of `flaws` must rise too.
    pub fn with_flaws(partition: u32, data: Bytes, spans: Vec<Span>, flaws: Vec<Flaw>) -> Self {
        Self(Arc::new(Contents { partition, data, spans, flaws }))
    }

    /// The same events, where each that has no key takes the value of its header `name` as one.
    #[must_use]
    pub fn keyed_by_header(&self, name: &str) -> Self {
        let mut spans = self.spans().to_vec();
        for (index, span) in spans.iter_mut().enumerate() {
            if let (None, Some(value)) = (&span.parts.key, self.headers(index).get(name)) {
                let start = (value.as_ptr().addr() - self.data().as_ptr().addr()) as u32;
                span.parts.key = Some(start..start + value.len() as u32);
            }
        }
        Self::with_flaws(self.partition(), self.data().clone(), spans, self.0.flaws.clone())
    }

    /// Why the message at `index` is no event, if it is not.
    #[inline]
    pub fn flaw(&self, index: usize) -> Option<&'static str> {
        let (flaws, offset) = (&self.0.flaws, || self.spans()[index].offset);
        let found = flaws.binary_search_by(|flaw| flaw.offset.cmp(&offset())).ok()?;
        Some(flaws[found].reason)
    }

    /// The partition that the events came from.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.0.partition
    }

    /// The events.
    #[inline]
    pub fn spans(&self) -> &[Span] {
        &self.0.spans
    }

    /// The buffer that the spans point into.
    #[inline]
    pub fn data(&self) -> &Bytes {
        &self.0.data
    }

    /// The key of the event at `index`.
    #[inline]
    pub fn key(&self, index: usize) -> Option<&[u8]> {
        self.spans()[index].parts.key.as_ref().map(|key| self.slice(key))
    }

    /// The headers of the event at `index`.
    #[inline]
    pub fn headers(&self, index: usize) -> Headers<'_> {
        Headers::from_encoded(self.slice(&self.spans()[index].parts.headers))
    }

    /// The body of the event at `index`.
    #[inline]
    pub fn body(&self, index: usize) -> &[u8] {
        self.slice(&self.spans()[index].parts.body)
    }

    /// The memory that stays in use for as long as any clone lives.
    pub fn retained_bytes(&self) -> usize {
        self.0.data.len() + size_of_val(self.spans())
    }

    /// Whether `other` is a clone of this batch.
    #[inline]
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    fn slice(&self, range: &Range<u32>) -> &[u8] {
        &self.0.data[range.start as usize..range.end as usize]
    }
}
