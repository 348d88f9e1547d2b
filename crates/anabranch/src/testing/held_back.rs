//! Keeping some source partitions behind the others.

use std::collections::BTreeSet;

use anabranch_core::Result;
use anabranch_core::backend::{Fetched, Reader};
use futures_util::future::BoxFuture;
use tokio::sync::watch;

/// The name of a stream, and the number of one of its partitions.
pub(super) type PartitionName = (String, u32);

#[derive(Clone, Default)]
pub(super) struct HeldBack(pub(super) watch::Sender<BTreeSet<PartitionName>>);

impl HeldBack {
    pub(super) fn wrap(
        &self,
        partition: PartitionName,
        reader: Box<dyn Reader>,
    ) -> Box<dyn Reader> {
        Box::new(HeldBackReader { reader, partition, held_back: self.0.subscribe(), fetched: None })
    }
}

struct HeldBackReader {
    reader: Box<dyn Reader>,
    partition: PartitionName,
    held_back: watch::Receiver<BTreeSet<PartitionName>>,
    /// Kept here while it waits, so that `next` is cancel-safe.
    fetched: Option<Fetched>,
}

impl Reader for HeldBackReader {
    fn next<'a: 'b, 'b>(&'a mut self) -> BoxFuture<'b, Result<Fetched>> {
        Box::pin(async move {
            loop {
                if self.fetched.is_none() {
                    self.fetched = Some(self.reader.next().await?);
                }
                let _ =
                    self.held_back.wait_for(|held_back| !held_back.contains(&self.partition)).await;
                if let Some(fetched) = self.fetched.take() {
                    return Ok(fetched);
                }
            }
        })
    }
}
