//! Building a pipeline. Stages compose by generics; the sink erases the type, once.

mod attempt;
mod concurrent;
mod end;
mod feed;
mod flow;
mod options;
mod ordered;
mod pace;
mod parallel;
mod sinks;
mod source;
mod stateful;
mod steps;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::concurrent::Concurrency;
pub(crate) use self::feed::Feed;
pub use self::flow::Stages;
use self::parallel::Parallel;
use self::sinks::{BatchSink, Batching, NoSink, PublishSink, Sink};
pub use self::source::Source;
pub use self::stateful::{Stateful, Timed, Window, Windowed, Windowing};
use self::steps::{Chain, Filter, FlatMap, ForEach, Step, Then, TryMap};
use crate::member::Settings;
use crate::track::Track;
use crate::{Consumer, Event, Failure, Relay, Router, Stream};

/// What one member of a consumer group does with events: options and stages, in any order, and
/// then a sink.
///
/// A partition's events pass through in order, one at a time, unless
/// [`concurrency`](Self::concurrency) says otherwise. Partitions run in parallel, so the closures
/// are called from several threads at once. Those of `map`, `try_map`, `filter` and `flat_map` run
/// on tokio's workers and must not block; slow work belongs in [`par_map`](Self::par_map).
///
/// An error in any stage is [retried](Self::retry): the event is decoded again, and **every stage
/// runs again**. A [rejection](Failure::reject), a panic and a body that does not decode are not.
/// An event that gets no other attempt becomes a [dead letter](Self::dead_letters) if the group has
/// them. Otherwise it parks its partition: the events before it are committed, the other partitions
/// go on, and [`Stream::skip`] gets past it.
#[must_use = "a pipeline needs a sink, such as for_each, and then a call that runs it"]
pub struct Pipeline<S> {
    settings: Settings,
    stages: S,
}

pub(crate) fn begin<T: Send + 'static>(stream: &Stream<T>, group: String) -> Pipeline<Source<T>> {
    let settings = Settings::new(Arc::clone(&stream.shared), group);
    Pipeline { settings, stages: Source(stream.codec.clone()) }
}

/// Stages. An output keeps the key, headers and place of the event that it came from.
impl<S: Stages> Pipeline<S> {
    /// Replaces each value.
    pub fn map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> U + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.step(TryMap { name: "map", call: move |event| Ok(map(event)) })
    }

    /// Replaces each value, or fails.
    pub fn try_map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> Result<U, Failure> + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.step(TryMap { name: "try_map", call: map })
    }

    /// Keeps the events for which `keep` is true. The others count as finished.
    pub fn filter<F>(self, keep: F) -> Pipeline<impl Stages<Item = S::Item>>
    where
        F: Fn(&Event<S::Item>) -> bool + Send + Sync + 'static,
    {
        self.step(Filter(keep))
    }

    /// Replaces each value with any number. The event is finished when all of them are.
    pub fn flat_map<I, F>(self, map: F) -> Pipeline<impl Stages<Item = I::Item>>
    where
        F: Fn(Event<S::Item>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item: Send + 'static, IntoIter: Send>,
    {
        self.step(FlatMap(map))
    }

    /// Replaces each value with the result of an async call.
    pub fn then<U, F, R>(self, handler: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<U, Failure>> + Send,
        U: Send + 'static,
    {
        self.step(Then(handler))
    }

    /// Like [`map`](Self::map), for work that takes a CPU a microsecond or more. It maps many events
    /// of a partition at once on rayon's global pool, and passes them on in order. So when it fails
    /// on an event, later ones have been through the earlier stages before that is retried.
    pub fn par_map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> U + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.wrap(|upstream| Parallel::new(upstream, "par_map", move |event| Ok(map(event))))
    }

    /// Like [`par_map`](Self::par_map), for work that can fail.
    pub fn try_par_map<U, F>(self, map: F) -> Pipeline<impl Stages<Item = U>>
    where
        F: Fn(Event<S::Item>) -> Result<U, Failure> + Send + Sync + 'static,
        U: Send + 'static,
    {
        self.wrap(|upstream| Parallel::new(upstream, "try_par_map", map))
    }

    fn step<P: Step<S::Item>>(self, step: P) -> Pipeline<Chain<S, P>> {
        self.wrap(|upstream| Chain { upstream, step })
    }

    fn wrap<W>(self, wrap: impl FnOnce(S) -> W) -> Pipeline<W> {
        Pipeline { settings: self.settings, stages: wrap(self.stages) }
    }
}

/// Sinks.
impl<S: Stages> Pipeline<S> {
    /// Hands each event to `handler`. It is finished when that returns `Ok`.
    pub fn for_each<F, R>(self, handler: F) -> Consumer
    where
        F: Fn(Event<S::Item>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send,
    {
        self.step(ForEach(handler)).finish(|track, _| NoSink(track))
    }

    /// Hands events to `handler` in batches, each from one partition and in order.
    ///
    /// A batch is handed over when it has `max_events`, when its first event has waited `max_wait`,
    /// when its events fill the [buffer](Self::buffer_bytes), and at a stop. A partition has one call
    /// under way at a time, whatever the concurrency.
    ///
    /// The handler can fail [single events](Failure::partial), and only those are retried. Any other
    /// failure retries the whole batch. If that gets no other attempt, each of its events is handed
    /// over once more alone, so that only those at fault are set aside. Either way an event's stages
    /// run again after those of later events, whatever their keys.
    pub fn for_each_batch<F, R>(
        mut self,
        max_events: usize,
        max_wait: Duration,
        handler: F,
    ) -> Consumer
    where
        F: Fn(Vec<Event<S::Item>>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send,
    {
        let batching = Batching::new(&mut self.settings, max_events, max_wait, handler);
        self.finish(move |track, stages| BatchSink::new(Arc::clone(&batching), track, stages))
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
    pub fn route(mut self, router: Router<S::Item>) -> Relay {
        let new_sink = PublishSink::prepare(&mut self.settings, router);
        Relay(self.finish(move |track, _| new_sink(track)))
    }

    fn finish<K: Sink<S::Item>>(
        self,
        new_sink: impl Fn(Arc<Track>, Arc<S>) -> K + Send + Sync + 'static,
    ) -> Consumer {
        let stages = Arc::new(self.stages);
        Consumer::new(self.settings, move |feed: Feed| {
            let sink = new_sink(Arc::clone(&feed.track), Arc::clone(&stages));
            Box::pin(feed.run(Arc::clone(&stages), sink))
        })
    }
}

impl<S> fmt::Debug for Pipeline<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.settings).finish()
    }
}
