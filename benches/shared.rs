//! What the benchmarks that have a `main` of their own share.

use anyhow::Result;
use tempfile::TempDir;

/// The program's arguments, without the flags that Cargo passes.
pub(crate) fn words() -> Vec<String> {
    std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect()
}

/// The system's temporary folder may be in memory.
pub(crate) fn scratch_dir() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// Of an odd number of figures.
pub(crate) fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
