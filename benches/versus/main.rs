//! anabranch beside its peers: `cargo bench --bench versus [-- ROW...]`
//!
//! Each round runs a row and its baseline in turn, so that both meet the same machine.

mod embedded;
mod measure;
mod ours;
mod peer_commitlog;
mod peer_rabbitmq;
mod pipelines;
mod rabbitmq;
mod state;
mod typed;
mod workload;

use std::alloc::System;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use self::measure::{Comparison, Contender, Scale};
use self::workload::Workload;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// A batch costs a few allocations. One per event would be 1,000 here.
const MAX_ALLOCATIONS_PER_1000_EVENTS: f64 = 100.0;

struct Row {
    name: &'static str,
    /// The ratio to the baseline that the project aims for.
    target: f64,
    ours: Contender,
    baseline: Contender,
    scale: Scale,
}

const EMBEDDED: Scale = Scale { events: 4_000_000, rounds: 9 };
const WITH_WAITS: Scale = Scale { events: 400_000, rounds: 5 };
const WITH_STATE: Scale = Scale { events: 1_000_000, rounds: 5 };
const ON_BROKER: Scale = Scale { events: 1_000_000, rounds: 5 };

const ROWS: [Row; 9] = [
    Row {
        name: "publish_buffered",
        target: 1.5,
        ours: embedded::publish_buffered,
        baseline: peer_commitlog::append,
        scale: EMBEDDED,
    },
    Row {
        name: "consume_bytes",
        target: 1.0,
        ours: embedded::consume_bytes,
        baseline: peer_commitlog::read,
        scale: EMBEDDED,
    },
    Row {
        name: "exactly_once",
        target: 0.9,
        ours: pipelines::exactly_once,
        baseline: pipelines::at_least_once,
        scale: EMBEDDED,
    },
    Row {
        name: "key_concurrency",
        target: 0.9,
        ours: pipelines::key_concurrency,
        baseline: pipelines::bare_tasks,
        scale: WITH_WAITS,
    },
    Row {
        name: "window_fold",
        target: 0.5,
        ours: typed::window_fold,
        baseline: typed::consume_typed,
        scale: EMBEDDED,
    },
    Row {
        name: "restore",
        target: 0.5,
        ours: state::restore,
        baseline: state::decode_one_file,
        scale: WITH_STATE,
    },
    Row {
        name: "rabbitmq_publish",
        target: 4.0,
        ours: rabbitmq::publish,
        baseline: peer_rabbitmq::publish,
        scale: ON_BROKER,
    },
    Row {
        name: "rabbitmq_publish_packed",
        target: 20.0,
        ours: rabbitmq::publish_packed,
        baseline: peer_rabbitmq::publish,
        scale: ON_BROKER,
    },
    Row {
        name: "rabbitmq_consume",
        target: 8.0,
        ours: rabbitmq::consume,
        baseline: peer_rabbitmq::consume,
        scale: ON_BROKER,
    },
];

fn main() -> Result<()> {
    // Cargo passes flags of its own.
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for name in &chosen {
        ensure!(ROWS.iter().any(|row| row.name == name), "there is no row {name:?}");
    }
    let mut results = Vec::new();
    for row in ROWS.iter().filter(|row| chosen.is_empty() || chosen.contains(&row.name.into())) {
        eprintln!("Measuring {}", row.name);
        results.push((row, measure::compare(row.ours, row.baseline, row.scale)?));
    }
    println!("{}", table(&results));
    if results.iter().any(|(row, _)| row.name == "restore") {
        let (workload, dir) = (Workload::generate(WITH_STATE.events), measure::scratch_dir()?);
        let [held, stored] = state::bytes_per_key(&workload, dir.path())?;
        println!("A key's state takes {held:.0} bytes in memory, and {stored:.0} in a snapshot.");
    }

    let figures: BTreeMap<_, _> = results.iter().map(|(row, got)| (row.name, got.ratio)).collect();
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("versus.json");
    std::fs::write(path, serde_json::to_string_pretty(&figures)? + "\n")?;
    for (row, got) in results {
        let is_frugal = got.allocations_per_1000_events < MAX_ALLOCATIONS_PER_1000_EVENTS;
        // An event that runs beside others needs a future of its own.
        ensure!(
            is_frugal || row.name == "key_concurrency",
            "{} allocates for every few events",
            row.name
        );
    }
    Ok(())
}

fn table(results: &[(&Row, Comparison)]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "Row",
        "anabranch, M/s",
        "Baseline, M/s",
        "Ratio",
        "Range",
        "Target",
        "Allocations per 1,000 events",
    ]);
    for (row, got) in results {
        table.add_row([
            row.name.to_owned(),
            format!("{:.2}", got.our_rate / 1e6),
            format!("{:.2}", got.baseline_rate / 1e6),
            format!("{:.2}", got.ratio),
            format!("{:.2} to {:.2}", got.lowest_ratio, got.highest_ratio),
            format!("{:.1}, {}", row.target, if got.ratio >= row.target { "met" } else { "short" }),
            format!("{:.1}", got.allocations_per_1000_events),
        ]);
    }
    table
}
