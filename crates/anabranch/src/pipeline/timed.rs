//! From a pipeline to its stateful stage.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Pipeline;
use super::stateful::{Stateful, TimeRules};
use crate::operators::{Merge, PerKey, WindowFold};
use crate::time::{EventTime, millis};
use crate::{Event, Stages, Stream, Window, Windowed};

/// State and windows. A pipeline has one such stage at most, and its options come before that.
///
/// The stage gets a partition's events one at a time and in order, whatever the concurrency. It
/// rejects those that have no key.
impl<S: Stages> Pipeline<S> {
    /// Calls `handler` with each event and the state of its key, which it may change or take away. It
    /// returns any number of outputs.
    ///
    /// ```
    /// # fn example(readings: anabranch::Stream<f64>, records: anabranch::Stream<f64>) -> anabranch::Relay {
    /// readings
    ///     .group("records")
    ///     .stateful(|highest: &mut Option<f64>, reading| {
    ///         let is_record = highest.is_none_or(|highest| *reading > highest);
    ///         is_record.then(|| *highest.insert(*reading))
    ///     })
    ///     .publish(&records)
    ///     .exactly_once()
    /// # }
    /// ```
    ///
    /// The handler runs on tokio's workers and must not block. If it panics, the partition goes back
    /// to its last checkpoint as after a crash, and that event then counts as rejected.
    pub fn stateful<A, I, F>(self, handler: F) -> Stateful<S, A, I::Item>
    where
        A: Serialize + DeserializeOwned + Send + 'static,
        F: Fn(&mut Option<A>, Event<S::Item>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item: Send + 'static>,
    {
        Timed { pipeline: self, event_time: EventTime::new(None) }.stateful(handler)
    }

    /// Groups each key's events into windows, by the time at which they were stored.
    ///
    /// A partition's *event time* is the latest time of its events so far. A window closes when that
    /// reaches its end and its grace, and an event is *late* if all its windows have closed.
    pub fn window(self, window: Window) -> Windowing<S> {
        Timed { pipeline: self, event_time: EventTime::new(None) }.window(window)
    }

    /// Takes each event's time from its value, for the window or the stateful stage that follows.
    /// A [redriven](crate::Stream::redrive) event keeps its time, so it will mostly be late.
    ///
    /// ```
    /// # use std::time::{Duration, SystemTime};
    /// # use anabranch::{Relay, Stream, Window, Windowed};
    /// # struct Order { placed_at: SystemTime, cents: u64 }
    /// # fn example(orders: Stream<Order>, totals: Stream<Windowed<u64>>) -> Relay {
    /// orders
    ///     .group("revenue")
    ///     .event_time(|order| order.placed_at)
    ///     .window(Window::tumbling(Duration::from_secs(60)).grace(Duration::from_secs(10)))
    ///     .fold(0, |total, order| *total += order.cents)
    ///     .publish(&totals)
    ///     .exactly_once()
    /// # }
    /// ```
    pub fn event_time(
        self,
        time: impl Fn(&Event<S::Item>) -> SystemTime + Send + Sync + 'static,
    ) -> Timed<S> {
        Timed { pipeline: self, event_time: EventTime::new(Some(Box::new(time))) }
    }
}

/// A pipeline that knows its events' times; see [`Pipeline::event_time`].
///
/// ```
/// # use anabranch::*;
/// # use std::time::{Duration, SystemTime};
/// # fn example(visits: Stream<SystemTime>, counts: Stream<Windowed<u32>>) -> Relay {
/// visits
///     .group("sessions")
///     .event_time(|visited_at| **visited_at)
///     .max_ahead(Duration::from_secs(30))
///     .window(Window::session(Duration::from_mins(30)))
///     .fold(0, |count, _| *count += 1)
///     .publish(&counts)
/// # }
/// ```
#[must_use = "call window or stateful"]
pub struct Timed<S: Stages> {
    pipeline: Pipeline<S>,
    event_time: EventTime<S::Item>,
}

impl<S: Stages> Timed<S> {
    /// Rejects an event whose time is more than `limit` after it was stored; 5 minutes by default.
    /// Otherwise one wrong clock would close every window, and make all that follows late.
    pub fn max_ahead(mut self, limit: Duration) -> Self {
        self.event_time.max_ahead = millis(limit);
        self
    }

