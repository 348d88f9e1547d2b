//! A second input, and the methods that join or merge it with a pipeline.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Error;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Pipeline;
use super::key::Key;
use super::source::Source;
use super::stateful::{Stateful, TimeRules};
use super::step_end::{EndedStep, JoinInput};
use super::timed::Timed;
use crate::context::{Options, Setting};
use crate::group::PlanStep;
use crate::operators::{AsOfJoin, KeepingJoin, Pair};
use crate::runtime::ValueCodec;
use crate::state::{HeldCodec, Kind, Unmatched};
use crate::stream::Role;
use crate::time::{EventTime, millis};
use crate::{
    Consumer, Event, Interval, JoinState, Joined, Repartitioned, Side, Sides, Stages, Stream,
};

type Keeping<L, R, U> = Stateful<Sides<L, R>, JoinState<L, R>, U>;

impl<T: Send + 'static> Stream<T> {
    /// Begins the right side of a [join](Pipeline::join_as_of) or a [merge](Pipeline::merge). It can
    /// have stages, event time, state and steps of its own, and runs in the other side's members.
    ///
    /// It takes its start, retries, dead letters, buffers, commits and time limits from the other side,
    /// unless it is given its own. The longer [`idle_after`](Pipeline::idle_after) holds for both. Both
    /// streams must be opened with one client.
    pub fn input(&self) -> Pipeline<Source<T>> {
        let mut input = self.group("");
        input.options.links.role = Some(Role::Input(self.name().into()));
        input
    }
}

