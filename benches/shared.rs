//! What the benchmarks that have a `main` of their own share.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anabranch::Client;
use anyhow::Result;
use comfy_table::{Table, presets};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use tempfile::TempDir;

/// The program's arguments, without the flags that Cargo passes.
pub(crate) fn words() -> Vec<String> {
    std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect()
}

/// The system's temporary folder may be in memory.
pub(crate) fn scratch_dir() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

pub(crate) async fn connect(dir: &Path) -> Result<Client> {
    Ok(Client::connect(format!("file:{}", dir.display())).await?)
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Of all threads of this process, in the kernel too.
pub(crate) fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// Wide streams need more than the usual soft limit of 1,024.
pub(crate) fn allow_all_descriptors() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Of an odd number of figures.
pub(crate) fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub(crate) fn markdown_table<const N: usize>(header: [&str; N]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    table
}

pub(crate) fn verdict(target: f64, is_met: bool) -> String {
    format!("{target}, {}", if is_met { "met" } else { "short" })
}

/// Writes `target/{file}`.
pub(crate) fn save_ratios(file: &str, ratios: &BTreeMap<impl Serialize + Ord, f64>) -> Result<()> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(file);
    Ok(std::fs::write(path, serde_json::to_string_pretty(ratios)? + "\n")?)
}
