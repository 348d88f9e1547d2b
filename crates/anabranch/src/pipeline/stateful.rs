//! Keyed state and windows. To the runtime, such a stage is the sink: it gets events in the order of
//! the source, once no earlier stage can fail them, and drives the real sink itself.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Pipeline;
use crate::context::StateOptions;
use crate::operators::{
    Batching, CallEach, CallInBatches, Emit, Followed, KeyedFunction, PublishSink, Sink, StateSink,
};
use crate::runtime::{TaskContext, TaskInput};
use crate::state::{Encoding, Kind, Schema, StateCodec, StateStore};
use crate::time::{EventTime, millis};
use crate::{Consumer, Event, Failure, Relay, Router, Stages, Stream};

/// A pipeline after its stateful stage, which keeps an `A` for each key or window and puts out `U`s.
///
/// The state is in memory, and is checkpointed to a companion stream at every
/// [commit interval](Pipeline::commit_interval), stop and hand-over. After a crash the next owner
/// goes back to the last checkpoint, so each event changes the state once.
///
/// An event cannot be taken out of the state again, so a sink's failure makes no dead letter. A
/// handler's error is retried with a clone of the output, and any other parks the partition until the
/// member restarts. So does a panic in a stage after a window; one after
/// [`stateful`](Pipeline::stateful) counts as the handler's.
///
/// ```
/// # use anabranch::*;
/// # use std::time::Duration;
/// # fn example(orders: Stream<u64>, big_spenders: Stream<u64>) -> Relay {
/// orders
///     .group("loyalty")
///     .stateful(|spent: &mut Option<u64>, cents| [*spent.insert(spent.unwrap_or(0) + *cents)])
///     .expire_state_after(Duration::from_hours(24 * 365))
///     .filter(|spent| **spent > 100_000)
///     .publish(&big_spenders)
/// # }
/// ```
#[must_use = "a pipeline needs a sink, such as publish, and then a call that runs it"]
pub struct Stateful<S: Stages, A, U> {
    pipeline: Pipeline<S>,
    rules: Rules<S::Item>,
    values: StateCodec<A>,
    logic: Box<dyn KeyedFunction<S::Item, A, U>>,
}

/// How time acts on the state.
pub(crate) struct Rules<T> {
    pub(crate) clock: EventTime<T>,
    /// How many milliseconds a cell outlives its end, unless it stays for good.
    pub(crate) linger: Option<i64>,
    pub(crate) idle_after: Option<Duration>,
    pub(crate) late_stream: Option<Stream<T>>,
}

impl<T> Rules<T> {
    /// Cells that end by this are gone when the partition's event time is `time`.
    #[inline]
    pub(crate) fn ended_by(&self, time: i64) -> i64 {
        self.linger.map_or(i64::MIN, |linger| time.saturating_sub(linger))
    }
}

/// What a member's partitions share.
pub(crate) struct Plan<T, A, U> {
    pub(crate) rules: Rules<T>,
    pub(crate) values: Arc<StateCodec<A>>,
    pub(crate) logic: Box<dyn KeyedFunction<T, A, U>>,
}

impl<S: Stages, A: Serialize + DeserializeOwned + Send + 'static, U> Stateful<S, A, U> {
    pub(crate) fn new(
        pipeline: Pipeline<S>,
        rules: Rules<S::Item>,
        kind: Kind,
        logic: impl KeyedFunction<S::Item, A, U>,
    ) -> Self {
        let values = StateCodec::new(Schema { version: 1, encoding: Encoding::MessagePack, kind });
        Self { pipeline, rules, values, logic: Box::new(logic) }
    }
}

/// How the state is kept.
impl<S: Stages, A: Send + 'static, U: Send + 'static> Stateful<S, A, U> {
    /// Forgets a key once the partition's event time is `age` past where it stood at the key's last
    /// event. It is for [`stateful`](Pipeline::stateful); windows end by themselves.
    pub fn expire_state_after(mut self, age: Duration) -> Self {
        self.rules.linger = Some(millis(age).max(1));
        if age.is_zero() || self.values.schema.kind != Kind::Keyed {
            let misuse =
                "expire_state_after needs an age above zero, and does not apply to windows";
            self.pipeline.options.misuse = Some(Error::invalid(misuse));
        }
        self
    }

    /// The version of the state's type; 1 by default. A member that meets a higher one parks the
    /// partition and writes nothing.
    ///
    /// A field with `#[serde(default)]` can be added with no new version. But an older program then
    /// drops that field from the keys that it stores.
    pub fn state_version(mut self, version: u32) -> Self {
        self.values.schema.version = version;
        self
    }

    /// Turns state that was stored with a lower `version` into today's, when a partition is gained.
    /// Call it for each version that may still be stored.
    ///
    /// ```
    /// # fn example(clicks: anabranch::Stream<()>, tallies: anabranch::Stream<u64>) -> anabranch::Relay {
    /// #[derive(Default, serde::Serialize, serde::Deserialize)]
    /// struct Tally {
    ///     clicks: u64,
    /// }
    ///
    /// clicks
    ///     .group("tally")
    ///     .stateful(|tally: &mut Option<Tally>, _| {
    ///         let tally = tally.get_or_insert_default();
    ///         tally.clicks += 1;
    ///         [tally.clicks]
    ///     })
    ///     .state_version(2)
    ///     .migrate_state(1, |clicks: u32| Tally { clicks: clicks.into() })
    ///     .publish(&tallies)
    /// # }
    /// ```
    pub fn migrate_state<Old: DeserializeOwned>(
        mut self,
        version: u32,
        migrate: impl Fn(Old) -> A + Send + Sync + 'static,
    ) -> Self {
        self.values.add_migration(version, migrate);
        self
    }

