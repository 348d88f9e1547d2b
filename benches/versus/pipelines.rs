//! What the pipeline runtime costs, on the embedded log.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use anabranch::{Concurrency, Relay};
use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::embedded::create;
use crate::measure::{Lap, Stopwatch};
use crate::ours;
use crate::shared::connect;
use crate::workload::{PARTITIONS, Workload};

const AT_ONCE: usize = 1000;
const HANDLER_TIME: Duration = Duration::from_millis(5);

async fn handle(handled: Arc<AtomicU64>) {
    tokio::time::sleep(HANDLER_TIME).await;
    handled.fetch_add(1, Ordering::Relaxed);
}

pub(crate) fn key_concurrency(workload: &Workload, dir: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let (stream, handled) =
            (create(&connect(dir).await?, "bench", 1).await?, Arc::<AtomicU64>::default());
        ours::publish(workload, &stream).await?;
        let counting = Arc::clone(&handled);
        let consumer =
            stream.group("bench").concurrency(Concurrency::per_key(AT_ONCE)).for_each(move |_| {
                let handled = Arc::clone(&counting);
                async move {
                    handle(handled).await;
                    Ok(())
                }
            });
        let stopwatch = Stopwatch::start();
        consumer.run_to_end().await?;
        let lap = stopwatch.stop();
        workload.check_count(handled.load(Ordering::Relaxed)).map(|()| lap)
    })
}

pub(crate) fn bare_tasks(workload: &Workload, _: &Path) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let (taken, handled, total) =
            (Arc::<AtomicUsize>::default(), Arc::<AtomicU64>::default(), workload.count());
        let (stopwatch, mut tasks) = (Stopwatch::start(), JoinSet::new());
        for _ in 0..AT_ONCE {
            let (taken, handled) = (Arc::clone(&taken), Arc::clone(&handled));
            tasks.spawn(async move {
                while taken.fetch_add(1, Ordering::Relaxed) < total {
                    handle(Arc::clone(&handled)).await;
                }
            });
        }
        tasks.join_all().await;
        let lap = stopwatch.stop();
        workload.check_count(handled.load(Ordering::Relaxed)).map(|()| lap)
    })
}

pub(crate) fn exactly_once(workload: &Workload, dir: &Path) -> Result<Lap> {
    copy(workload, dir, Relay::exactly_once)
}

pub(crate) fn at_least_once(workload: &Workload, dir: &Path) -> Result<Lap> {
    copy(workload, dir, |relay| relay)
}

fn copy(workload: &Workload, dir: &Path, configure: fn(Relay) -> Relay) -> Result<Lap> {
    Runtime::new()?.block_on(async {
        let client = connect(dir).await?;
        let (source, dest) = (
            create(&client, "source", PARTITIONS).await?,
            create(&client, "dest", PARTITIONS).await?,
        );
        ours::publish(workload, &source).await?;
        let stopwatch = Stopwatch::start();
        configure(source.group("bench").publish(&dest)).run_to_end().await?;
        let lap = stopwatch.stop();
        workload.check_stored_in(&dest).await.map(|()| lap)
    })
}