/// The same methods follow stages, `event_time` and state.
macro_rules! joins {
    ($left:ty) => {
        /// Pairs each value with its key's latest value of `right` at or before its time. One that has none is
        /// left out. The result has the left event's time and headers.
        ///
        /// ```
        /// # use anabranch::*;
        /// # use std::time::SystemTime;
        /// # #[derive(serde::Serialize, serde::Deserialize)]
        /// # struct Order { placed_at: SystemTime, currency: String, amount: f64 }
        /// # #[derive(Clone, serde::Serialize, serde::Deserialize)]
        /// # struct Rate { set_at: SystemTime, currency: String, in_euros: f64 }
        /// # fn example(orders: Stream<Order>, rates: Stream<Rate>, euros: Stream<f64>) -> Relay {
        /// orders
        ///     .group("convert")
        ///     .event_time(|order| order.placed_at)
        ///     .join_as_of(
        ///         "with-rate",
        ///         rates.input().event_time(|rate| rate.set_at),
        ///         |order| order.currency.clone(),
        ///         |rate| rate.currency.clone(),
        ///     )
        ///     .map(|pair| pair.left.amount * pair.right.in_euros)
        ///     .publish(&euros)
        ///     .exactly_once()
        /// # }
        /// ```
        ///
        /// Every join moves both sides to the step `name` as a [repartition](Pipeline::repartition) does, so
        /// they need not agree in key or partitions. It takes their events [in time
        /// order](Pipeline::in_time_order), and so gives the same results however fast each side ran. An
        /// event that is behind its own source partition by more than the [`grace`](Stateful::grace) is late.
        pub fn join_as_of<I: JoinInput<Item: Clone>, K: Key, J: Key>(
            self,
            name: impl Into<String>,
            right: I,
            left_key: impl Fn(&Event<$left>) -> K + Send + Sync + 'static,
            right_key: impl Fn(&Event<I::Item>) -> J + Send + Sync + 'static,
        ) -> Stateful<Sides<$left, I::Item>, I::Item, Joined<$left, I::Item>> {
            as_of(begin_join(&name.into(), (self, left_key), (right, right_key)), inner)
        }

        /// As [`join_as_of`](Self::join_as_of), and a value that has no right one is put out with `None`.
        ///
        /// ```
        /// # use anabranch::*;
        /// # use std::time::Duration;
        /// # fn example(orders: Stream<String>, addresses: Stream<String>, labels: Stream<String>) -> Relay {
        /// let customer = |event: &Event<String>| event.key().map(Vec::from);
        /// orders
        ///     .group("ship")
        ///     .left_join_as_of("with-address", addresses.input(), customer, customer)
        ///     .map(|pair| format!("{} to {}", pair.left, pair.right.as_deref().unwrap_or("the shop")))
        ///     .publish(&labels)
        /// # }
        /// ```
        pub fn left_join_as_of<I: JoinInput<Item: Clone>, K: Key, J: Key>(
            self,
            name: impl Into<String>,
            right: I,
            left_key: impl Fn(&Event<$left>) -> K + Send + Sync + 'static,
            right_key: impl Fn(&Event<I::Item>) -> J + Send + Sync + 'static,
        ) -> Stateful<Sides<$left, I::Item>, I::Item, Joined<$left, Option<I::Item>>> {
            as_of(begin_join(&name.into(), (self, left_key), (right, right_key)), left_outer)
        }

        /// Pairs each value with every value of `right` that has its key and lies in `interval` around its
        /// time. The result has the left event's time, and the headers of the later event. The rest is as for
        /// [`join_as_of`](Self::join_as_of), which is also the one to use if you want only the latest match.
        ///
        /// ```
        /// # use anabranch::*;
        /// # use std::time::Duration;
        /// # fn example(alarms: Stream<String>, deploys: Stream<String>, suspects: Stream<String>) -> Relay {
        /// let (service, half_hour) = (|event: &Event<String>| event.key().map(Vec::from), Duration::from_mins(30));
        /// alarms
        ///     .group("suspects")
        ///     .join_within("with-deploys", deploys.input(), service, service, Interval::before(half_hour))
        ///     .map(|pair| format!("{} came shortly before {}", pair.right, pair.left))
        ///     .publish(&suspects)
        /// # }
        /// ```
        pub fn join_within<I: JoinInput<Item: Clone>, K: Key, J: Key>(
            self,
            name: impl Into<String>,
            right: I,
            left_key: impl Fn(&Event<$left>) -> K + Send + Sync + 'static,
            right_key: impl Fn(&Event<I::Item>) -> J + Send + Sync + 'static,
            interval: Interval,
        ) -> Keeping<$left, I::Item, Joined<$left, I::Item>>
        where
            $left: Clone,
        {
            keeping(
                begin_join(&name.into(), (self, left_key), (right, right_key)),
                Some((interval, Unmatched::Neither)),
                inner,
            )
        }

        /// As [`join_within`](Self::join_within). A left value that has met none is put out once, with no
        /// headers, when the watermark has passed its interval or at [`close_at_end`](crate::Consumer::close_at_end).
        ///
        /// ```
        /// # use anabranch::*;
        /// # use std::time::Duration;
        /// # fn example(orders: Stream<String>, payments: Stream<String>, unpaid: Stream<String>) -> Relay {
        /// let id = |order: &Event<String>| order.to_string();
        /// let next_hour = Interval::between_after(Duration::ZERO, Duration::from_hours(1));
        /// orders
        ///     .group("reminders")
        ///     .left_join_within("with-payment", payments.input(), id, id, next_hour)
        ///     .filter(|pair| pair.right.is_none())
        ///     .map(|pair| pair.left.clone())
        ///     .publish(&unpaid)
        /// # }
        /// ```
        pub fn left_join_within<I: JoinInput<Item: Clone>, K: Key, J: Key>(
            self,
            name: impl Into<String>,
            right: I,
            left_key: impl Fn(&Event<$left>) -> K + Send + Sync + 'static,
            right_key: impl Fn(&Event<I::Item>) -> J + Send + Sync + 'static,
            interval: Interval,
        ) -> Keeping<$left, I::Item, Joined<$left, Option<I::Item>>>
        where
            $left: Clone,
        {
            keeping(
                begin_join(&name.into(), (self, left_key), (right, right_key)),
                Some((interval, Unmatched::Left)),
                left_outer,
            )
        }

        /// As [`left_join_within`](Self::left_join_within). A right value that has met none is put out too,
        /// with its own time.
        ///
        /// ```
        /// # use anabranch::*;
        /// # use std::time::Duration;
        /// # fn example(ours: Stream<String>, the_banks: Stream<String>, unmatched: Stream<String>) -> Relay {
        /// let (id, day) = (|transfer: &Event<String>| transfer.to_string(), Duration::from_hours(24));
        /// ours.group("reconcile")
        ///     .outer_join_within("by-id", the_banks.input(), id, id, Interval::before(day).after(day))
        ///     .flat_map(|pair| pair.left.clone().xor(pair.right.clone()))
        ///     .publish(&unmatched)
        /// # }
        /// ```
        pub fn outer_join_within<I: JoinInput<Item: Clone>, K: Key, J: Key>(
            self,
            name: impl Into<String>,
            right: I,
            left_key: impl Fn(&Event<$left>) -> K + Send + Sync + 'static,
            right_key: impl Fn(&Event<I::Item>) -> J + Send + Sync + 'static,
            interval: Interval,
        ) -> Keeping<$left, I::Item, Joined<Option<$left>, Option<I::Item>>>
        where
            $left: Clone,
        {
            keeping(
                begin_join(&name.into(), (self, left_key), (right, right_key)),
                Some((interval, Unmatched::Both)),
                outer,
            )
        }

        /// Pairs each value with every value of `right` that has its key, whatever their times. The result
        /// has the time and the headers of the later event. All values stay in the state, unless there is
        /// [`expire_state_after`](Stateful::expire_state_after). The rest is as for
        /// [`join_as_of`](Self::join_as_of).
        ///
        /// ```
        /// # use anabranch::*;
        /// # use std::time::Duration;
        /// # fn example(offers: Stream<String>, requests: Stream<String>, matches: Stream<String>) -> Relay {
        /// let item = |event: &Event<String>| event.key().map(Vec::from);
        /// offers
        ///     .group("market")
        ///     .join("by-item", requests.input(), item, item)
        ///     .expire_state_after(Duration::from_hours(24))
        ///     .map(|pair| format!("{} for {}", pair.left, pair.right))
        ///     .publish(&matches)
        /// # }
        /// ```
        pub fn join<I: JoinInput<Item: Clone>, K: Key, J: Key>(
            self,
            name: impl Into<String>,
            right: I,
            left_key: impl Fn(&Event<$left>) -> K + Send + Sync + 'static,
            right_key: impl Fn(&Event<I::Item>) -> J + Send + Sync + 'static,
        ) -> Keeping<$left, I::Item, Joined<$left, I::Item>>
        where
            $left: Clone,
        {
            keeping(begin_join(&name.into(), (self, left_key), (right, right_key)), None, inner)
        }

        /// Brings the values of both sides together under `key`, in the step `name`. It is a
        /// [repartition](Pipeline::repartition) with two inputs: windows after it wait for the slowest
        /// partition of either.
        ///
        /// ```
        /// # use anabranch::*;
        /// # fn example(web: Stream<String>, shop: Stream<String>, sold: Stream<String>) -> Relay {
        /// web.group("sales").merge("by-product", shop.input(), |product| product.to_string()).publish(&sold)
        /// # }
        /// ```
        pub fn merge<K: Key>(
            self,
            name: impl Into<String>,
            right: impl JoinInput<Item = $left>,
            key: impl Fn(&Event<$left>) -> K + Send + Sync + 'static,
        ) -> Pipeline<Repartitioned<$left>> {
            let key = Arc::new(key);
            let shared = || {
                let key = Arc::clone(&key);
                move |event: &Event<$left>| key(event)
            };
            let Pipeline { earlier, options, stages: Sides(codec, right) } =
                begin_join(&name.into(), (self, shared()), (right, shared()));
            let stages = Repartitioned { codec, right_codec: Some(ValueCodec(right)) };
            Pipeline { earlier, options, stages }
        }
    };
}

