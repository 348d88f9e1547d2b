//! anabranch on RabbitMQ.

use std::path::Path;

use anabranch::{Bytes, Client, Stream};
use anabranch_testkit::broker;
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::measure::Lap;
use crate::ours;
use crate::workload::{PARTITIONS, Workload};

pub(crate) fn publish(workload: &Workload, _: &Path) -> Result<Lap> {
    on_new_stream("packed=false", async |stream| ours::publish(workload, stream).await)
}

pub(crate) fn publish_packed(workload: &Workload, _: &Path) -> Result<Lap> {
    on_new_stream("packed=true", async |stream| ours::publish(workload, stream).await)
}

pub(crate) fn consume(workload: &Workload, _: &Path) -> Result<Lap> {
    on_new_stream("packed=false", async |stream| {
        ours::consume(workload, stream, ours::ONE_GROUP, ours::owning).await
    })
}

pub(crate) fn on_new_stream(
    options: &str,
    run: impl AsyncFnOnce(&Stream<Bytes>) -> Result<Lap>,
) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let client = Client::connect(broker::with_options(&broker::shared_url(), options)).await?;
        let name = format!("bench-{:016x}", fastrand::u64(..));
        let lap = run(&client.stream(&name).partitions(PARTITIONS).create().await?).await;
        client.delete_stream(&name).await?;
        lap
    })
}
