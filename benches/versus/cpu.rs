//! A stage that keeps a core busy, on one partition.

use std::hint::black_box;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anabranch::{Bytes, Consumer, Event, Pipeline, Source, Stages};
use anyhow::Result;
use tokio::runtime::Runtime;

use crate::embedded::create;
use crate::measure::{Lap, Stopwatch};
use crate::ours::{self, Sums};
use crate::shared::connect;
use crate::workload::{Workload, digest};

const TIME_PER_EVENT: Duration = Duration::from_micros(20);

/// A count rather than a deadline, so that a thread that is not running does no work.
static STEPS_PER_EVENT: LazyLock<u64> = LazyLock::new(|| {
    const STEPS: u64 = 20_000_000;
    let began = Instant::now();
    compute(STEPS);
    (STEPS as f64 * TIME_PER_EVENT.div_duration_f64(began.elapsed())) as u64
});

fn compute(steps: u64) {
    let step = |state: u64, _| (state ^ state >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    black_box((0..steps).fold(black_box(1), step));
}

#[expect(clippy::needless_pass_by_value, reason = "a stage takes its event")]
fn work(event: Event<Bytes>) -> u64 {
    compute(*STEPS_PER_EVENT);
    digest(event.key().unwrap_or_default(), &event)
}

pub(crate) fn map(workload: &Workload, dir: &Path) -> Result<Lap> {
    run(workload, dir, |group, sums| add_up(group.map(work), sums))
}

pub(crate) fn par_map_per_core(workload: &Workload, dir: &Path) -> Result<Lap> {
    Ok(run(workload, dir, |group, sums| add_up(group.par_map(work), sums))?.on_all_cores())
}

fn add_up(pipeline: Pipeline<impl Stages<Item = u64>>, sums: Arc<Sums>) -> Consumer {
    pipeline.for_each(move |digest| {
        sums.add(0, *digest);
        async { Ok(()) }
    })
}

fn run(
    workload: &Workload,
    dir: &Path,
    build: impl FnOnce(Pipeline<Source<Bytes>>, Arc<Sums>) -> Consumer,
) -> Result<Lap> {
    LazyLock::force(&STEPS_PER_EVENT);
    Runtime::new()?.block_on(async {
        let (stream, sums) = (create(&connect(dir).await?, "bench", 1).await?, Sums::new(1));
        ours::publish(workload, &stream).await?;
        let stopwatch = Stopwatch::start();
        build(stream.group("bench"), Arc::clone(&sums)).run_to_end().await?;
        let lap = stopwatch.stop();
        workload.check_digests(sums.total()).map(|()| lap)
    })
}
