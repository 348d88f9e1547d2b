//! Changing what a stream keeps.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Age, ByteSize, NewLimits, Result};

use crate::stream::SharedStream;

/// New limits for a stream; see [`Stream::change_retention`](crate::Stream::change_retention). What
/// is not named stays as it is.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// orders.change_retention().max_age(Some("30d".parse()?)).max_bytes(None).apply().await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "call apply()"]
pub struct RetentionChange {
    stream: Arc<SharedStream>,
    limits: NewLimits,
}

impl RetentionChange {
    pub(super) fn new(stream: &Arc<SharedStream>) -> Self {
        Self { stream: Arc::clone(stream), limits: NewLimits::default() }
    }

    /// The size limit of each partition, or none.
    pub fn max_bytes(mut self, size: Option<ByteSize>) -> Self {
        self.limits.max_bytes = Some(size.map(ByteSize::bytes));
        self
    }

    /// The age limit of events, or none.
    pub fn max_age(mut self, age: Option<Age>) -> Self {
        self.limits.max_age = Some(age.map(Duration::from));
        self
    }

    /// The size of the segments that are still to be written. A new size limit otherwise lowers it
    /// to what a new stream would have.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// orders.change_retention().segment_bytes(1 << 20).apply().await?;
    /// assert_eq!(orders.describe().await?.segment_bytes(), Some(1 << 20));
    /// # Ok(())
    /// # }
    /// ```
    pub fn segment_bytes(mut self, size: impl Into<ByteSize>) -> Self {
        self.limits.segment_bytes = Some(size.into().bytes());
        self
    }

    /// Stores the limits. Producers, members and monitors follow them within a second, and remove
    /// nothing more by the old ones. If a limit is lower than it was, this applies the limits at
    /// once. Segments go whole, so a size limit below that of an existing segment takes even the
    /// newest events in it.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a setting out of range, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on RabbitMQ, where a policy does this.
    pub async fn apply(self) -> Result<()> {
        let changing = self.stream.backend.set_retention(self.limits);
        let name = self.stream.name();
        changing.await.map_err(|error| error.context(format_args!("cannot change stream {name:?}")))
    }
}

impl fmt::Debug for RetentionChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetentionChange").field("limits", &self.limits).finish_non_exhaustive()
    }
}
