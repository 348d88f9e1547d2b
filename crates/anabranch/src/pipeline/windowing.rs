//! From a window to its fold.

use std::fmt;
use std::time::Duration;

use anabranch_core::Error;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Pipeline;
use super::stateful::{Stateful, TimeRules};
use crate::operators::{Merge, WindowFold};
use crate::state::Kind;
use crate::time::Shape;
use crate::{Event, Stages, Stream, Window, Windowed};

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
    pub(super) fn new(pipeline: Pipeline<S>, rules: TimeRules<S::Item>, window: Window) -> Self {
        Self {
            pipeline,
            rules: TimeRules { keep_for: Some(window.grace_millis()), ..rules },
            window,
        }
    }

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
    ///
    /// After a [repartition](Pipeline::repartition), it also waits until the earlier steps have nothing
    /// left to read and their clocks stand still. Those may have no timers or time order, and only
    /// windows that close when idle, after a shorter silence than this one.
    pub fn close_when_idle(mut self, silence: Duration) -> Self {
        self.rules.idle_after = Some(silence);
        self
    }

    /// Starts each window with a clone of `initial`, calls `add` for each of its events in the order
    /// of the partition, and puts it out when it closes. Windows close by end, and then by key.
    ///
    /// After a [repartition](Pipeline::repartition), that order depends on how fast each source partition
    /// ran. If it matters to `add`, put [`in_time_order`](Pipeline::in_time_order) before the window.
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
        let (shape, is_ordered) = (window.shape(), rules.order.is_some());
        let kind =
            if let Shape::Session { .. } = shape { Kind::Sessions } else { Kind::FixedWindows };
        let mut misuse = window.check(merge.is_some() || is_ordered).err();
        if kind == Kind::Sessions && pipeline.options.is_later_step() && !is_ordered {
            misuse = Some(Error::invalid(
                "sessions after a repartition would depend on which partition ran faster; put \
                 in_time_order before the window",
            ));
        }
        pipeline.options.misuse = pipeline.options.misuse.or(misuse);
        let fold = WindowFold { shape, calendar: window.calendar(), initial, add, merge };
        Stateful::new(pipeline, rules, (kind, Some(shape)), fold)
    }
}

impl<S: Stages> fmt::Debug for Windowing<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Windowing").field(&self.pipeline.options).field(&self.window).finish()
    }
}