/// Joins.
impl<S: Stages<Item: Serialize + DeserializeOwned>> Pipeline<S> {
    joins!(S::Item);
}

/// Joins.
impl<S: Stages<Item: Serialize + DeserializeOwned>> Timed<S> {
    joins!(S::Item);
}

/// Joins.
impl<S: Stages, A: Send + 'static, U: Serialize + DeserializeOwned + Send + 'static>
    Stateful<S, A, U>
{
    joins!(U);
}

/// How a join deals with events that are out of order.
impl<L, R, A, U> Stateful<Sides<L, R>, A, U>
where
    L: Serialize + DeserializeOwned + Send + 'static,
    R: Serialize + DeserializeOwned + Send + 'static,
{
    /// Lets an event be so far behind the latest one of its own source partition; none by default.
    /// Every result waits that much longer. It cannot change without a reset.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::{Duration, SystemTime};
    /// # type Tick = (SystemTime, String);
    /// # fn example(trades: Stream<Tick>, quotes: Stream<Tick>, late: Stream<Side<Tick, Tick>>) {
    /// let (time, symbol) = (|tick: &Event<Tick>| tick.0, |tick: &Event<Tick>| tick.1.clone());
    /// let priced = trades
    ///     .group("priced")
    ///     .event_time(time)
    ///     .join_as_of("by-symbol", quotes.input().event_time(time), symbol, symbol)
    ///     .grace(Duration::from_secs(10))
    ///     .late_to(&late);
    /// # }
    /// ```
    pub fn grace(mut self, grace: Duration) -> Self {
        self.values.schema.order_grace = Some(millis(grace));
        self
    }

    /// As [`Windowing::late_to`](crate::Windowing::late_to), for the late events of both sides. See
    /// [`grace`](Self::grace) for an example.
    pub fn late_to(mut self, stream: &Stream<Side<L, R>>) -> Self {
        self.rules.late_stream = Some(stream.clone());
        self
    }
}

