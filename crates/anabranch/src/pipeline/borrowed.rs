//! The methods that look at an event before it is decoded.

use super::builder::Pipeline;
use super::source::Source;
use crate::operators::{Finish, ForEachRef};
use crate::{Consumer, EventRef, Failure};

/// Before any stage, and with nothing decoded.
impl<T: Send + 'static> Pipeline<Source<T>> {
    /// Keeps the events for which `keep` is true. The others count as finished, and are not decoded,
    /// unless [`key_by`](Self::key_by) needs that.
    ///
    /// ```
    /// # use anabranch::*;
    /// # fn example(orders: Stream<i64>, refunds: Stream<i64>) -> Relay {
    /// orders.group("refunds").filter_ref(|order| order.body().starts_with(b"-")).publish(&refunds)
    /// # }
    /// ```
    pub fn filter_ref(
        mut self,
        keep: impl Fn(EventRef<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.stages.0.filters.0.push(Box::new(keep));
        self
    }

    /// Hands each event to `handler` as it was fetched, whatever the stream's type. It is the fastest
    /// sink. An event is finished when the handler returns `Ok`, and failures are dealt with as those of
    /// [`for_each`](Self::for_each) are.
    ///
    /// The handler runs on tokio's workers and must not block. It cannot be cut off, so
    /// [`attempt_time_limit`](Self::attempt_time_limit) does not apply to it.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::sync::{Arc, atomic::{AtomicUsize, Ordering}};
    /// # fn example(lines: Stream<Bytes>, words: Arc<AtomicUsize>) -> Consumer {
    /// lines.group("words").for_each_ref(move |line| {
    ///     let text = str::from_utf8(line.body()).map_err(Failure::reject)?;
    ///     words.fetch_add(text.split_whitespace().count(), Ordering::Relaxed);
    ///     Ok(())
    /// })
    /// # }
    /// ```
    pub fn for_each_ref<F>(self, handler: F) -> Consumer
    where
        F: Fn(EventRef<'_>) -> Result<(), Failure> + Send + Sync + 'static,
    {
        self.wrap(|source| ForEachRef { filters: source.0.filters, handler }).finish(|_, _| Finish)
    }
}
