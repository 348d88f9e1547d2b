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
}

impl Batch {
    /// `spans` must lie within `data`, and their offsets must rise.
    pub fn new(partition: u32, data: Bytes, spans: Vec<Span>) -> Self {
        Self(Arc::new(Contents { partition, data, spans }))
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
