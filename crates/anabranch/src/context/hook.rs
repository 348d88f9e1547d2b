//! Telling users' code that a partition comes or goes.

use std::sync::Arc;

use anabranch_core::{ErrorKind, Result};
use futures_util::future::BoxFuture;

use crate::Failure;
use crate::failure::guard_async;

/// A partition that a member gains or gives up.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// orders
///     .group("billing")
///     .on_gain(async |gain| Ok(println!("{} from offset {}", gain.partition(), gain.resume_at())))
///     .on_loss(async |loss| Ok(println!("{} is given up", loss.partition())))
///     .for_each(async |_| Ok(()))
///     .run_to_end()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    pub(crate) partition: u32,
    pub(crate) resume_at: u64,
    pub(crate) is_exclusive: bool,
}

impl Handover {
    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The offset from which the group goes on. All events below it are committed.
    pub fn resume_at(&self) -> u64 {
        self.resume_at
    }

    /// `false` if work on the partition may overlap with the next member's: because it was taken
    /// away, or because the drain time limit cut off a call, which may still be running.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(loss: Handover) -> Result<()> {
    /// if !loss.is_exclusive() {
    ///     eprintln!("partition {} may have two writers for a moment", loss.partition());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }
}

type Call<T> = dyn Fn(Handover) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync;

pub(crate) struct Hook<T> {
    name: &'static str,
    call: Arc<Call<T>>,
}

impl<T> Hook<T> {
    pub(crate) fn new<R>(
        name: &'static str,
        hook: impl Fn(Handover) -> R + Send + Sync + 'static,
    ) -> Self
    where
        R: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        Self { name, call: Arc::new(move |handover| Box::pin(hook(handover))) }
    }

    pub(crate) async fn call(self, handover: Handover) -> Result<T> {
        let called = guard_async(|| (self.call)(handover)).await;
        called.map_err(|failure| failure.into_error(ErrorKind::Handler, self.name, "the partition"))
    }
}

impl<T> Clone for Hook<T> {
    fn clone(&self) -> Self {
        Self { name: self.name, call: Arc::clone(&self.call) }
    }
}
