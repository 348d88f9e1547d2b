//! A pipeline's stages and sinks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::source::Source;
use super::step::StatelessStep;
use crate::context::Options;
use crate::operators::{
    BatchSink, Chain, Filter, Finish, FlatMap, ForEach, Parallel, PublishSink, Rerun, Sink, Then,
    Transform, TryMap,
};
use crate::{Consumer, Event, Failure, Relay, Router, Stages, Stream};

/// What one member of a consumer group does with events: options and stages, in any order, and
/// then a sink. Only [state and windows](Self::stateful) have to follow all options.
///
/// A partition's events pass through in order, one at a time, unless
/// [`concurrency`](Self::concurrency) says otherwise. Partitions run in parallel, so the closures
/// are called from several threads at once. Those of `map`, `try_map`, `filter` and `flat_map` run
/// on tokio's workers and must not block; slow work belongs in [`par_map`](Self::par_map).
///
/// An async closure that captures anything is no `Fn`. To share state, clone it for each call, as in
/// `.then(move |event| charge(bank.clone(), event))`.
///
/// An error in any stage is [retried](Self::retry): the event is decoded again, and **every stage
/// runs again**. A [rejection](Failure::reject), a panic and a body that does not decode are not.
/// An event that gets no other attempt becomes a [dead letter](Self::dead_letters) if the group has
/// them. Otherwise it parks its partition: the events before it are committed, the other partitions
/// go on, and [`Stream::skip`] gets past it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// use std::time::Duration;
///
/// use anabranch::{Retry, Start};
///
/// orders
///     .group("billing")
///     .start(Start::First)
///     .retry(Retry::exponential(Duration::from_millis(50)).attempts(5))
///     .attempt_time_limit(Duration::from_secs(2))
///     .rate_limit(1000, Duration::from_secs(1))
///     .dead_letters()
///     .filter(|cents| **cents > 0)
///     .map(|cents| format!("{}.{:02}", *cents / 100, *cents % 100))
///     .for_each(async |amount| Ok(println!("charge {}", *amount)))
///     .run_to_end()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a pipeline needs a sink, such as for_each, and then a call that runs it"]
pub struct Pipeline<S> {
    pub(crate) options: Options,
    pub(crate) stages: S,
}

impl<T: Send + 'static> Stream<T> {
    /// Begins the pipeline of one member of the consumer group `name`.
    pub fn group(&self, name: impl Into<String>) -> Pipeline<Source<T>> {
        let options =
            Options::new(Arc::clone(&self.shared), name.into(), std::any::type_name::<T>());
        Pipeline { options, stages: Source(self.codec.clone()) }
    }
}

/// Stages. An output keeps the key, headers and place of the event that it came from.
impl<S: Stages> Pipeline<S> {
    /// Replaces each value.
    pub fn map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> U + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.stage(TryMap { name: "map", call: move |event| Ok(map(event)) })
    }

    /// Replaces each value, or fails.
    ///
    /// ```
    /// # use anabranch::*;
    /// # fn example(texts: Stream<String>, numbers: Stream<u32>) -> Relay {
    /// texts.group("parser").try_map(|text| text.parse().map_err(Failure::reject)).publish(&numbers)
    /// # }
    /// ```
    pub fn try_map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> Result<U, Failure> + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.stage(TryMap { name: "try_map", call: map })
    }

    /// Keeps the events for which `keep` is true. The others count as finished.
    pub fn filter<F>(self, keep: F) -> Pipeline<impl Stages<Item = S::Item>>
    where
        F: Fn(&Event<S::Item>) -> bool + Send + Sync + 'static,
    {
        self.stage(Filter(keep))
    }

    /// Replaces each value with any number. The event is finished when all of them are.
    ///
    /// ```
    /// # use anabranch::*;
    /// # fn example(lines: Stream<String>, words: Stream<String>) -> Relay {
    /// lines
    ///     .group("splitter")
    ///     .flat_map(|line| Vec::from_iter(line.split(' ').map(String::from)))
    ///     .publish_with_key(&words, |word| word.to_lowercase())
    /// # }
    /// ```
    pub fn flat_map<I, F>(self, map: F) -> Pipeline<impl Stages<Item = I::Item>>
    where
        F: Fn(Event<S::Item>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item: Send + 'static, IntoIter: Send>,
    {
        self.stage(FlatMap(map))
    }

    /// Replaces each value with the result of an async call.
    ///
    /// It shares state as [`for_each`](Self::for_each) does.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn charge(cents: u64) -> std::io::Result<String> { Ok(cents.to_string()) }
    /// # fn example(orders: Stream<u64>, receipts: Stream<String>) -> Relay {
    /// orders.group("billing").then(async |cents| Ok(charge(*cents).await?)).publish(&receipts)
    /// # }
    /// ```
    pub fn then<U, F, R>(self, handler: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<U, Failure>> + Send,
        U: Send + 'static,
    {
        self.stage(Then(handler))
    }

    /// Like [`map`](Self::map), for work that takes a CPU a microsecond or more. It maps many events
    /// of a partition at once on rayon's global pool, and passes them on in order. So when it fails
    /// on an event, later ones have been through the earlier stages before that is retried.
    ///
    /// ```
    /// # use anabranch::*;
    /// # fn shrink(image: &[u8]) -> Bytes { Bytes::copy_from_slice(image) }
    /// # fn example(uploads: Stream<Bytes>, thumbnails: Stream<Bytes>) -> Relay {
    /// uploads.group("thumbnails").par_map(|image| shrink(&image)).publish(&thumbnails)
    /// # }
    /// ```
    pub fn par_map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> U + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.wrap(|upstream| Parallel::new(upstream, "par_map", move |event| Ok(map(event))))
    }

    /// Like [`par_map`](Self::par_map), for work that can fail.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(uploads: Stream<Bytes>) -> Result<()> {
    /// let counted = uploads.group("words").try_par_map(|upload| {
    ///     Ok(str::from_utf8(&upload).map_err(Failure::reject)?.split_whitespace().count())
    /// });
    /// # Ok(())
    /// # }
    /// ```
    pub fn try_par_map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> Result<U, Failure> + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.wrap(|upstream| Parallel::new(upstream, "try_par_map", map))
    }

    fn stage<P: Transform<S::Item>>(self, stage: P) -> Pipeline<Chain<S, P>> {
        self.wrap(|upstream| Chain { upstream, stage })
    }

    fn wrap<W>(self, wrap: impl FnOnce(S) -> W) -> Pipeline<W> {
        Pipeline { options: self.options, stages: wrap(self.stages) }
    }
}

