//! An event as readers and stages see it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::SystemTime;

use anabranch_core::{Batch, Headers, Span};

use crate::event_ref::EventRef;

/// A value with the key, headers and place of the stored event that it came from.
///
/// It dereferences to the value. It shares the buffer that it was fetched in, a few hundred KiB, so
/// keep [`into_inner`](Self::into_inner) rather than the event if you keep it for long. A
/// [`Bytes`](crate::Bytes) value shares that buffer too.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// let billing = orders.group("billing").for_each(async |order| {
///     assert_eq!((order.key(), order.partition(), order.offset()), (Some(&b"ada"[..]), 0, 0));
///     assert_eq!(*order, 1250);
///     Ok(())
/// });
/// billing.run_to_end().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Event<T> {
    value: T,
    pub(crate) origin: Origin,
}

/// Where a stored event lies, and which attempt at it this is.
#[derive(Clone)]
pub struct Origin {
    pub(crate) batch: Batch,
    pub(crate) index: u32,
    pub(crate) attempt: u32,
    /// The value's event time, or [`Self::NO_TIME`] until that is known.
    pub(crate) time: i64,
}

impl Origin {
    pub(crate) const NO_TIME: i64 = i64::MIN;

    #[inline]
    pub(crate) fn new(batch: &Batch, index: usize) -> Self {
        Self { batch: batch.clone(), index: index as u32, attempt: 1, time: Self::NO_TIME }
    }

    #[inline]
    pub(crate) fn borrow(&self) -> EventRef<'_> {
        EventRef { batch: &self.batch, index: self.index(), attempt: self.attempt }
    }

    #[inline]
    pub(crate) fn at(self, time: i64) -> Self {
        Self { time, ..self }
    }

    #[inline]
    pub(crate) fn body(&self) -> &[u8] {
        self.batch.body(self.index())
    }

    #[inline]
    pub(crate) fn key(&self) -> Option<&[u8]> {
        self.batch.key(self.index())
    }

    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.index as usize
    }

    #[inline]
    pub(crate) fn span(&self) -> &Span {
        &self.batch.spans()[self.index()]
    }

    /// Its place in what is being read. In a redrive, that is not its offset.
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        self.span().offset
    }

    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        self.batch.original_offset(self.index())
    }

    #[inline]
    pub(crate) fn is_same_event(&self, other: &Self) -> bool {
        self.index == other.index && self.batch.is_same(&other.batch)
    }

    pub(crate) fn next_attempt(&self) -> Self {
        Self { attempt: self.attempt.saturating_add(1), ..self.clone().at(Self::NO_TIME) }
    }

    #[inline]
    pub(crate) fn with<T>(self, value: T) -> Event<T> {
        Event { value, origin: self }
    }
}

impl<T> Event<T> {
    #[inline]
    pub(crate) fn into_parts(self) -> (Origin, T) {
        (self.origin, self.value)
    }

    /// The value alone.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// The key that it was sent with, or that [`key_by`](crate::Pipeline::key_by) or
    /// [`repartition`](crate::Pipeline::repartition) gave it.
    pub fn key(&self) -> Option<&[u8]> {
        self.origin.key()
    }

    /// The headers that it was sent with.
    pub fn headers(&self) -> Headers<'_> {
        self.origin.batch.headers(self.origin.index())
    }

    /// The partition that holds it. After a repartition, this, the offset and the timestamp are those
    /// in the step's own stream.
    pub fn partition(&self) -> u32 {
        self.origin.batch.partition()
    }

    /// Its place in the partition. Offsets rise, but may have gaps.
    pub fn offset(&self) -> u64 {
        self.origin.offset()
    }

    /// When it was stored, to the millisecond.
    pub fn timestamp(&self) -> SystemTime {
        self.origin.span().timestamp.into()
    }

    /// Which attempt at it this is, from 1. A new owner of the partition starts again from 1.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(order: Event<u64>) -> Result<()> {
    /// let may_have_been_charged = order.attempt() > 1 || order.is_redriven();
    /// # Ok(())
    /// # }
    /// ```
    pub fn attempt(&self) -> u32 {
        self.origin.attempt
    }

    /// Whether it has been a dead letter, and so comes out of order.
    pub fn is_redriven(&self) -> bool {
        self.origin.batch.is_redriven()
    }
}

/// For a message, whatever the key holds.
pub(crate) fn describe_key(key: &[u8]) -> String {
    const MOST_BYTES: usize = 100;
    let shown = String::from_utf8_lossy(&key[..key.len().min(MOST_BYTES)]);
    format!("the key {shown:?}{}", if key.len() > MOST_BYTES { "…" } else { "" })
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
