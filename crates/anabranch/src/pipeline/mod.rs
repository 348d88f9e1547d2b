//! Building a pipeline. Stages compose by generics; the sink erases the type, once.

mod batch_sink;
mod flow;
mod pace;
mod parallel;
mod progress;
mod sink;
mod source;
mod steps;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anabranch_core::{Error, Start};

use self::batch_sink::BatchSink;
use self::flow::Downstream;
pub use self::flow::Stages;
use self::parallel::Parallel;
pub(crate) use self::progress::Progress;
use self::sink::{EachSink, Tally};
use self::source::Source;
pub(crate) use self::source::{Allowance, Feed};
use self::steps::{Chain, Filter, FlatMap, Step, Then, TryMap};
use crate::member::{Hook, Settings};
use crate::{Consumer, Event, Failure, Handover, Stream};

/// What one member of a consumer group does with events: options and stages, in any order, and
/// then a sink.
///
/// A partition's events pass through in order, one at a time. Partitions run in parallel, so the
/// closures are called from several threads at once. Those of `map`, `try_map`, `filter` and
/// `flat_map` run on tokio's workers and must not block; slow work belongs in
/// [`par_map`](Self::par_map).
///
/// An error or a panic in any stage, or an event that does not decode, parks that partition. The
/// events before it are finished and committed, the failure is logged with the event's offset, and
/// the other partitions go on. The partition's next owner starts at that event.
#[must_use = "a pipeline needs a sink, such as for_each, and then a call that runs it"]
pub struct Pipeline<S> {
    settings: Settings,
    stages: S,
}

pub(crate) fn begin<T: Send + 'static>(stream: &Stream<T>, group: String) -> Pipeline<Source<T>> {
    let settings = Settings::new(Arc::clone(&stream.shared), group);
    Pipeline { settings, stages: Source(stream.codec.clone()) }
}

/// Options.
impl<S: Stages> Pipeline<S> {
    /// Where the group starts on a partition that has no commit; [`Start::First`] by default. A
    /// commit always wins.
    pub fn start(mut self, start: Start) -> Self {
        self.settings.start = start;
        self
    }

    /// Stops once the group has committed all that the stream holds when this member starts.
    pub fn until_end(mut self) -> Self {
        self.settings.stops.at_end = true;
        self
    }

    /// Stops once the group has committed the events stored before `time`, and takes no later one.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.settings.stops.set_time(time);
        self
    }

    /// Stops once this member has taken so many events from the stream, and finished them.
    pub fn limit(mut self, events: u64) -> Self {
        self.settings.limit = Some(events);
        self
    }

    /// Parks a partition with [`Overtaken`](crate::ErrorKind::Overtaken) when retention has removed
    /// events that the group had not finished. By default the member warns, counts them, and goes
    /// on with the oldest that is left.
    pub fn stop_if_overtaken(mut self) -> Self {
        self.settings.stops.if_overtaken = true;
        self
    }

    /// How often finished events are committed; every second by default. A crash repeats up to this
    /// much work. Every stop and hand-over commits too.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.settings.commit_interval = interval;
        self
    }

    /// How long a stop or a hand-over may take; 20 s by default. The last quarter, or 2 s if that
    /// is less, is kept for the commit. Work that is still running by then is dropped uncommitted.
    ///
    /// On RabbitMQ keep it under 50 s, after which a hand-over ends with no last commit.
    pub fn drain_time_limit(mut self, limit: Duration) -> Self {
        self.settings.drain_time_limit = limit;
        self
    }

    /// Calls `hook` when this member has gained a partition, before its first event. A failure
    /// parks the partition.
    pub fn on_gain<F, R>(mut self, hook: F) -> Self
    where
        F: Fn(Handover) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.settings.on_gain = Some(Hook::new("on_gain", hook));
        self
    }

    /// Calls `hook` when this member gives a partition up: after the last commit and before any
    /// other member can start, within the drain time limit. A failure is logged.
    pub fn on_loss<F, R>(mut self, hook: F) -> Self
    where
        F: Fn(Handover) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.settings.on_loss = Some(Hook::new("on_loss", hook));
        self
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
    /// of a partition at once on rayon's global pool, and passes them on in order.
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
        let handler = Arc::new(handler);
        self.finish(move |tally| EachSink::new(Arc::clone(&handler), tally))
    }

    /// Hands events to `handler` in batches, each from one partition and in order.
    ///
    /// A batch is handed over when it has `max_events`, when its first event has waited `max_wait`,
    /// when its events hold 8 MiB of fetched data, and at a stop. If the handler fails, none of the
    /// batch is committed.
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
        if max_events == 0 {
            self.settings.misuse = Some(Error::invalid("for_each_batch needs max_events above 0"));
        }
        let handler = Arc::new(handler);
        self.finish(move |tally| BatchSink::new(Arc::clone(&handler), max_events, max_wait, tally))
    }

    fn finish<N>(self, new_sink: impl Fn(Tally) -> N + Send + Sync + 'static) -> Consumer
    where
        N: Downstream<S::Item> + 'static,
    {
        let stages = Arc::new(self.stages);
        Consumer::new(self.settings, move |feed: Feed| {
            let (stages, sink) = (Arc::clone(&stages), new_sink(Tally::new(&feed.progress)));
            Box::pin(async move { stages.drive(feed, sink).await })
        })
    }
}

impl<S> fmt::Debug for Pipeline<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.settings).finish()
    }
}
