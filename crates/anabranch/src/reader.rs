//! Reading without a group.

use std::fmt;
use std::future::IntoFuture;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use anabranch_core::{Batch, Result, Start};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use crate::event::Origin;
use crate::stream::{Fetch, Fetcher, StopConditions};
use crate::{Event, Stream};

impl<T: Send + 'static> Stream<T> {
    /// Starts a [`Reader`], once it is awaited. It is in no group and commits
    /// nothing.
    pub fn reader(&self, start: Start) -> ReaderBuilder<T> {
        ReaderBuilder::new(self.clone(), start)
    }
}

/// Options for a [`Reader`]. Await it to start reading.
///
/// That fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) for a partition that does not exist, and
/// if the stream was deleted or cannot be read.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// use anabranch::Start;
///
/// let mut newest = orders.reader(Start::Last).partition(0).until_end().await?;
/// assert_eq!(newest.next().await.transpose()?.as_deref(), Some(&1250));
/// # Ok(())
/// # }
/// ```
#[must_use = "await it to get the reader"]
pub struct ReaderBuilder<T> {
    stream: Stream<T>,
    start: Start,
    partition: Option<u32>,
    stops: StopConditions,
}

impl<T: Send + 'static> ReaderBuilder<T> {
    fn new(stream: Stream<T>, start: Start) -> Self {
        Self { stream, start, partition: None, stops: StopConditions::default() }
    }

    /// Reads only this partition.
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Ends after the events that the stream holds when the reader starts.
    pub fn until_end(mut self) -> Self {
        self.stops.at_end = true;
        self
    }

    /// Ends after the events stored before `time`. If that is still to come, it follows the stream
    /// until then.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.stops.set_time(time);
        self
    }

    /// Fails with [`Overtaken`](crate::ErrorKind::Overtaken) when retention has removed unread
    /// events. By default the reader warns, counts them, and goes on with the oldest that is left.
    pub fn stop_if_overtaken(mut self) -> Self {
        self.stops.if_overtaken = true;
        self
    }

    async fn open(self) -> Result<Reader<T>> {
        let stream = &self.stream.shared;
        let fetches = FuturesUnordered::new();
        for partition in stream.one_or_all(self.partition)? {
            let mut position = stream.resolve(partition, self.start).await?;
            if !matches!(self.start, Start::Offset(_)) {
                let unexpired = stream.backend.first_unexpired(partition).await;
                position = position.max(unexpired.map_err(stream.locate(partition))?);
            }
            let end = match self.stops.at_end {
                true => Some(stream.bounds(partition).await?.end),
                false => None,
            };
            let reader = stream.backend.reader(partition, position).await;
            let reader = reader.map_err(stream.locate(partition))?;
            fetches.push(fetch(
                Fetcher::new(stream, partition, reader, position).ending_at(end, self.stops),
            ));
        }
        Ok(Reader { stream: self.stream, fetches, current: None })
    }
}

impl<T: Send + 'static> IntoFuture for ReaderBuilder<T> {
    type Output = Result<Reader<T>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}

/// A stream's events: in order within each partition, and in no set order between partitions.
///
/// It is a `Stream` of the `futures` crate. It follows the stream for ever unless it was given an end.
/// After an event that does not decode, it goes on with the next. After any other error, that
/// partition ends.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").create().await?;
/// let mut events = orders.reader("15m ago".parse()?).until_end().await?;
/// while let Some(event) = events.next().await {
///     println!("{:?}", event?);
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "a reader does nothing until it is polled"]
pub struct Reader<T> {
    stream: Stream<T>,
    fetches: FuturesUnordered<BoxFuture<'static, (Fetcher, Result<Fetch>)>>,
    /// With the indexes of the events that are still to be returned.
    current: Option<(Batch, Range<usize>)>,
}

impl<T: 'static> Reader<T> {
    /// Waits for the next event, or returns `None` at the end. It is cancel-safe.
    ///
    /// # Errors
    ///
    /// [`Decode`](crate::ErrorKind::Decode) in place of one event. Otherwise why a partition cannot be
    /// read on, such as [`Damaged`](crate::ErrorKind::Damaged) or [`NotFound`](crate::ErrorKind::NotFound).
    pub async fn next(&mut self) -> Option<Result<Event<T>>> {
        StreamExt::next(self).await
    }
}

fn fetch(mut fetcher: Fetcher) -> BoxFuture<'static, (Fetcher, Result<Fetch>)> {
    Box::pin(async move {
        let fetched = fetcher.next().await;
        (fetcher, fetched)
    })
}

impl<T: 'static> futures_util::Stream for Reader<T> {
    type Item = Result<Event<T>>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { stream, fetches, current } = self.get_mut();
        loop {
            if let Some((batch, indexes)) = current
                && let Some(index) = indexes.next()
            {
                let event = stream.codec.decode(Origin::new(batch, index));
                return Poll::Ready(Some(event.map_err(stream.shared.locate(batch.partition()))));
            }
            *current = None;
            let Some((fetcher, fetched)) = ready!(fetches.poll_next_unpin(context)) else {
                return Poll::Ready(None);
            };
            match fetched.map_err(stream.shared.locate(fetcher.partition()))? {
                Fetch::Events { batch, count } => *current = Some((batch, 0..count)),
                Fetch::Moved => {}
                Fetch::End => continue,
            }
            fetches.push(fetch(fetcher));
        }
    }
}

impl<T> fmt::Debug for ReaderBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReaderBuilder").field("stream", &self.stream).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Reader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("stream", &self.stream).finish_non_exhaustive()
    }
}
