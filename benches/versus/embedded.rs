//! anabranch on the embedded log.

use std::path::Path;

use anabranch::{Bytes, Client, Durability, Stream};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::measure::Lap;
use crate::ours;
use crate::workload::{PARTITIONS, Workload};

pub(crate) fn publish_buffered(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        ours::publish(workload, &create(&connect(dir).await?, "bench", PARTITIONS).await?).await
    })
}

pub(crate) fn consume_bytes(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        ours::consume(workload, &create(&connect(dir).await?, "bench", PARTITIONS).await?).await
    })
}

pub(crate) async fn connect(dir: &Path) -> Result<Client> {
    Ok(Client::connect(format!("file:{}", dir.display())).await?)
}

pub(crate) async fn create(client: &Client, name: &str, partitions: u32) -> Result<Stream<Bytes>> {
    Ok(client.stream(name).partitions(partitions).durability(Durability::Buffered).create().await?)
}
