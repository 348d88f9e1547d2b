//! anabranch beside its peers: `cargo bench --bench versus [-- ROW...]`
//!
//! Each round runs a row and its baseline in turn, so that both meet the same machine.

mod bare_disk;
mod cpu;
mod embedded;
mod measure;
mod ours;
mod peer_commitlog;
mod peer_rabbitmq;
mod pipelines;
mod rabbitmq;
mod repartition;
mod rows;
#[path = "../shared.rs"]
mod shared;
mod state;
#[path = "../trips.rs"]
mod trips;
mod typed;
mod workload;

use std::alloc::System;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use self::measure::Comparison;
use self::rows::{ROWS, Row, WITH_STATE};
use self::workload::Workload;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// A batch costs a few allocations. One per event would be 1,000 here.
const MAX_ALLOCATIONS_PER_1000_EVENTS: f64 = 100.0;

fn main() -> Result<()> {
    let chosen = shared::words();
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
        let (workload, dir) = (Workload::generate(WITH_STATE), shared::scratch_dir()?);
        let [held, stored] = state::bytes_per_key(&workload, dir.path())?;
        println!("A key's state takes {held:.0} bytes in memory, and {stored:.0} in a snapshot.");
    }

    let figures: BTreeMap<_, _> = results.iter().map(|(row, got)| (row.name, got.ratio)).collect();
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("versus.json");
    std::fs::write(path, serde_json::to_string_pretty(&figures)? + "\n")?;
    for (row, got) in results {
        let is_frugal = got.allocations_per_1000_events < MAX_ALLOCATIONS_PER_1000_EVENTS;
        ensure!(is_frugal || row.may_allocate_often, "{} allocates for every few events", row.name);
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
        let verdict =
            |target| format!("{target}, {}", if got.ratio >= target { "met" } else { "short" });
        table.add_row([
            row.name.to_owned(),
            format!("{:.3}", got.our_rate / 1e6),
            format!("{:.3}", got.baseline_rate / 1e6),
            format!("{:.2}", got.ratio),
            format!("{:.2} to {:.2}", got.lowest_ratio, got.highest_ratio),
            row.target.map(verdict).unwrap_or_default(),
            format!("{:.1}", got.allocations_per_1000_events),
        ]);
    }
    table
}
