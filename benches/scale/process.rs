//! What this process uses, as Linux tells it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

/// Runs this program again with `word` and `dir`, so that its memory is its own. Returns the figures that
/// it prints.
pub(crate) fn run_alone<const N: usize>(word: &str, dir: &Path) -> Result<[f64; N]> {
    let output = Command::new(std::env::current_exe()?).arg(word).arg(dir).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let figures: Vec<f64> = serde_json::from_slice(&output.stdout)?;
    figures.try_into().map_err(|figures| anyhow!("it has printed {figures:?}"))
}

pub(crate) fn resident_mib() -> Result<f64> {
    status_mib("VmRSS:")
}

pub(crate) fn peak_resident_mib() -> Result<f64> {
    status_mib("VmHWM:")
}

pub(crate) fn descriptors() -> Result<f64> {
    Ok(fs::read_dir("/proc/self/fd")?.count() as f64)
}

pub(crate) fn threads() -> Result<f64> {
    Ok(fs::read_dir("/proc/self/task")?.count() as f64)
}

fn status_mib(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
