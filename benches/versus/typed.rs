//! Pipelines over bincode bodies, with and without windows.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anabranch::{Consumer, Durability, Stream, Window};
use anyhow::{Result, ensure};
use bincode::config::standard;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::measure::{Lap, Stopwatch, sum_on_all_cores};
use crate::ours::Sums;
use crate::shared::{connect, cores};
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

fn all_cents(workload: &Workload) -> u64 {
    orders(workload).map(|(_, order)| u64::from(order.cents)).sum()
}

fn check_total(total: u64, wanted: u64) -> Result<()> {
    ensure!(total == wanted, "the orders add up to {total}, not {wanted}");
    Ok(())
}

pub(crate) fn consume_typed(workload: &Workload, dir: &Path) -> Result<Lap> {
    run(workload, dir, all_cents(workload), |stream, sums| {
        let paid = stream.group("bench").filter(|order| order.cents > 0);
        paid.map(|order| u64::from(order.cents)).for_each(move |cents| {
            sums.add(cents.partition(), *cents);
            async { Ok(()) }
        })
    })
}

/// The same bodies from memory, on as many threads as the runtime has.
pub(crate) fn bare_decoding(workload: &Workload, _: &Path) -> Result<Lap> {
    let mut shares = vec![Vec::new(); cores()];
    for ((_, order), share) in orders(workload).zip((0..shares.len()).cycle()) {
        bincode::serde::encode_into_std_write(order, &mut shares[share], standard())?;
    }
    let add_up = |mut rest: &[u8]| {
        let mut sum = 0;
        while !rest.is_empty() {
            let (order, bytes) = bincode::serde::decode_from_slice::<Order, _>(rest, standard())?;
            (sum, rest) = (sum + u64::from(order.cents), &rest[bytes..]);
        }
        anyhow::Ok(sum)
    };
    let stopwatch = Stopwatch::start();
    let total = sum_on_all_cores(|core| add_up(&shares[core]))?;
    let lap = stopwatch.stop();
    check_total(total, all_cents(workload)).map(|()| lap)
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
        let (producer, sums) = (stream.producer().await?, Sums::new(PARTITIONS));
        for (key, order) in orders(workload) {
            producer.send(key, &order).await?;
        }
        producer.close().await?;
        let stopwatch = Stopwatch::start();
        build(&stream, Arc::clone(&sums)).run_to_end().await?;
        let lap = stopwatch.stop();
        check_total(sums.total(), wanted).map(|()| lap)
    })
}
