//! A stream of 1 GB beside one of 10 GB, each opened by a new process in every round.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anabranch::{PartitionInfo, Start};
use anyhow::{Context, Result, ensure};

use crate::shared::{median, scratch_dir};
use crate::{Level, buffered, connect, process, report};

/// The word that makes this program a probe.
pub(crate) const PROBE: &str = "probe";

pub(crate) const BODY: &[u8] = &[7; 100];
/// With its key and its lengths, an event takes 116 bytes.
const EVENTS_PER_MB: u64 = 1_000_000 / 116;
const ROUNDS: usize = 5;
const SEEKS: u32 = 200;
const FIGURES: [&str; 4] =
    ["Open, ms", "Seek an offset, ms", "Seek a time, ms", "A producer and a group, peak MiB"];

pub(crate) async fn compare() -> Result<()> {
    let dirs = [scratch_dir()?, scratch_dir()?];
    for (dir, megabytes) in dirs.iter().zip([1000, 10_000]) {
        fill(dir.path(), megabytes).await?;
    }
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([run_probe(dirs[0].path())?, run_probe(dirs[1].path())?]);
    }
    let typical = |size: usize, at: usize| median(rounds.iter().map(|round| round[size][at]));
    let level =
        |(at, name)| Level { name, before: typical(0, at), after: typical(1, at), most_ratio: 2.0 };
    report(["1 GB", "10 GB"], &Vec::from_iter(FIGURES.into_iter().enumerate().map(level)))
}

/// Creates the `buffered` stream `bench`.
pub(crate) async fn fill(dir: &Path, megabytes: u64) -> Result<()> {
    let producer = buffered(&connect(dir).await?, "bench").create().await?.producer().await?;
    for number in 0..megabytes * EVENTS_PER_MB {
        producer.send((number % 10_000).to_le_bytes(), BODY).await?;
    }
    Ok(producer.close().await?)
}

fn run_probe(dir: &Path) -> Result<[f64; FIGURES.len()]> {
    let output = Command::new(std::env::current_exe()?).arg(PROBE).arg(dir).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub(crate) async fn probe(dir: &Path) -> Result<()> {
    let (client, began) = (connect(dir).await?, Instant::now());
    let stream = client.stream("bench").open().await?;
    let (info, producer) = (stream.describe().await?, stream.producer().await?);
    let open = began.elapsed();

    let first_event = async |start| {
        let mut reader = stream.reader(start).partition(0).await?;
        anyhow::Ok(reader.next().await.context("there is no event")??)
    };
    let (end, mut dice) = (info.partitions()[0].end_offset(), fastrand::Rng::with_seed(1));
    let (began, mut times) = (Instant::now(), Vec::new());
    for offset in (0..SEEKS).map(|_| dice.u64(..end)) {
        let event = first_event(Start::Offset(offset)).await?;
        ensure!(event.offset() == offset, "{offset} was sought, and {} found", event.offset());
        times.push(event.timestamp());
    }
    let (by_offset, began) = (began.elapsed() / SEEKS, Instant::now());
    for time in times {
        ensure!(first_event(Start::Time(time)).await?.timestamp() == time, "{time:?} was missed");
    }
    let by_time = began.elapsed() / SEEKS;

    let handled = Arc::<AtomicU64>::default();
    let counting = Arc::clone(&handled);
    let group = stream.group(format!("group-{}", std::process::id())).for_each(move |_| {
        counting.fetch_add(1, Ordering::Relaxed);
        async { Ok(()) }
    });
    let sending = async {
        for number in 0..100_000_u64 {
            producer.send(number.to_le_bytes(), BODY).await?;
        }
        producer.close().await
    };
    tokio::try_join!(group.run_to_end(), sending)?;
    let backlog: u64 = info.partitions().iter().map(PartitionInfo::events).sum();
    ensure!(handled.load(Ordering::Relaxed) >= backlog, "the group has missed events");

    let [open, by_offset, by_time] =
        [open, by_offset, by_time].map(|time| time.as_secs_f64() * 1e3);
    println!("{:?}", [open, by_offset, by_time, process::peak_resident_mib()?]);
    Ok(())
}
