//! A partition with a large state beside one with a tenth of it, each restored and then updated as fast
//! as it goes by a process of its own.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anabranch::{Client, Consumer, Durability, Stream};
use anyhow::{Context, Result, ensure};

use crate::shared::scratch_dir;
use crate::{Level, connect, process, report};

/// The word that makes this program restore and update one state.
pub(crate) const RUN: &str = "run-state";

const KEYS: [u64; 2] = [500_000, 5_000_000];
/// Enough to make the larger state take a snapshot.
const UPDATES: u64 = 15_000_000;

pub(crate) async fn compare() -> Result<()> {
    let mut figures = Vec::new();
    for keys in KEYS {
        let dir = scratch_dir()?;
        let stream = connect(dir.path())
            .await?
            .stream("bench")
            .partitions(1)
            .durability(Durability::Buffered)
            .json()
            .create()
            .await?;
        send(&stream, 0..keys).await?;
        counting(&stream, || ()).run_to_end().await?;
        let mut dice = fastrand::Rng::with_seed(1);
        send(&stream, (0..UPDATES).map(|_| dice.u64(..keys))).await?;
        figures.push(process::run_alone::<4>(RUN, dir.path())?);
    }
    let [[small_pause, ..], [pause, own, restoring, updating]] = figures[..] else {
        unreachable!("there are two sizes")
    };
    let peak = |name, after| Level { name, before: own, after, most_ratio: 1.25 };
    let pauses =
        [Level { name: "Longest pause, ms", before: small_pause, after: pause, most_ratio: 2.0 }];
    let peaks = [peak("In a restore, MiB", restoring), peak("With snapshots, MiB", updating)];
    report(["500,000 keys", "5 million"], &pauses).and(report(["5 million keys", "Peak"], &peaks))
}

async fn send(stream: &Stream<u64>, keys: impl Iterator<Item = u64>) -> Result<()> {
    let producer = stream.producer().await?;
    for key in keys {
        producer.send(key.to_le_bytes(), &1).await?;
    }
    Ok(producer.close().await?)
}

fn counting(stream: &Stream<u64>, on_event: impl Fn() + Send + Sync + 'static) -> Consumer {
    let counts = stream.group("bench").stateful(move |count: &mut Option<u64>, one| {
        *count.get_or_insert(0) += *one;
        on_event();
        None::<()>
    });
    counts.discard_outputs()
}

#[derive(Default)]
struct Watch {
    /// The resident MiB at the first event, and their peak until then.
    restored: OnceLock<Option<(f64, f64)>>,
    last_nanos: AtomicU64,
    longest_nanos: AtomicU64,
}

/// Prints the longest time between two events, and then what the process has grown by: once the state is
/// restored, at most until then, and at most in all.
pub(crate) async fn run(dir: &Path) -> Result<()> {
    let client = connect(dir).await?;
    let stream = client.stream("bench").json().open().await?;
    let (empty, began) = (process::resident_mib()?, Instant::now());
    let watch = Arc::<Watch>::default();
    let shared = Arc::clone(&watch);
    let on_event = move || {
        let Watch { restored, last_nanos, longest_nanos } = &*shared;
        restored
            .get_or_init(|| process::resident_mib().ok().zip(process::peak_resident_mib().ok()));
        let now = began.elapsed().as_nanos() as u64;
        let last = Some(last_nanos.swap(now, Relaxed)).filter(|&last| last > 0);
        longest_nanos.fetch_max(now - last.unwrap_or(now), Relaxed);
    };
    let member = counting(&stream, on_event).until_end().spawn();
    let mut has_snapshot = false;
    while tokio::time::timeout(Duration::from_millis(100), member.wait()).await.is_err() {
        let state = metric(&client, "anabranch_state_bytes");
        let is_updating =
            watch.last_nanos.load(Relaxed) + 100_000_000 > began.elapsed().as_nanos() as u64;
        has_snapshot |=
            is_updating && state > 0.0 && metric(&client, "anabranch_checkpoint_bytes") >= state;
    }
    member.wait().await?;
    ensure!(has_snapshot, "no snapshot was taken during the updates");
    let (own, restoring) =
        watch.restored.get().copied().flatten().context("the memory was not measured")?;
    let grown = [own, restoring, process::peak_resident_mib()?].map(|mib| mib - empty);
    println!(
        "{:?}",
        [watch.longest_nanos.load(Relaxed) as f64 / 1e6, grown[0], grown[1], grown[2]]
    );
    Ok(())
}

fn metric(client: &Client, name: &str) -> f64 {
    let page = client.metrics().render();
    let line = page.lines().find(|line| line.starts_with(name));
    line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(0.0)
}
