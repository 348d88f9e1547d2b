//! anabranch beside its peers: `cargo bench --bench versus [-- ROW...]`
//!
//! Each round runs a row and its baseline in turn, so that both meet the same machine. With
//! `--features anabranch-benches/allocations` it counts allocations instead.

mod allocations;
mod bare_disk;
mod cpu;
mod embedded;
mod json;
mod measure;
#[path = "../official_messages.rs"]
mod official_messages;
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

use anyhow::{Result, ensure};

use self::rows::{ROWS, Row};

fn main() -> Result<()> {
    let chosen = shared::words();
    for name in &chosen {
        ensure!(ROWS.iter().any(|row| row.name == name), "there is no row {name:?}");
    }
    let is_chosen = |row: &&Row| chosen.is_empty() || chosen.contains(&row.name.into());
    let rows = Vec::from_iter(ROWS.iter().filter(is_chosen));
    shared::allow_all_descriptors()?;
    if cfg!(feature = "allocations") { allocations::count(&rows) } else { time(&rows) }
}

fn time(rows: &[&Row]) -> Result<()> {
    let mut table = shared::markdown_table([
        "Row",
        "anabranch, M/s",
        "Baseline, M/s",
        "Ratio",
        "Range of the rounds",
        "Target",
        "CPU per event, ns",
        "The baseline's, ns",
    ]);
    let mut ratios = std::collections::BTreeMap::new();
    for row in rows {
        eprintln!("Measuring {}", row.name);
        let got = measure::compare(row.ours, row.baseline, row.scale)?;
        let [our_rate, baseline_rate] = got.rates.map(|rate| format!("{:.3}", rate / 1e6));
        let [our_cpu, baseline_cpu] = got.cpu_nanos_per_event.map(|nanos| format!("{nanos:.0}"));
        table.add_row([
            format!("`{}`", row.name),
            our_rate,
            baseline_rate,
            format!("{:.2}", got.ratio),
            format!("{:.2} to {:.2}", got.lowest_ratio, got.highest_ratio),
            row.target.map_or(String::new(), |target| shared::verdict(target, got.ratio >= target)),
            our_cpu,
            baseline_cpu,
        ]);
        ratios.insert(row.name, got.ratio);
    }
    println!("{table}");
    shared::save_ratios("versus.json", &ratios)
}
