//! Pipelines over bincode bodies, with and without windows.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anabranch::{Consumer, Durability, Stream, Window};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::embedded::connect;
use crate::measure::{Lap, Stopwatch};
use crate::ours::Sums;
use crate::workload::{PARTITIONS, Workload};

const WINDOW_MILLIS: u64 = 60_000;
const EVENTS_PER_MILLI: u64 = 4;

/// 100 bytes as bincode.
#[derive(Serialize, Deserialize)]
struct Order {
    placed_at_millis: u64,
    cents: u8,
    items: [u64; 10],
}

fn orders(workload: &Workload) -> impl Iterator<Item = (&[u8], Order)> {
    (0..).zip(workload.events()).map(|(number, (key, _))| {
        let placed_at_millis = 25_000_000 * WINDOW_MILLIS + number / EVENTS_PER_MILLI;
        (
            key,
            Order { placed_at_millis, cents: (number % 199) as u8, items: [u64::MAX - number; 10] },
        )
    })
}

pub(crate) fn consume_typed(workload: &Workload, dir: &Path) -> Result<Lap> {
    let wanted = orders(workload).map(|(_, order)| u64::from(order.cents)).sum();
    run(workload, dir, wanted, |stream, sums| {
        let paid = stream.group("bench").filter(|order| order.cents > 0);
        paid.map(|order| u64::from(order.cents)).for_each(move |cents| {
            sums.add(cents.partition(), *cents);
            async { Ok(()) }
        })
    })
}

pub(crate) fn window_fold(workload: &Workload, dir: &Path) -> Result<Lap> {
    let window_of = |order: &Order| order.placed_at_millis / WINDOW_MILLIS;
    let still_open = orders(workload).map(|(_, order)| window_of(&order)).max();
    let closed = orders(workload).filter(|(_, order)| Some(window_of(order)) < still_open);
    run(workload, dir, closed.map(|(_, order)| u64::from(order.cents)).sum(), |stream, sums| {
        stream
            .group("bench")
            .event_time(|order| UNIX_EPOCH + Duration::from_millis(order.placed_at_millis))
            .window(Window::tumbling(Duration::from_millis(WINDOW_MILLIS)))
            .fold(0, |total, order| *total += u64::from(order.cents))
            .for_each(move |total| {
                sums.add(total.partition(), total.value);
                async { Ok(()) }
            })
    })
}

/// The lap runs from joining the group to the last commit.
fn run(
    workload: &Workload,
    dir: &Path,
    wanted: u64,
    build: impl FnOnce(&Stream<Order>, Arc<Sums>) -> Consumer,
) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let builder = connect(dir).await?.stream("bench").partitions(PARTITIONS);
        let stream = builder.durability(Durability::Buffered).bincode().create().await?;
        let (producer, sums) = (stream.producer().await?, Arc::<Sums>::default());
        for (key, order) in orders(workload) {
            producer.send(key, &order).await?;
        }
        producer.close().await?;
        let stopwatch = Stopwatch::start();
        build(&stream, Arc::clone(&sums)).run_to_end().await?;
        let lap = stopwatch.stop();
        ensure!(sums.total() == wanted, "the orders add up to {}, not {wanted}", sums.total());
        Ok(lap)
    })
}
