//! anabranch on the embedded log.

use std::path::Path;

use anabranch::{Bytes, Client, Durability, Stream};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::measure::Lap;
use crate::ours;
use crate::workload::{PARTITIONS, Workload};

pub(crate) fn publish_buffered(workload: &Workload, dir: &Path) -> Result<Lap> {
    publish(workload, dir, PARTITIONS)
}

pub(crate) fn publish_to_128(workload: &Workload, dir: &Path) -> Result<Lap> {
    publish(workload, dir, 128)
}

pub(crate) fn publish_synced(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let stream = connect(dir).await?.stream("bench").partitions(PARTITIONS).create().await?;
        ours::publish(workload, &stream).await
    })
}

pub(crate) fn consume_bytes(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, PARTITIONS, 1)
}

pub(crate) fn consume_from_128(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, 128, 1)
}

pub(crate) fn ten_groups(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, PARTITIONS, 10)
}

fn publish(workload: &Workload, dir: &Path, partitions: u32) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        ours::publish(workload, &create(&connect(dir).await?, "bench", partitions).await?).await
    })
}

fn consume(workload: &Workload, dir: &Path, partitions: u32, groups: u32) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let stream = create(&connect(dir).await?, "bench", partitions).await?;
        ours::consume(workload, &stream, groups).await
    })
}

pub(crate) async fn connect(dir: &Path) -> Result<Client> {
    Ok(Client::connect(format!("file:{}", dir.display())).await?)
}

pub(crate) async fn create(client: &Client, name: &str, partitions: u32) -> Result<Stream<Bytes>> {
    Ok(client.stream(name).partitions(partitions).durability(Durability::Buffered).create().await?)
}
