//! A finished pipeline, and the ways to run it.

use std::fmt;
use std::sync::Arc;

use anabranch_core::Result;

use super::handle::Handle;
use super::plan::{Plan, PlanStep};
use crate::output::StoreOutputs;

/// A whole pipeline that has not started. Running it makes it a *member* of its group.
///
/// Members share the group's partitions evenly, within a process and across processes. However it
/// stops, a member first finishes the events that it has started and commits them.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// use std::time::Duration;
///
/// let billing = || orders.group("billing").for_each(async |_| Ok(()));
/// billing().run_to_end().await?;
/// billing().run_until(tokio::time::sleep(Duration::from_secs(60))).await?;
/// billing().spawn().shutdown().await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "call run_until, run_to_end or spawn"]
pub struct Consumer {
    /// Those that end in a repartition.
    pub(crate) earlier: Vec<PlanStep>,
    pub(crate) last: PlanStep,
}

impl Consumer {
    pub(crate) fn into_plan(self) -> Plan {
        Plan::new(self.earlier, self.last)
    }

    /// As [`Pipeline::until_end`](crate::Pipeline::until_end).
    pub fn until_end(mut self) -> Self {
        self.last.options.stops.at_end = true;
        self
    }

    /// Once the run has reached the end of its input, closes the windows that are still open and
    /// releases the events that [`in_time_order`](crate::Pipeline::in_time_order) holds, step by step.
    /// That is how a backfill gets its last results.
    ///
    /// It moves no time, so timers for later times stay set. In a later run, an event for a window that
    /// was closed is late, and later windows work as ever. A stop or a failure closes nothing.
    ///
    /// The run needs an end, and all its members need this option.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// let hourly = orders.group("revenue").window(Window::tumbling(Duration::from_hours(1)));
    /// let totals = hourly.fold(0, |total, cents| *total += **cents);
    /// totals.for_each(async |hour| Ok(println!("{}", hour.value))).close_at_end().run_to_end().await
    /// # }
    /// ```
    pub fn close_at_end(mut self) -> Self {
        self.last.options.time.closes_at_end = true;
        self
    }

    /// The name of its group.
    pub fn group(&self) -> &str {
        &self.last.options.group
    }

    /// Runs until `stop` completes; see [`shutdown_signal`](crate::shutdown_signal).
    ///
    /// # Errors
    ///
    /// As for [`Handle::wait`].
    pub async fn run_until(self, stop: impl Future) -> Result<()> {
        let handle = self.spawn();
        tokio::select! {
            outcome = handle.wait() => outcome,
            _ = stop => handle.shutdown().await,
        }
    }

    /// Runs until the group, with all its members, has committed what the stream holds now.
    /// Windows that are still open then stay in the group's state, for the next run to close,
    /// unless there is [`close_at_end`](Self::close_at_end).
    ///
    /// # Errors
    ///
    /// As for [`Handle::wait`]. If one of this member's partitions is parked, its others are
    /// finished first. A partition that is parked on another member is waited for.
    pub async fn run_to_end(self) -> Result<()> {
        self.until_end().spawn().wait().await
    }

    /// Starts the member in the background.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn(self) -> Handle {
        Handle::spawn(self.into_plan(), Arc::new(StoreOutputs))
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.last.options).finish()
    }
}
