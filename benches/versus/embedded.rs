//! anabranch on the embedded log.

use std::path::Path;

use anabranch::{Bytes, Client, Durability, Stream};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::measure::Lap;
use crate::ours::{self, AddUp, Groups, ONE_GROUP};
use crate::shared::connect;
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

pub(crate) fn publish_parallel(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let stream = create(&connect(dir).await?, "bench", PARTITIONS).await?;
        ours::publish_parallel(workload, &stream).await
    })
}

pub(crate) fn consume_bytes(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, PARTITIONS, ONE_GROUP, ours::owning)
}

pub(crate) fn consume_borrowed(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, PARTITIONS, ONE_GROUP, ours::borrowing)
}

pub(crate) fn consume_from_128(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, 128, ONE_GROUP, ours::owning)
}

pub(crate) fn ten_groups_at_once(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, PARTITIONS, Groups { count: 10, at_once: 10 }, ours::owning)
}

pub(crate) fn ten_groups_in_turn(workload: &Workload, dir: &Path) -> Result<Lap> {
    consume(workload, dir, PARTITIONS, Groups { count: 10, at_once: 1 }, ours::owning)
}

fn publish(workload: &Workload, dir: &Path, partitions: u32) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        ours::publish(workload, &create(&connect(dir).await?, "bench", partitions).await?).await
    })
}

fn consume(
    workload: &Workload,
    dir: &Path,
    partitions: u32,
    groups: Groups,
    add_up: AddUp,
) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let stream = create(&connect(dir).await?, "bench", partitions).await?;
        ours::consume(workload, &stream, groups, add_up).await
    })
}

pub(crate) async fn create(client: &Client, name: &str, partitions: u32) -> Result<Stream<Bytes>> {
    Ok(client.stream(name).partitions(partitions).durability(Durability::Buffered).create().await?)
}