fn inner<L, R>(left: Option<L>, right: Option<R>) -> Option<Joined<L, R>> {
    Some(Joined { left: left?, right: right? })
}

fn left_outer<L, R>(left: Option<L>, right: Option<R>) -> Option<Joined<L, Option<R>>> {
    Some(Joined { left: left?, right })
}

fn outer<L, R>(left: Option<L>, right: Option<R>) -> Option<Joined<Option<L>, Option<R>>> {
    Some(Joined { left, right })
}

fn as_of<L, R, U: 'static>(
    step: Pipeline<Sides<L, R>>,
    pair: Pair<L, R, U>,
) -> Stateful<Sides<L, R>, R, U>
where
    L: Serialize + DeserializeOwned + Send + 'static,
    R: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    Stateful::new(step, in_time_order(), (Kind::JoinAsOf, None), AsOfJoin(pair))
}

fn keeping<L, R, U: 'static>(
    mut step: Pipeline<Sides<L, R>>,
    within: Option<(Interval, Unmatched)>,
    pair: Pair<L, R, U>,
) -> Keeping<L, R, U>
where
    L: Clone + Serialize + DeserializeOwned + Send + 'static,
    R: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    let interval = within.map(|(interval, _)| interval);
    step.options.misuse =
        step.options.misuse.or(interval.and_then(|interval| interval.check().err()));
    let kind =
        within.map_or(Kind::JoinAll, |(interval, unmatched)| Kind::JoinWithin(interval, unmatched));
    Stateful::new(step, in_time_order(), (kind, None), KeepingJoin { interval, pair })
}

fn in_time_order<T: Serialize + DeserializeOwned>() -> TimeRules<T> {
    TimeRules { order: Some((0, HeldCodec::new())), ..TimeRules::new(EventTime::new(None)) }
}

/// Ends both sides, and begins the step that they feed.
fn begin_join<L: JoinInput, R: JoinInput, K: Key, J: Key>(
    name: &str,
    (left, left_key): (L, impl Fn(&Event<L::Item>) -> K + Send + Sync + 'static),
    (right, right_key): (R, impl Fn(&Event<R::Item>) -> J + Send + Sync + 'static),
) -> Pipeline<Sides<L::Item, R::Item>> {
    let EndedStep { steps: left, codec: left_codec } =
        left.end_step(Box::new(move |event, key| left_key(event).write_to(key)));
    let EndedStep { steps: right, codec: right_codec } =
        right.end_step(Box::new(move |event, key| right_key(event).write_to(key)));
    let (earlier, options) =
        join_steps(name, left, right, std::any::type_name::<Side<L::Item, R::Item>>());
    Pipeline { earlier, options, stages: Sides(left_codec, right_codec) }
}

/// The steps of both sides, and the options of the step `name` after them.
fn join_steps(
    name: &str,
    left: Consumer,
    right: Consumer,
    event_type: &'static str,
) -> (Vec<PlanStep>, Options) {
    let (ours, theirs) = (&left.last.options, &right.last.options);
    let mut options = ours.for_next_step(name.into(), Role::Join, event_type);
    options.time.max_ahead = ours.time.max_ahead.max(theirs.time.max_ahead);
    if let Setting::Given(idle_after) = theirs.time.idle_after {
        options.time.idle_after = Setting::Given(idle_after.max(ours.time.idle_after.get()));
    }
    if ours.time.is_given != theirs.time.is_given {
        options.misuse = Some(Error::invalid(
            "only one side has event_time, so the other's times would be those at which its events were \
             stored; if that is meant, give it event_time(|event| event.timestamp())",
        ));
    } else if theirs.has_end_or_limit() {
        options.misuse =
            Some(Error::invalid("an end or a limit is given to the pipeline, not to its input"));
    }
    let (start, stops) = (theirs.start, theirs.stops);
    let mut right_steps = right.earlier;
    right_steps.push(right.last);
    right_steps.iter_mut().for_each(|step| step.options.inherit_from(ours));
    let input = &mut right_steps[0].options;
    (input.step, input.start, input.stops) = (Some(format!("{name}.right")), start, stops);
    (left.earlier.into_iter().chain([left.last]).chain(right_steps).collect(), options)
}
