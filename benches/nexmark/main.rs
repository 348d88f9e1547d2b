//! Nexmark's queries beside Apache Flink: `cargo bench --bench nexmark [-- QUERY...]`
//!
//! Each query first runs once on both systems, which warms them up and gives the answers to compare.
//! Then each round times both in turn, with sinks that do nothing.

mod answer;
mod events;
mod flink;
mod queries;
#[path = "../shared.rs"]
mod shared;

use std::collections::BTreeMap;
use std::time::Instant;

use anabranch::Client;
use anyhow::{Result, ensure};

use self::answer::{Digest, Rows};
use self::flink::Flink;
use self::queries::{QUERIES, Query};
use self::shared::{median, verdict};

const ROUNDS: usize = 3;

/// The least ratios that the project aims for.
const TARGET_FOR_EACH: f64 = 4.5;
const TARGET_FOR_THE_MEAN: f64 = 8.0;

#[tokio::main]
async fn main() -> Result<()> {
    let chosen = shared::words();
    for name in &chosen {
        ensure!(QUERIES.iter().any(|(known, _)| known == name), "there is no query {name:?}");
    }
    let dir = shared::scratch_dir()?;
    let (client, files) =
        (shared::connect(&dir.path().join("log")).await?, dir.path().join("json"));
    events::generate(&client, &files).await?;
    let mut flink = Flink::start(&files)?;

    let header = ["Query", "Rows", "anabranch, s", "Flink, s", "Ratio", "Target"];
    let (mut table, mut ratios) = (shared::markdown_table(header), BTreeMap::new());
    for (name, query) in QUERIES {
        if !chosen.is_empty() && !chosen.contains(&name.into()) {
            continue;
        }
        eprintln!("Measuring {name}");
        let answer = compare_answers(&client, flink.as_mut(), name, query).await?;
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(run(&client, query, Rows::discarded()).await?);
            theirs.extend(flink.as_mut().map(|flink| flink.seconds(name)).transpose()?);
        }
        let seconds = |laps: &[f64]| format!("{:.2}", median(laps.iter().copied()));
        let mut cells = vec![name.to_owned(), answer.rows.to_string(), seconds(&ours)];
        if flink.is_some() {
            let ratio = median(theirs.iter().zip(&ours).map(|(theirs, ours)| theirs / ours));
            let verdict = verdict(TARGET_FOR_EACH, ratio >= TARGET_FOR_EACH);
            cells.extend([seconds(&theirs), format!("{ratio:.1}"), verdict]);
            ratios.insert(name, ratio);
        }
        table.add_row(cells);
    }
    println!("{table}");
    if ratios.len() == QUERIES.len() {
        let mean = ratios.values().product::<f64>().powf(1.0 / ratios.len() as f64);
        let verdict = verdict(TARGET_FOR_THE_MEAN, mean >= TARGET_FOR_THE_MEAN);
        println!("The geometric mean is {mean:.1}. Its target is {verdict}.");
    } else if flink.is_none() {
        println!(
            "SKIPPED for want of a JDK: Flink, the comparison of the answers, and the ratios."
        );
    }
    shared::save_ratios("nexmark.json", &ratios)
}

async fn compare_answers(
    client: &Client,
    flink: Option<&mut Flink>,
    name: &str,
    query: Query,
) -> Result<Digest> {
    let rows = Rows::digested();
    run(client, query, rows.clone()).await?;
    let ours = rows.digest();
    ensure!(ours.rows > 0, "{name} has given no row");
    if let Some(flink) = flink {
        let theirs = flink.answer(name)?;
        ensure!(
            ours == theirs,
            "the answers to {name} differ: ours is {ours:?}, Flink's {theirs:?}"
        );
    }
    Ok(ours)
}

/// The seconds from joining a new group, which creates its steps' streams, to its last commit.
async fn run(client: &Client, query: Query, rows: Rows) -> Result<f64> {
    let inputs = events::open(client).await?;
    let began = Instant::now();
    query(&inputs, rows).close_at_end().run_to_end().await?;
    Ok(began.elapsed().as_secs_f64())
}
