//! anabranch on the embedded log.

use std::path::Path;

use anabranch::{Bytes, Client, Durability, Stream};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::measure::Lap;
use crate::ours;
use crate::workload::{PARTITIONS, Workload};

pub(crate) fn publish_buffered(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async { ours::publish(workload, &create(dir).await?).await })
}

pub(crate) fn consume_bytes(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async { ours::consume(workload, &create(dir).await?).await })
}

async fn create(dir: &Path) -> Result<Stream<Bytes>> {
    let client = Client::connect(format!("file:{}", dir.display())).await?;
    let builder = client.stream("bench").partitions(PARTITIONS).durability(Durability::Buffered);
    Ok(builder.create().await?)
}
