//! How many of a partition's events are worked on at once.

/// How many of a partition's events are worked on at once, and in what order. The commit follows the
/// oldest unfinished event, and outputs are published in the order of the source, whichever it is.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// use anabranch::Concurrency;
///
/// let billing = orders.group("billing").concurrency(Concurrency::per_key(256));
/// billing.for_each(async |_| Ok(())).run_to_end().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Concurrency(Order);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Order {
    #[default]
    Partition,
    Key(usize),
    None(usize),
}

impl Concurrency {
    /// One event of each partition at a time, in order. This is the default, and the fastest for
    /// handlers that do not wait.
    pub fn per_partition() -> Self {
        Self(Order::Partition)
    }

    /// Up to `at_once` events of each partition, but of each key only one at a time, in order. Events
    /// with no key count as one key. An event that waits for a retry holds up its key, and takes
    /// none of these places.
    pub fn per_key(at_once: usize) -> Self {
        Self(Order::Key(at_once))
    }

    /// Up to `at_once` events of each partition, in any order, as from a work queue.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(orders: Stream<u64>, needs_order: bool) -> Result<()> {
    /// let at_once = if needs_order { Concurrency::per_partition() } else { Concurrency::unordered(64) };
    /// let mailing = orders.group("mail").concurrency(at_once);
    /// # Ok(())
    /// # }
    /// ```
    pub fn unordered(at_once: usize) -> Self {
        Self(Order::None(at_once))
    }

    pub(crate) fn at_once(self) -> Option<usize> {
        match self.0 {
            Order::Partition => None,
            Order::Key(at_once) | Order::None(at_once) => Some(at_once),
        }
    }

    pub(crate) fn keeps_key_order(self) -> bool {
        matches!(self.0, Order::Key(_))
    }
}
