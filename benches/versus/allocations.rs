//! Counting allocations. It is a pass of its own, since counting would slow down whichever side of a
//! row allocates more.

use anyhow::{Result, ensure};
use stats_alloc::INSTRUMENTED_SYSTEM;

use crate::rows::{Row, WITH_STATE};
use crate::shared::{markdown_table, scratch_dir};
use crate::state;
use crate::workload::Workload;

#[cfg(feature = "allocations")]
#[global_allocator]
static ALLOCATOR: &stats_alloc::StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;

/// A batch costs a few allocations. One per event would be 1,000 here.
const MOST_PER_1000_EVENTS: f64 = 100.0;

pub(crate) fn count(rows: &[&Row]) -> Result<()> {
    let (mut table, mut too_many) =
        (markdown_table(["Row", "Allocations per 1,000 events"]), vec![]);
    for row in rows {
        let lap = (row.ours)(&Workload::generate(row.scale), scratch_dir()?.path())?;
        let per_1000_events = lap.allocations as f64 * 1000.0 / row.scale.events as f64;
        table.add_row([row.name.to_owned(), format!("{per_1000_events:.0}")]);
        if per_1000_events >= MOST_PER_1000_EVENTS && !row.may_allocate_often {
            too_many.push(row.name);
        }
    }
    println!("{table}");
    if rows.iter().any(|row| row.name == "restore") {
        let (workload, dir) = (Workload::generate(WITH_STATE), scratch_dir()?);
        let [held, stored] = state::bytes_per_key(&workload, dir.path(), bytes_on_the_heap)?;
        println!("A key's state takes {held:.0} bytes in memory, and {stored:.0} in a snapshot.");
    }
    ensure!(too_many.is_empty(), "these rows allocate for every few events: {too_many:?}");
    Ok(())
}

fn bytes_on_the_heap() -> f64 {
    let counts = INSTRUMENTED_SYSTEM.stats();
    counts.bytes_allocated as f64 - counts.bytes_deallocated as f64
}
