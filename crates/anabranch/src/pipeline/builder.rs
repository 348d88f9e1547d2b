//! The start of a pipeline.

use std::fmt;
use std::sync::Arc;

use super::source::{Decoding, Source};
use crate::Stream;
use crate::context::Options;
use crate::group::PlanStep;
use crate::operators::RefFilters;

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
/// runs again**. A [rejection](crate::Failure::reject), a panic and a body that does not decode are not.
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
    /// The steps before the last repartition.
    pub(crate) earlier: Vec<PlanStep>,
    pub(crate) options: Options,
    pub(crate) stages: S,
}

impl<T: Send + 'static> Stream<T> {
    /// Begins the pipeline of one member of the consumer group `name`.
    pub fn group(&self, name: impl Into<String>) -> Pipeline<Source<T>> {
        let options =
            Options::new(Arc::clone(&self.shared), name.into(), std::any::type_name::<T>());
        let stages = Source(Decoding { codec: self.codec.clone(), filters: RefFilters::default() });
        Pipeline { earlier: Vec::new(), options, stages }
    }
}

impl<S> fmt::Debug for Pipeline<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.options).finish()
    }
}
