//! Restoring keyed state, with a key for each event of the workload.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anabranch::{Bytes, Consumer, Stream};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::embedded::create;
use crate::measure::{Lap, Stopwatch};
use crate::ours::Sums;
use crate::shared::connect;
use crate::workload::{PARTITIONS, Workload};

#[derive(Default, Serialize, Deserialize)]
struct Account {
    orders: u64,
    cents: u64,
}

const CENTS: u64 = 1250;

fn keys(workload: &Workload) -> impl Iterator<Item = String> + use<> {
    (0..workload.count()).map(|number| format!("{number:010}"))
}

/// It adds up how many orders each account had before.
fn accountant(stream: &Stream<Bytes>, sums: &Arc<Sums>) -> Consumer {
    let sums = Arc::clone(sums);
    let accounts = stream.group("bench").stateful(move |account: &mut Option<Account>, order| {
        let account = account.get_or_insert_default();
        sums.add(order.partition(), account.orders);
        (account.orders, account.cents) = (account.orders + 1, account.cents + CENTS);
        None::<()>
    });
    accounts.for_each(async |_| Ok(()))
}

async fn order_once_each(
    workload: &Workload,
    stream: &Stream<Bytes>,
    sums: &Arc<Sums>,
) -> Result<()> {
    let producer = stream.producer().await?;
    for key in keys(workload) {
        producer.send(key, "").await?;
    }
    producer.close().await?;
    Ok(accountant(stream, sums).run_to_end().await?)
}

/// The lap runs from joining the group to leaving it, with no event to read.
pub(crate) fn restore(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let (stream, sums) =
            (create(&connect(dir).await?, "bench", PARTITIONS).await?, Sums::new(PARTITIONS));
        order_once_each(workload, &stream, &sums).await?;
        let stopwatch = Stopwatch::start();
        accountant(&stream, &sums).run_to_end().await?;
        let lap = stopwatch.stop();
        order_once_each(workload, &stream, &sums).await?;
        workload.check_count(sums.total()).map(|()| lap)
    })
}

pub(crate) fn decode_one_file(workload: &Workload, dir: &Path) -> Result<Lap> {
    let accounts = keys(workload).map(|key| (key, Account { orders: 1, cents: CENTS }));
    let path = dir.join("accounts");
    std::fs::write(&path, rmp_serde::to_vec_named(&accounts.collect::<HashMap<_, _>>())?)?;
    let stopwatch = Stopwatch::start();
    let accounts: HashMap<String, Account> = rmp_serde::from_slice(&std::fs::read(&path)?)?;
    let lap = stopwatch.stop();
    workload.check_count(accounts.values().map(|account| account.orders).sum()).map(|()| lap)
}

/// What a member that has restored the state holds on the heap, and what a snapshot takes.
pub(crate) fn bytes_per_key(
    workload: &Workload,
    dir: &Path,
    allocated_bytes: fn() -> f64,
) -> Result<[f64; 2]> {
    Runtime::new()?.block_on(async {
        let (client, sums) = (connect(dir).await?, Sums::new(PARTITIONS));
        let stream = create(&client, "bench", PARTITIONS).await?;
        order_once_each(workload, &stream, &sums).await?;
        let gauge = |name: &str| -> f64 {
            let page = client.metrics().render();
            let series = page.lines().filter(|line| line.starts_with(name));
            series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        };
        let (member, keys) = (accountant(&stream, &sums).spawn(), workload.count() as f64);
        while gauge("anabranch_state_keys{") < keys {
            anyhow::ensure!(member.health().is_up(), "{:?}", member.health());
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        let (with_state, stored) = (allocated_bytes(), gauge("anabranch_state_bytes{"));
        member.shutdown().await?;
        Ok([with_state - allocated_bytes(), stored].map(|bytes| bytes / keys))
    })
}
