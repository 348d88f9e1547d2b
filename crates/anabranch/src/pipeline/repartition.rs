//! Ending one step and beginning the next.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Pipeline;
use super::stateful::Stateful;
use super::step::ClockOnlyStep;
use super::timed::Timed;
use crate::codec::StreamCodec;
use crate::context::{NextStep, Options, StateOptions};
use crate::group::PlanStep;
use crate::operators::RepartitionSink;
use crate::runtime::ValueCodec;
use crate::state::{Kind, Schema, StateCodec};
use crate::{Consumer, Event, Repartitioned, Stages};

/// A new key, with all events of that key on one partition.
impl<S: Stages<Item: Serialize + DeserializeOwned>> Pipeline<S> {
    /// Gives each value a new key, and moves it to that key's partition. What follows is a new *step*,
    /// with state of its own. `name` stands for the step in storage, metrics and commands.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::{Duration, SystemTime};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Order { placed_at: SystemTime, product: String, cents: u64 }
    /// # fn example(orders: Stream<Order>, totals: Stream<Windowed<u64>>) -> Relay {
    /// orders
    ///     .group("revenue")
    ///     .event_time(|order| order.placed_at)
    ///     .repartition("by-product", |order| order.product.clone())
    ///     .window(Window::tumbling(Duration::from_hours(1)))
    ///     .fold(0, |total, order| *total += order.cents)
    ///     .publish(&totals)
    ///     .exactly_once()
    /// # }
    /// ```
    ///
    /// Each value reaches the next step exactly once, with its headers and its event time, through a
    /// stream of the group's own. So the stages before it, and `key`, must give the same results each
    /// time, as for [`exactly_once`](crate::Relay::exactly_once). A value that a stage has changed is
    /// stored as MessagePack.
    ///
    /// Windows and timers in the next step wait for the slowest source partition. An event is late only
    /// by the clock of its own source partition, so results do not depend on how fast each one ran.
    ///
    /// The options for retries, dead letters, concurrency, buffers and commits hold on in later steps,
    /// until they are given again. Patterns, expiry, the rate limit and hooks hold for their step alone.
    /// A member refuses to start if its group has run with other steps.
    pub fn repartition<K: AsRef<[u8]>>(
        self,
        name: impl Into<String>,
        key: impl Fn(&Event<S::Item>) -> K + Send + Sync + 'static,
    ) -> Pipeline<Repartitioned<S::Item>> {
        self.timed().repartition(name, key)
    }
}

impl<S: Stages<Item: Serialize + DeserializeOwned>> Timed<S> {
    /// As [`Pipeline::repartition`].
    pub fn repartition<K: AsRef<[u8]>>(
        self,
        name: impl Into<String>,
        key: impl Fn(&Event<S::Item>) -> K + Send + Sync + 'static,
    ) -> Pipeline<Repartitioned<S::Item>> {
        let Self { pipeline: Pipeline { earlier, mut options, stages }, event_time } = self;
        let schema = Schema::new(Kind::ClockOnly, None, None);
        options.state = Some(StateOptions {
            schema,
            older_versions: Vec::new(),
            closes_when_idle: false,
            uses_time: false,
        });
        let (sink, source_codec) = (new_sink(&mut options, key, stages.codec()), stages.codec());
        let step =
            ClockOnlyStep { stages, event_time, values: Arc::new(StateCodec::new(schema)), sink };
        let ended = Consumer { earlier, last: PlanStep::new(options, step) };
        begin_step(ended, name.into(), source_codec.and_then(|codec| codec.0))
    }
}

impl<S: Stages, A: Send + 'static, U: Serialize + DeserializeOwned + Send + 'static>
    Stateful<S, A, U>
{
    /// As [`Pipeline::repartition`]. A window's output has the window's last instant as its time.
    pub fn repartition<K: AsRef<[u8]>>(
        self,
        name: impl Into<String>,
        key: impl Fn(&Event<U>) -> K + Send + Sync + 'static,
    ) -> Pipeline<Repartitioned<U>> {
        begin_step(self.finish(|options| new_sink(options, key, None)), name.into(), None)
    }
}

fn new_sink<T, K: AsRef<[u8]>>(
    options: &mut Options,
    key: impl Fn(&Event<T>) -> K + Send + Sync + 'static,
    unchanged: Option<ValueCodec<T>>,
) -> RepartitionSink<T> {
    // The plan puts the next step's stream in its place, and says what that step needs.
    options.outputs.streams.push(Arc::clone(&options.stream));
    (options.outputs.next_step, options.outputs.is_exactly_once) =
        (Some(NextStep::default()), true);
    let write_key =
        move |event: &Event<T>, out: &mut Vec<u8>| out.extend_from_slice(key(event).as_ref());
    RepartitionSink { write_key: Box::new(write_key), unchanged }
}

fn begin_step<T>(
    ended: Consumer,
    name: String,
    source_codec: Option<StreamCodec<T>>,
) -> Pipeline<Repartitioned<T>> {
    let Consumer { mut earlier, last } = ended;
    let options = last.options.for_next_step(name, std::any::type_name::<T>());
    earlier.push(last);
    Pipeline { earlier, options, stages: Repartitioned(source_codec) }
}
