//! From when a send is due to its handler, at a fixed rate: `cargo bench --bench latency [-- ROW...]`
//!
//! The first row sends through a tokio channel instead, and shows what the machine itself adds.

mod sender;
#[path = "../shared.rs"]
mod shared;

use std::sync::{Arc, Mutex};

use anabranch::{Client, Durability};
use anabranch_testkit::{broker, eventually};
use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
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
}

const ROWS: [(&str, Way); 5] = [
    ("channel", Way::Channel),
    ("buffered", Way::Log { durability: Durability::Buffered, is_across_processes: false }),
    (
        "buffered_across_processes",
        Way::Log { durability: Durability::Buffered, is_across_processes: true },
    ),
    ("synced", Way::Log { durability: Durability::Synced, is_across_processes: false }),
    ("rabbitmq", Way::RabbitMq),
];

fn main() -> Result<()> {
    let words = shared::words();
    if let [SEND, url, name] = Vec::from_iter(words.iter().map(String::as_str))[..] {
        return Runtime::new()?.block_on(async {
            sender::send_to(&Client::connect(url).await?.stream(name).open().await?).await
        });
    }
    for name in &words {
        ensure!(ROWS.iter().any(|(row, _)| row == name), "there is no row {name:?}");
    }
    let is_chosen = |(name, way): &(&str, Way)| {
        matches!(way, Way::Channel) || words.is_empty() || words.iter().any(|word| word == name)
    };
    let mut rows = Vec::from_iter(ROWS.into_iter().filter(is_chosen).map(|row| (row, Vec::new())));
    for _ in 0..ROUNDS {
        for ((_, way), rounds) in &mut rows {
            rounds.push(Runtime::new()?.block_on(measure(*way))?);
        }
    }
    let median = |rounds: &[[f64; 3]], at: usize| shared::median(rounds.iter().map(|one| one[at]));
    let mut table = Table::new();
    let header = ["Row", "p50, ms", "p99, ms", "p99.9, ms", "p99 to the channel's"];
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    for ((name, _), rounds) in &rows {
        let [p50, p99, p999] = [0, 1, 2].map(|at| median(rounds, at));
        let figures =
            [p50, p99, p999, p99 / median(&rows[0].1, 1)].map(|figure| format!("{figure:.2}"));
        table.add_row([name.to_string()].into_iter().chain(figures));
    }
    println!("{table}");
    Ok(())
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
        Way::RabbitMq => (broker::shared_url(), None, false),
    };
    let (client, name) =
        (Client::connect(&url).await?, format!("bench-{:016x}", fastrand::u64(..)));
    let builder = client.stream(&name).partitions(8);
    let stream =
        durability.into_iter().fold(builder, anabranch::StreamBuilder::durability).create().await?;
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
    client.delete_stream(&name).await?;
    Ok(quantiles(&micros))
}

fn quantiles(micros: &Mutex<Histogram<u64>>) -> [f64; 3] {
    let micros = micros.lock().expect("nothing panics");
    QUANTILES.map(|quantile| micros.value_at_quantile(quantile) as f64 / 1e3)
}
