//! From when a send is due to its handler, at a fixed rate: `cargo bench --bench latency [-- ROW...]`
//!
//! The baseline of the embedded log is a tokio channel, which shows what the machine itself adds.

#[path = "../official_messages.rs"]
mod official_messages;
mod peer_rabbitmq;
mod sender;
#[path = "../shared.rs"]
mod shared;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anabranch::{Client, Durability};
use anabranch_testkit::{broker, eventually};
use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;

use self::sender::{EVENTS, WARM_UP_EVENTS};

/// The word that makes this program a sender.
const SEND: &str = "send";
const ROUNDS: usize = 5;
const QUANTILES: [f64; 3] = [0.5, 0.99, 0.999];

#[derive(Clone, Copy)]
enum Way {
    Channel,
    Log { durability: Durability, is_across_processes: bool },
    RabbitMq,
    RabbitMqStreamClient,
}

struct Row {
    name: &'static str,
    way: Way,
    /// The row that it is compared with.
    baseline: &'static str,
    /// The highest ratios at p50 and p99 that the project aims for.
    targets: Option<[f64; 2]>,
}

const CHANNEL: &str = "channel";
const PEER: &str = "rabbitmq_stream_client";

const fn on_log(name: &'static str, durability: Durability, is_across_processes: bool) -> Row {
    Row {
        name,
        way: Way::Log { durability, is_across_processes },
        baseline: CHANNEL,
        targets: None,
    }
}

const ROWS: [Row; 6] = [
    Row { name: CHANNEL, way: Way::Channel, baseline: CHANNEL, targets: None },
    Row { targets: Some([2.0, 4.0]), ..on_log("buffered", Durability::Buffered, false) },
    on_log("buffered_across_processes", Durability::Buffered, true),
    on_log("synced", Durability::Synced, false),
    Row { name: PEER, way: Way::RabbitMqStreamClient, baseline: PEER, targets: None },
    Row { name: "rabbitmq", way: Way::RabbitMq, baseline: PEER, targets: Some([1.0, 1.0]) },
];

fn main() -> Result<()> {
    let words = shared::words();
    if let [SEND, url, name] = Vec::from_iter(words.iter().map(String::as_str))[..] {
        return Runtime::new()?.block_on(async {
            sender::send_to(&Client::connect(url).await?.stream(name).open().await?).await
        });
    }
    for name in &words {
        ensure!(ROWS.iter().any(|row| row.name == name), "there is no row {name:?}");
    }
    let is_named = |row: &Row| words.is_empty() || words.iter().any(|word| word == row.name);
    let is_needed = |row: &&Row| {
        is_named(row) || ROWS.iter().any(|named| is_named(named) && named.baseline == row.name)
    };
    let (rows, mut rounds) =
        (Vec::from_iter(ROWS.iter().filter(is_needed)), BTreeMap::<_, Vec<_>>::new());
    for _ in 0..ROUNDS {
        for row in &rows {
            rounds.entry(row.name).or_default().push(Runtime::new()?.block_on(measure(row.way))?);
        }
    }
    report(&rows, &rounds)
}

fn report(rows: &[&Row], rounds: &BTreeMap<&str, Vec<[f64; 3]>>) -> Result<()> {
    let medians = |name| [0, 1, 2].map(|at| shared::median(rounds[name].iter().map(|one| one[at])));
    let header = ["Row", "p50, ms", "p99, ms", "p99.9, ms", "Ratio at p50", "Ratio at p99"];
    let (mut table, mut ratios) = (shared::markdown_table(header), BTreeMap::new());
    for row in rows {
        let (ours, baseline) = (medians(row.name), medians(row.baseline));
        let mut cells = vec![format!("`{}`", row.name)];
        cells.extend(ours.map(|millis| format!("{millis:.3}")));
        for (at, quantile) in
            ["p50", "p99"].into_iter().enumerate().filter(|_| row.name != row.baseline)
        {
            let ratio = ours[at] / baseline[at];
            let verdict = row.targets.map(|most| shared::verdict(most[at], ratio <= most[at]));
            cells.push(
                format!("{ratio:.2}")
                    + &verdict.map_or(String::new(), |said| format!(" (at most {said})")),
            );
            ratios.insert(format!("{}_{quantile}", row.name), ratio);
        }
        table.add_row(cells);
    }
    println!("{table}");
    shared::save_ratios("latency.json", &ratios)
}

/// The quantiles, in milliseconds.
async fn measure(way: Way) -> Result<[f64; 3]> {
    let micros = Arc::new(Mutex::new(Histogram::<u64>::new_with_max(600_000_000, 3)?));
    let recording = Arc::clone(&micros);
    let record = move |body: &[u8]| {
        if let Some(waited) = sender::time_since_due(body) {
            recording.lock().expect("nothing panics").saturating_record(waited.as_micros() as u64);
        }
    };
    let count = || micros.lock().expect("nothing panics").len();
    let all_handled = eventually("all events", async || count() == EVENTS - WARM_UP_EVENTS);
    let dir = shared::scratch_dir()?;
    let (url, durability, is_across_processes) = match way {
        Way::Channel => {
            let (channel, mut bodies) = tokio::sync::mpsc::unbounded_channel::<Vec<u8>>();
            tokio::spawn(async move {
                while let Some(body) = bodies.recv().await {
                    record(&body);
                }
            });
            spawn_blocking(move || sender::send_on_time(|_, body| Ok(channel.send(body.into())?)))
                .await??;
            all_handled.await;
            return Ok(quantiles(&micros));
        }
        Way::Log { durability, is_across_processes } => {
            (format!("file:{}", dir.path().display()), Some(durability), is_across_processes)
        }
        Way::RabbitMq | Way::RabbitMqStreamClient => (broker::shared_url(), None, false),
    };
    let (client, name) =
        (Client::connect(&url).await?, format!("bench-{:016x}", fastrand::u64(..)));
    let builder = client.stream(&name).partitions(8);
    let stream =
        durability.into_iter().fold(builder, anabranch::StreamBuilder::durability).create().await?;
    if let Way::RabbitMqStreamClient = way {
        peer_rabbitmq::run(&name, record, all_handled).await?;
    } else {
        let handling = stream.group("bench").for_each(move |event| {
            record(&event);
            async { Ok(()) }
        });
        let member = handling.spawn();
        member.ready().await?;
        if is_across_processes {
            let mut sender = std::process::Command::new(std::env::current_exe()?);
            sender.args([SEND, &url, &name]);
            ensure!(spawn_blocking(move || sender.status()).await??.success(), "the sender failed");
        } else {
            sender::send_to(&stream).await?;
        }
        all_handled.await;
        member.shutdown().await?;
    }
    client.delete_stream(&name).await?;
    Ok(quantiles(&micros))
}

fn quantiles(micros: &Mutex<Histogram<u64>>) -> [f64; 3] {
    let micros = micros.lock().expect("nothing panics");
    QUANTILES.map(|quantile| micros.value_at_quantile(quantile) as f64 / 1e3)
}
