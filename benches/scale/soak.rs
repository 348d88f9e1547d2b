//! Twenty minutes of steady work under retention, with keys, producers and members that come and go.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch::{Bytes, Concurrency, Handle, Stream, Window};
use anyhow::{Result, ensure};

use crate::shared::scratch_dir;
use crate::{Level, buffered, connect, process, report};

/// Each turn has a producer of its own, and replaces one of each group's two members.
const TURNS: usize = 120;
const TICK: Duration = Duration::from_millis(10);
const TICKS_PER_TURN: u64 = 1000;
const EVENTS_PER_TICK: u64 = 500;
const FIGURES: [&str; 3] = ["Resident MiB", "Descriptors", "Disk MiB"];

pub(crate) async fn run() -> Result<()> {
    let dir = scratch_dir()?;
    let client = connect(dir.path()).await?;
    let events = buffered(&client, "events").max_bytes(32 << 20).create().await?;
    let totals = buffered(&client, "totals").max_age(Duration::from_secs(60));
    let (totals, handled) = (totals.json().create().await?, Arc::<AtomicU64>::default());

    let (mut members, mut samples, mut sent) =
        (join(&events, &totals, &handled), Vec::new(), 0_u64);
    let mut ticks = tokio::time::interval(TICK);
    for _ in 0..TURNS {
        let older = std::mem::replace(&mut members, join(&events, &totals, &handled));
        let producer = events.producer().await?;
        for _ in 0..TICKS_PER_TURN {
            ticks.tick().await;
            for _ in 0..EVENTS_PER_TICK {
                // About 10,000 keys are in use at a time, and none comes back.
                producer.send((sent / 5 + sent % 10_000).to_le_bytes(), &[7; 100][..]).await?;
                sent += 1;
            }
        }
        client.metrics().render();
        samples.push([process::resident_mib()?, process::descriptors()?, disk_mib(dir.path())]);
        producer.close().await?;
        for member in older {
            member.shutdown().await?;
        }
    }
    anabranch_testkit::caught_up(&events, "counting").await;
    let handled = handled.load(Ordering::Relaxed);
    ensure!(handled == sent, "{handled} of {sent} events were handled");

    println!("{sent} events were sent and handled.");
    // The first quarter is for filling the streams up to their limits.
    let peak = |quarter: usize, at: usize| {
        samples[quarter * TURNS / 4..][..TURNS / 4]
            .iter()
            .map(|sample| sample[at])
            .fold(0.0, f64::max)
    };
    let level =
        |(at, name)| Level { name, before: peak(1, at), after: peak(3, at), most_ratio: 1.1 };
    report(
        ["Minutes 5 to 10", "15 to 20"],
        &Vec::from_iter(FIGURES.into_iter().enumerate().map(level)),
    )
}

fn join(events: &Stream<Bytes>, totals: &Stream<u64>, handled: &Arc<AtomicU64>) -> [Handle; 2] {
    let (group, handled) = (|name| events.group(name).stop_if_overtaken(), Arc::clone(handled));
    let counting = group("counting").concurrency(Concurrency::per_key(64)).for_each(move |_| {
        handled.fetch_add(1, Ordering::Relaxed);
        async { Ok(()) }
    });
    let windows = group("totals").window(Window::tumbling(Duration::from_secs(2)));
    let windows = windows.fold(0, |total, event| *total += event.len() as u64);
    [counting.spawn(), windows.map(|total| total.value).publish(totals).exactly_once().spawn()]
}

/// Retention may remove a file at any moment.
fn disk_mib(path: &Path) -> f64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_mib(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0.0, |file| file.len() as f64 / f64::from(1 << 20)),
    }
}
