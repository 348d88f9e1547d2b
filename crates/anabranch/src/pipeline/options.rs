//! A pipeline's options. They hold for all stages of their step, wherever they are given.

use std::time::{Duration, SystemTime};

use anabranch_core::{ByteSize, Error, Start};

use super::builder::Pipeline;
use crate::context::{Hook, Setting};
use crate::retry_later::{MOST_ROUNDS, RetrySchedule};
use crate::{Concurrency, Failure, Handover, Pattern, Retry, Stages};

const DEFAULT_DEAD_LETTERS_IN_A_ROW: u32 = 1000;

/// Which events are taken.
impl<S: Stages> Pipeline<S> {
    /// Where the group starts on a partition that has no commit; [`Start::First`] by default. A
    /// commit always wins.
    pub fn start(mut self, start: Start) -> Self {
        self.options.start = Some(start);
        self
    }

    /// Stops once the group has committed all that the stream holds when this member starts.
    pub fn until_end(mut self) -> Self {
        self.options.stops.at_end = true;
        self
    }

    /// Stops once the group has committed the events stored before `time`, and takes no later one.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// let audit = orders.group("audit").until(parse_time("2026-01-01T00:00:00Z")?).stop_if_overtaken();
    /// # Ok(())
    /// # }
    /// ```
    pub fn until(mut self, time: SystemTime) -> Self {
        self.options.stops.set_time(time);
        self
    }

    /// Stops once this member has taken so many events from the stream, and finished them.
    pub fn limit(mut self, events: u64) -> Self {
        self.options.limit = Some(events);
        self
    }

    /// Parks a partition with [`Overtaken`](crate::ErrorKind::Overtaken) when retention has removed
    /// events that the group had not finished. By default the member warns, counts them, and goes
    /// on with the oldest that is left.
    pub fn stop_if_overtaken(mut self) -> Self {
        self.options.stops.if_overtaken = true;
        self
    }

    /// Takes only the events that match `pattern`, and does not even decode the others. They count
    /// as filtered. If it is called again, an event has to match each pattern.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// let european = orders.group("alerts").matching(Pattern::topic("eu.#"));
    /// let recent = european.expire_after(Duration::from_mins(5));
    /// # Ok(())
    /// # }
    /// ```
    pub fn matching(mut self, pattern: Pattern) -> Self {
        self.options.patterns.push(pattern);
        self
    }

    /// Passes over events that were stored more than `age` ago, and counts them as expired. One that
    /// is being retried expires too.
    pub fn expire_after(mut self, age: Duration) -> Self {
        self.options.max_age = Some(age);
        self
    }

    /// Asks `hook` where to start whenever this member gains a partition. Its answer wins over the
    /// group's commit, so a handler can keep the offset in the transaction that writes its rows.
    /// Answer with one above the last offset that was handled.
    ///
    /// The hook is retried as an event is, and its last failure parks the partition. Commits go on,
    /// for the sake of lag.
    ///
    /// Store only an offset that no unfinished event lies before. A
    /// [redriven](crate::Event::is_redriven) event has its old offset, below the stored one.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn last_offset_in_database(_: u32) -> std::io::Result<Option<u64>> { Ok(None) }
    /// # fn example(orders: Stream<u64>) -> Pipeline<Source<u64>> {
    /// orders.group("ledger").resume_from(async |gain| {
    ///     let last = last_offset_in_database(gain.partition()).await?;
    ///     Ok(last.map_or(Start::First, |last| Start::Offset(last + 1)))
    /// })
    /// # }
    /// ```
    pub fn resume_from<F, R>(mut self, hook: F) -> Self
    where
        F: Fn(Handover) -> R + Send + Sync + 'static,
        R: Future<Output = Result<Start, Failure>> + Send + 'static,
    {
        self.options.resume_from = Some(Hook::new("resume_from", hook));
        self
    }
}

/// How fast they are worked on.
impl<S: Stages> Pipeline<S> {
    /// How many events of each partition are worked on at once; one by default.
    pub fn concurrency(mut self, concurrency: Concurrency) -> Self {
        self.options.concurrency = concurrency;
        self
    }

    /// Starts at most `attempts` in each `period`, evenly spaced, over all this member's partitions.
    /// Retries count too.
    pub fn rate_limit(mut self, attempts: u32, period: Duration) -> Self {
        self.options.attempt_interval = period.checked_div(attempts);
        if attempts == 0 {
            self.options.misuse = Some(Error::invalid("rate_limit needs attempts above 0"));
        }
        self
    }

    /// How long a source partition with nothing to read may hold time back; 5 s by default.
    ///
    /// After that long with no event, its clock follows those of the other partitions, but only as far
    /// as their events that were stored this long ago. So make it longer than the time by which one
    /// partition's producers may lag behind another's. It applies to pipelines with a
    /// [`repartition`](Self::repartition), [`in_time_order`](Self::in_time_order) or
    /// [`process`](Self::process).
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # fn example(orders: Stream<u64>) -> Pipeline<Source<u64>> {
    /// // Some tills upload their orders only once a minute.
    /// orders.group("revenue").idle_after(Duration::from_mins(2))
    /// # }
    /// ```
    pub fn idle_after(mut self, silence: Duration) -> Self {
        self.options.time.idle_after = Setting::Given(silence);
        self
    }