    /// As [`Pipeline::stateful`]. The times count for
    /// [`expire_state_after`](Stateful::expire_state_after).
    pub fn stateful<A, I, F>(self, handler: F) -> Stateful<S, A, I::Item>
    where
        A: Serialize + DeserializeOwned + Send + 'static,
        F: Fn(&mut Option<A>, Event<S::Item>) -> I + Send + Sync + 'static,
        I: IntoIterator<Item: Send + 'static>,
    {
        let rules = TimeRules::new(self.event_time, None);
        Stateful::new(self.pipeline, rules, None, PerKey(handler))
    }

    /// As [`Pipeline::window`], by these times.
    pub fn window(self, window: Window) -> Windowing<S> {
        let rules = TimeRules::new(self.event_time, Some(window.grace_millis()));
        Windowing { pipeline: self.pipeline, rules, window }
    }
}

/// A pipeline whose events are in windows; see [`Pipeline::window`].
///
/// ```
/// # use anabranch::*;
/// # use std::time::Duration;
/// # fn example(orders: Stream<u64>, late: Stream<u64>, totals: Stream<Windowed<u64>>) -> Relay {
/// orders
///     .group("revenue")
///     .window(Window::tumbling(Duration::from_mins(1)))
///     .close_when_idle(Duration::from_secs(5))
///     .late_to(&late)
///     .fold(0, |total, cents| *total += **cents)
///     .publish(&totals)
/// # }
/// ```
#[must_use = "call fold"]
pub struct Windowing<S: Stages> {
    pipeline: Pipeline<S>,
    rules: TimeRules<S::Item>,
    window: Window,
}

impl<S: Stages> Windowing<S> {
    /// Sends late events to `stream`, with their keys and headers, and exactly once if the outputs
    /// are. They are counted either way, and without this a warning tells of them.
    pub fn late_to(mut self, stream: &Stream<S::Item>) -> Self {
        self.rules.late_stream = Some(stream.clone());
        self
    }

    /// Lets a partition's event time run on with the clock, once it has nothing left to read and no
    /// event has got here for `silence`. Otherwise windows stay open until the next event.
    ///
    /// Each window is still put out [exactly once](crate::Relay::exactly_once), and each event is
    /// still either folded or late. But which of the two now depends on when it arrives, so reading
    /// the stream again can give other results.
    pub fn close_when_idle(mut self, silence: Duration) -> Self {
        self.rules.idle_after = Some(silence);
        self
    }

    /// Starts each window with a clone of `initial`, calls `add` for each of its events in the order
    /// of the partition, and puts it out when it closes. Windows close by end, and then by key.
    ///
    /// A panic in `add` is dealt with as in [`Pipeline::stateful`].
    pub fn fold<A, F>(self, initial: A, add: F) -> Stateful<S, A, Windowed<A>>
    where
        A: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
        F: Fn(&mut A, &Event<S::Item>) + Send + Sync + 'static,
    {
        self.finish(initial, add, None)
    }

    /// As [`fold`](Self::fold), for sessions with a grace period. When an event fills the gap between
    /// two sessions, `merge` gets the earlier and the later, and then `add` gets the event.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn example(clicks: Stream<()>) -> Result<()> {
    /// let visits = Window::session(Duration::from_mins(30)).grace(Duration::from_mins(1));
    /// let counted = clicks.group("visits").window(visits).fold_with_merge(
    ///     0,
    ///     |count, _| *count += 1,
    ///     |earlier, later| *earlier += later,
    /// );
    /// # Ok(())
    /// # }
    /// ```
    pub fn fold_with_merge<A, F, M>(
        self,
        initial: A,
        add: F,
        merge: M,
    ) -> Stateful<S, A, Windowed<A>>
    where
        A: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
        F: Fn(&mut A, &Event<S::Item>) + Send + Sync + 'static,
        M: Fn(&mut A, A) + Send + Sync + 'static,
    {
        self.finish(initial, add, Some(Box::new(merge)))
    }

    fn finish<A, F>(
        self,
        initial: A,
        add: F,
        merge: Option<Merge<A>>,
    ) -> Stateful<S, A, Windowed<A>>
    where
        A: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
        F: Fn(&mut A, &Event<S::Item>) + Send + Sync + 'static,
    {
        let Self { mut pipeline, rules, window } = self;
        let misuse = window.check(merge.is_some()).err();
        pipeline.options.misuse = pipeline.options.misuse.or(misuse);
        let shape = window.shape();
        Stateful::new(pipeline, rules, Some(shape), WindowFold { shape, initial, add, merge })
    }
}

impl<S: Stages> fmt::Debug for Timed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timed").field(&self.pipeline.options).finish()
    }
}

impl<S: Stages> fmt::Debug for Windowing<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Windowing").field(&self.pipeline.options).field(&self.window).finish()
    }
}
