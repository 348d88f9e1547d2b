//! The threads of one busy producer on a wide `synced` stream.

use std::path::Path;

use anabranch::Bytes;
use anyhow::{Result, ensure};

use crate::shared::{cores, scratch_dir};
use crate::{connect, process};

/// The word that makes this program run one producer.
pub(crate) const RUN: &str = "run-producer";

const EVENTS: u64 = 5_000_000;

pub(crate) async fn compare() -> Result<()> {
    // The log keeps 32 calls under way, or one for each core. Tokio starts more threads than that when
    // one that has finished has not yet gone idle.
    let most = 4 * cores().max(32);
    for partitions in [200, 1000] {
        let dir = scratch_dir()?;
        connect(dir.path()).await?.stream("bench").partitions(partitions).create().await?;
        let [threads] = process::run_alone(RUN, dir.path())?;
        println!(
            "A producer on {partitions} synced partitions has {threads} threads; the bound is {most}."
        );
        ensure!(threads <= most as f64, "the threads grow with the partitions");
    }
    Ok(())
}

/// A thread stays for 10 s after its last work, so counting now and then finds them all.
pub(crate) async fn run(dir: &Path) -> Result<()> {
    let producer = connect(dir).await?.stream("bench").open().await?.producer().await?;
    let (body, mut most) = (Bytes::from_static(&[0; 100]), 0.0);
    for number in 0..EVENTS {
        producer.send(number.to_le_bytes(), &body).await?;
        if number % 100_000 == 0 {
            most = process::threads()?.max(most);
        }
    }
    producer.close().await?;
    println!("{:?}", [process::threads()?.max(most)]);
    Ok(())
}
