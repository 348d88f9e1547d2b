//! An event as readers and stages see it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::SystemTime;

use anabranch_core::{Batch, Headers, Span};

/// A value with the key, headers and place of the stored event that it came from.
///
/// It dereferences to the value. It shares the buffer that it was fetched in, a few hundred KiB, so
/// keep [`into_inner`](Self::into_inner) rather than the event if you keep it for long. A
/// [`Bytes`](crate::Bytes) value shares that buffer too.
#[derive(Clone)]
pub struct Event<T> {
    value: T,
    pub(crate) origin: Origin,
}

/// Where a stored event lies.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) batch: Batch,
    pub(crate) index: usize,
}

impl Origin {
    #[inline]
    pub(crate) fn span(&self) -> &Span {
        &self.batch.spans()[self.index]
    }

    #[inline]
    pub(crate) fn with<T>(self, value: T) -> Event<T> {
        Event { value, origin: self }
    }
}

impl<T> Event<T> {
    /// The value alone.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// The key that it was sent with.
    pub fn key(&self) -> Option<&[u8]> {
        self.origin.batch.key(self.origin.index)
    }

    /// The headers that it was sent with.
    pub fn headers(&self) -> Headers<'_> {
        self.origin.batch.headers(self.origin.index)
    }

    /// The partition that holds it.
    pub fn partition(&self) -> u32 {
        self.origin.batch.partition()
    }

    /// Its place in the partition. Offsets rise, but may have gaps.
    pub fn offset(&self) -> u64 {
        self.origin.span().offset
    }

    /// When it was stored, to the millisecond.
    pub fn timestamp(&self) -> SystemTime {
        self.origin.span().timestamp.into()
    }
}

impl<T> Deref for Event<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Event<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Event<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .field("key", &self.key().map(String::from_utf8_lossy))
            .field("headers", &self.headers())
            .field("value", &self.value)
            .finish()
    }
}
