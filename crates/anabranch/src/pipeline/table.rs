//! Pipelines that keep state only for others to read.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Pipeline;
use super::ordered::Ordered;
use super::stateful::Stateful;
use crate::{Consumer, Event, Stages};

/// Tables.
impl<S: Stages> Pipeline<S> {
    /// Keeps the last value of each key, for a [view](crate::Stream::view) to read. It takes space by
    /// keys, and not by events.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> anabranch::Result<()> {
    /// # let client = anabranch::Client::connect("memory:").await?;
    /// let prices = client.stream("prices").json::<u64>().create().await?;
    /// let producer = prices.producer().await?;
    /// producer.send("tea", &250).await?;
    /// producer.send("tea", &275).await?.confirmed().await?;
    /// prices.group("latest").table().run_to_end().await?;
    ///
    /// assert_eq!(prices.view::<u64>("latest").await?.get("tea")?, Some(275));
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// After a [repartition](Self::repartition), which value is last can differ from run to run, unless
    /// [`in_time_order`](Self::in_time_order) comes first.
    pub fn table(self) -> Consumer
    where
        S::Item: Serialize + DeserializeOwned,
    {
        self.table_of(|event| Some(event.into_inner()))
    }

    /// As [`table`](Self::table), with what `value` makes of each event. `None` removes the key.
    ///
    /// ```
    /// # use anabranch::*;
    /// // A body of `null` removes a price.
    /// fn latest(prices: Stream<Option<u64>>) -> Consumer {
    ///     prices.group("latest").table_of(Event::into_inner)
    /// }
    /// ```
    pub fn table_of<V: Serialize + DeserializeOwned + Send + 'static>(
        self,
        value: impl Fn(Event<S::Item>) -> Option<V> + Send + Sync + 'static,
    ) -> Consumer {
        self.stateful(replace_with(value)).discard_outputs()
    }
}

/// Tables.
impl<S: Stages<Item: Serialize + DeserializeOwned>> Ordered<S> {
    /// As [`Pipeline::table`]. Each key keeps its latest value in event time.
    pub fn table(self) -> Consumer {
        self.table_of(|event| Some(event.into_inner()))
    }

    /// As [`Pipeline::table_of`].
    pub fn table_of<V: Serialize + DeserializeOwned + Send + 'static>(
        self,
        value: impl Fn(Event<S::Item>) -> Option<V> + Send + Sync + 'static,
    ) -> Consumer {
        self.stateful(replace_with(value)).discard_outputs()
    }
}

impl<S: Stages, A: Send + 'static, U: Send + 'static> Stateful<S, A, U> {
    /// Ends a pipeline whose state is all that matters, since a [view](crate::Stream::view) reads it.
    ///
    /// ```
    /// # use anabranch::*;
    /// fn totals(orders: Stream<u64>) -> Consumer {
    ///     let totals = orders.group("totals").stateful(|total: &mut Option<u64>, cents| {
    ///         *total.get_or_insert(0) += *cents;
    ///         None::<()>
    ///     });
    ///     totals.discard_outputs()
    /// }
    /// ```
    pub fn discard_outputs(self) -> Consumer {
        self.flat_map(|_| None).for_each(async |_: Event<()>| Ok(()))
    }
}

fn replace_with<T, V>(
    value: impl Fn(Event<T>) -> Option<V> + Send + Sync + 'static,
) -> impl Fn(&mut Option<V>, Event<T>) -> Option<()> + Send + Sync + 'static {
    move |last, event| {
        *last = value(event);
        None
    }
}