    /// Stores the state as bincode in place of MessagePack. That is smaller and faster, but then any
    /// change to the type needs a new [version](Self::state_version). Either reads what the other
    /// has stored.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// let previous = orders.group("previous").stateful(|last: &mut Option<u64>, cents| last.replace(*cents));
    /// let compact = previous.bincode_state();
    /// # Ok(())
    /// # }
    /// ```
    pub fn bincode_state(mut self) -> Self {
        self.values.schema.encoding = Encoding::Bincode;
        self
    }
}

/// Stages. A window's output has the window's key and no headers.
impl<S: Stages, A: Send + 'static, U: Send + 'static> Stateful<S, A, U> {
    /// Replaces each output.
    pub fn map<V: Send + 'static>(
        self,
        map: impl Fn(Event<U>) -> V + Send + Sync + 'static,
    ) -> Stateful<S, A, V> {
        self.flat_map(move |output| [map(output)])
    }

    /// Keeps the outputs for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&Event<U>) -> bool + Send + Sync + 'static) -> Self {
        self.flat_map(move |output| keep(&output).then(|| output.into_inner()))
    }

    /// Replaces each output with any number.
    pub fn flat_map<I: IntoIterator<Item: Send + 'static>>(
        self,
        map: impl Fn(Event<U>) -> I + Send + Sync + 'static,
    ) -> Stateful<S, A, I::Item> {
        let Self { pipeline, rules, values, logic } = self;
        let stage = move |output: Event<U>, emit: Emit<'_, I::Item>| {
            let origin = output.origin.clone();
            map(output).into_iter().for_each(|value| emit(origin.clone().with(value)));
        };
        Stateful { pipeline, rules, values, logic: Box::new(Followed { logic, stage }) }
    }
}

/// Sinks.
impl<S: Stages, A: Send + 'static, U: Send + 'static> Stateful<S, A, U> {
    /// Hands each output to `handler`, one of a partition at a time. After a crash, those since the
    /// last checkpoint come again.
    pub fn for_each<F, R>(self, handler: F) -> Consumer
    where
        U: Clone,
        F: Fn(Event<U>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send,
    {
        let handler = Arc::new(handler);
        self.finish(move |track| CallEach { handler: Arc::clone(&handler), track })
    }

    /// As [`Pipeline::for_each_batch`]. A checkpoint delivers a batch too.
    pub fn for_each_batch<F, R>(
        mut self,
        max_events: usize,
        max_wait: Duration,
        handler: F,
    ) -> Consumer
    where
        U: Clone,
        F: Fn(Vec<Event<U>>) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send,
    {
        let batching = Batching::new(&mut self.pipeline.options, max_events, max_wait, handler);
        self.finish(move |track| CallInBatches::new(Arc::clone(&batching), track))
    }

    /// As [`Pipeline::publish`].
    pub fn publish(self, stream: &Stream<U>) -> Relay {
        self.route(Router::new().to(stream))
    }

    /// As [`Pipeline::publish_with_key`].
    pub fn publish_with_key<K: AsRef<[u8]>>(
        self,
        stream: &Stream<U>,
        key: impl Fn(&Event<U>) -> K + Send + Sync + 'static,
    ) -> Relay {
        self.route(Router::new().to(stream).key(key))
    }

    /// As [`Pipeline::route`].
    pub fn route(mut self, router: Router<U>) -> Relay {
        let new_sink = PublishSink::prepare(&mut self.pipeline.options, router);
        Relay(self.finish(new_sink))
    }

    fn finish<K: Sink<U>>(
        self,
        new_sink: impl Fn(Arc<TaskContext>) -> K + Send + Sync + 'static,
    ) -> Consumer {
        let Self { pipeline: Pipeline { mut options, stages }, mut rules, values, logic } = self;
        options.state = Some(StateOptions {
            schema: values.schema,
            older_versions: values.older_versions(),
            closes_when_idle: rules.idle_after.is_some(),
        });
        let late_route = rules.late_stream.take().map(|stream| Router::new().to(&stream));
        let new_late_sink = late_route.map(|router| PublishSink::prepare(&mut options, router));
        let plan = Arc::new(Plan { rules, values: Arc::new(values), logic });
        let stages = Arc::new(stages);
        Consumer::new(options, move |mut feed: TaskInput| {
            let (plan, stages, track) =
                (Arc::clone(&plan), Arc::clone(&stages), Arc::clone(&feed.track));
            let next = new_sink(Arc::clone(&track));
            let late = new_late_sink.as_ref().map(|new_sink| new_sink(Arc::clone(&track)));
            Box::pin(async move {
                let Some(mut restored) = feed.restored.take() else { return Ok(()) };
                let (condemned, do_cells_end) =
                    (restored.condemned.take(), plan.rules.linger.is_some());
                match StateStore::load(restored, &plan.values, do_cells_end, &track).await? {
                    Some(store) => {
                        let sink = StateSink::new(plan, track, store, condemned, next, late);
                        feed.run(stages, sink).await
                    }
                    None => Ok(()),
                }
            })
        })
    }
}

impl<S: Stages, A, U> fmt::Debug for Stateful<S, A, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stateful").field(&self.pipeline.options).finish()
    }
}