    /// How much each partition may hold in events that are fetched and not finished; 8 MiB by
    /// default. That is how far other keys get ahead of one that is blocked. As much again may be
    /// encoded outputs that are not yet stored.
    ///
    /// What a value owns on the heap is not measured. With concurrency, lower this if stages make
    /// values much larger than their events.
    pub fn buffer_bytes(mut self, size: impl Into<ByteSize>) -> Self {
        self.options.buffer_bytes =
            Setting::Given(usize::try_from(size.into().bytes()).unwrap_or(usize::MAX));
        self
    }
}

/// What a failure leads to.
impl<S: Stages> Pipeline<S> {
    /// When and how often a failed event is tried again. **A retry decodes the event again and runs
    /// every stage again**, also those that had succeeded.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.options.retry = Setting::Given(retry);
        self
    }

    /// Stores a failed event and goes on, and gives it back to this group after the first delay. If it
    /// fails again it waits for the next delay, and after the last it becomes a
    /// [dead letter](Self::dead_letters). A rejection becomes one at once.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn notify(_: Event<u64>) -> Result<(), Failure> { Ok(()) }
    /// # fn example(orders: Stream<u64>) -> Consumer {
    /// let delays = [1, 10, 60].map(Duration::from_mins);
    /// orders.group("webhooks").retry_later(delays).for_each(notify)
    /// # }
    /// ```
    ///
    /// **Such an event leaves its key's order**, since later events go on meanwhile. It takes no memory
    /// while it waits, outlasts crashes and hand-overs, and holds up no commit and no stop. Outputs stay
    /// [exactly-once](crate::Relay::exactly_once). A run with an end takes the events that are due at its
    /// start, and leaves the others for the next.
    ///
    /// Each round makes one attempt, or as many as a [`retry`](Self::retry) that you give. There can be
    /// 16 delays, of up to 14 days each. A step with state cannot have them; put a
    /// [`repartition`](Self::repartition) before the state. Event time goes on while an event waits, so a
    /// window or a join after that may find it late.
    pub fn retry_later(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        // One too many is enough to refuse, and the iterator may be endless.
        let delays = delays.into_iter().take(usize::from(MOST_ROUNDS) + 1).collect();
        self.options.retry_later = RetrySchedule { delays, is_inherited: false };
        self.options.dead_letters.get_or_insert(DEFAULT_DEAD_LETTERS_IN_A_ROW);
        self
    }

    /// Fails an attempt when the call of an async stage or handler takes longer than `limit`. The
    /// call's future is dropped. There is no limit by default.
    pub fn attempt_time_limit(mut self, limit: Duration) -> Self {
        self.options.time_limit = Some(limit);
        self
    }

    /// Sets an event aside when it gets no other attempt, and goes on. Dead letters are kept until
    /// they are [redriven](crate::Stream::redrive). A partition warns of up to one a second.
    ///
    /// After 1,000 of them with no success in between, the next parks its partition instead.
    pub fn dead_letters(self) -> Self {
        self.dead_letters_in_a_row(DEFAULT_DEAD_LETTERS_IN_A_ROW)
    }

    /// As [`dead_letters`](Self::dead_letters), with another number than 1,000.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// let wary = orders.group("billing").dead_letters_in_a_row(20).stuck_after(Duration::from_secs(10));
    /// # Ok(())
    /// # }
    /// ```
    pub fn dead_letters_in_a_row(mut self, most: u32) -> Self {
        self.options.dead_letters = Some(most);
        self
    }

    /// [`Handle::health`](crate::Handle::health) calls a partition stuck once its oldest unfinished
    /// event has stayed the same for this long; 30 s by default.
    pub fn stuck_after(mut self, time: Duration) -> Self {
        self.options.stuck_after = Setting::Given(time);
        self
    }
}

/// Commits and hand-overs.
impl<S: Stages> Pipeline<S> {
    /// How often finished events are committed; every second by default. A crash repeats up to this
    /// much work. Every stop and hand-over commits too.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.options.commit_interval = Setting::Given(interval);
        self
    }

    /// How long a stop or a hand-over may take; 20 s by default. The last quarter, or 2 s if that
    /// is less, is kept for the commit. Work that is still running by then is dropped uncommitted.
    ///
    /// On RabbitMQ keep it under 50 s, after which a hand-over ends with no last commit.
    ///
    /// ```
    /// # use anabranch::*;
    /// # use std::time::Duration;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// let billing = orders
    ///     .group("billing")
    ///     .commit_interval(Duration::from_millis(200))
    ///     .drain_time_limit(Duration::from_secs(45));
    /// # Ok(())
    /// # }
    /// ```
    pub fn drain_time_limit(mut self, limit: Duration) -> Self {
        self.options.drain_time_limit = Setting::Given(limit);
        self
    }

    /// Calls `hook` when this member has gained a partition, before its first event. It is
    /// retried as an event is, and its last failure parks the partition.
    pub fn on_gain<F, R>(mut self, hook: F) -> Self
    where
        F: Fn(Handover) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.options.on_gain = Some(Hook::new("on_gain", hook));
        self
    }

    /// Calls `hook` when this member gives a partition up: after the last commit and before any
    /// other member can start, within the drain time limit. A failure is logged.
    pub fn on_loss<F, R>(mut self, hook: F) -> Self
    where
        F: Fn(Handover) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.options.on_loss = Some(Hook::new("on_loss", hook));
        self
    }
}