/// Sinks.
impl<S: Stages> Pipeline<S> {
    /// Hands each event to `handler`. It is finished when that returns `Ok`.
    ///
    /// An `async fn` is a handler, and so is an async closure that captures nothing. To share state, give
    /// each call a clone of its own:
    ///
    /// ```
    /// # use anabranch::*;
    /// # struct Bank;
    /// # impl Bank { async fn charge(&self, _: u64) -> std::io::Result<()> { Ok(()) } }
    /// # fn example(orders: Stream<u64>, bank: std::sync::Arc<Bank>) -> Consumer {
    /// orders.group("billing").for_each(move |cents| {
    ///     let bank = bank.clone();
    ///     async move { Ok(bank.charge(*cents).await?) }
    /// })
    /// # }
    /// ```
    pub fn for_each<F, R>(self, handler: F) -> Consumer
    where
        F: Fn(Event<S::Item>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send,
    {
        self.stage(ForEach(handler)).finish(|_, _| Finish)
    }

    /// Hands events to `handler` in batches, each from one partition and in order.
    ///
    /// A batch is delivered when it has `max_events`, when its first event has waited `max_wait`,
    /// when its events fill the [buffer](Self::buffer_bytes), and at a stop. A partition has one call
    /// under way at a time, whatever the concurrency.
    ///
    /// The handler can fail [single events](Failure::partial), and only those are retried. Any other
    /// failure retries the whole batch. If that gets no other attempt, each of its events is
    /// delivered once more alone, so that only those at fault are set aside. Either way an event's stages
    /// run again after those of later events, whatever their keys.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn insert_rows(_: Vec<u64>) -> std::io::Result<()> { Ok(()) }
    /// # fn example(orders: Stream<u64>) -> Consumer {
    /// orders.group("archive").for_each_batch(500, Duration::from_millis(100), async |batch| {
    ///     Ok(insert_rows(batch.iter().map(|cents| **cents).collect()).await?)
    /// })
    /// # }
    /// ```
    pub fn for_each_batch<F, R>(self, max_events: usize, max_wait: Duration, handler: F) -> Consumer
    where
        F: Fn(Vec<Event<S::Item>>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send,
    {
        self.finish(|options, stages| {
            BatchSink::new(options, max_events, max_wait, Rerun { handler, stages })
        })
    }

    /// Sends each value to `stream`, which may be on another backend, with its event's key and
    /// headers. Events with no key stay together, partition by partition.
    pub fn publish(self, stream: &Stream<S::Item>) -> Relay {
        self.route(Router::new().to(stream))
    }

    /// As [`publish`](Self::publish), with a new key.
    pub fn publish_with_key<K: AsRef<[u8]>>(
        self,
        stream: &Stream<S::Item>,
        key: impl Fn(&Event<S::Item>) -> K + Send + Sync + 'static,
    ) -> Relay {
        self.route(Router::new().to(stream).key(key))
    }

    /// As [`publish`](Self::publish), to the streams that `router` chooses.
    pub fn route(self, router: Router<S::Item>) -> Relay {
        Relay(self.finish(|options, _| PublishSink::new(options, router)))
    }

    fn finish<K: Sink<S::Item>>(
        self,
        new_sink: impl FnOnce(&mut Options, Arc<S>) -> K,
    ) -> Consumer {
        let (mut options, stages) = (self.options, Arc::new(self.stages));
        let sink = new_sink(&mut options, Arc::clone(&stages));
        Consumer::new(options, StatelessStep { stages, sink })
    }
}

impl<S> fmt::Debug for Pipeline<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.options).finish()
    }
}
