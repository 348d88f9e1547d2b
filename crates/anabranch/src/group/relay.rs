//! A pipeline that ends in streams.

use anabranch_core::Result;

use super::consumer::Consumer;
use super::handle::Handle;

/// A [`Consumer`] whose sink is [`publish`](crate::Pipeline::publish) or
/// [`route`](crate::Pipeline::route).
///
/// An event is committed only after its outputs are stored. While a stream cannot take them, the
/// partition waits and keeps trying.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// let taxes = client.stream("taxes").json::<u64>().create().await?;
/// let relay = orders.group("taxing").map(|cents| *cents / 5).publish(&taxes);
/// relay.exactly_once().run_to_end().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "call run_until, run_to_end or spawn"]
pub struct Relay(pub(crate) Consumer);

impl Relay {
    /// Stores each output once, through any crash and hand-over.
    ///
    /// After a crash, events still run through the stages again, and the streams drop the outputs
    /// that they have. So **an event must give the same number of outputs, in the same order and to
    /// the same partitions, each time it runs**, also in the next release of your program. If it
    /// does not, outputs can be lost.
    /// [`Harness::check_replay`](crate::testing::Harness::check_replay) tests that.
    ///
    /// Retries and dead letters are safe with it. An event that has become a dead letter stays one on
    /// replay, and one whose outputs may be stored is retried or parked rather than set aside.
    ///
    /// The member refuses to start with [`expire_after`](crate::Pipeline::expire_after) or
    /// [`resume_from`](crate::Pipeline::resume_from), or with more than 128 source partitions and
    /// an output stream on RabbitMQ.
    pub fn exactly_once(mut self) -> Self {
        self.0.last.options.outputs.is_exactly_once = true;
        self
    }

    /// Outputs get no headers. By default they get their event's, so that trace context survives.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(orders: Stream<u64>, public: Stream<u64>) -> Result<()> {
    /// orders.group("export").publish(&public).without_headers().run_to_end().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn without_headers(mut self) -> Self {
        self.0.last.options.outputs.keeps_headers = false;
        self
    }

    /// As [`Pipeline::until_end`](crate::Pipeline::until_end).
    pub fn until_end(self) -> Self {
        Self(self.0.until_end())
    }

    /// See [`Consumer::close_at_end`].
    pub fn close_at_end(self) -> Self {
        Self(self.0.close_at_end())
    }

    /// The name of its group.
    pub fn group(&self) -> &str {
        self.0.group()
    }

    /// See [`Consumer::run_until`].
    ///
    /// # Errors
    ///
    /// As for [`Handle::wait`].
    pub async fn run_until(self, stop: impl Future) -> Result<()> {
        self.0.run_until(stop).await
    }

    /// See [`Consumer::run_to_end`].
    ///
    /// # Errors
    ///
    /// As for [`Handle::wait`].
    pub async fn run_to_end(self) -> Result<()> {
        self.0.run_to_end().await
    }

    /// See [`Consumer::spawn`].
    pub fn spawn(self) -> Handle {
        self.0.spawn()
    }
}

impl From<Relay> for Consumer {
    fn from(relay: Relay) -> Self {
        relay.0
    }
}
