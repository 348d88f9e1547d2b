//! Learning how a send ended.

use std::sync::Arc;

use anabranch_core::Result;
use tokio::sync::SetOnce;

/// The outcome of one send, once there is one. Dropping it does not stop the send.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # let producer = orders.producer().await?;
/// match producer.send("ada", &1250).await?.confirmed().await {
///     Ok(()) => println!("stored"),
///     Err(error) if error.may_be_stored() => println!("unknown: {error}"),
///     Err(error) => println!("not stored: {error}"),
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Receipt(Arc<SetOnce<Result<()>>>);

impl Receipt {
    /// One is shared by all events of a batch.
    pub(super) fn pending() -> Self {
        Self(Arc::default())
    }

    pub(super) fn already_confirmed() -> Self {
        Self(Arc::new(SetOnce::new_with(Some(Ok(())))))
    }

    /// Only the first outcome counts.
    pub(super) fn settle(&self, outcome: Result<()>) {
        let _ = self.0.set(outcome);
    }

    /// Waits until the event is stored, for no longer than the delivery time limit.
    ///
    /// # Errors
    ///
    /// If it was not stored, or if that is unknown: see
    /// [`Error::may_be_stored`](crate::Error::may_be_stored).
    pub async fn confirmed(&self) -> Result<()> {
        self.0.wait().await.clone()
    }
}
