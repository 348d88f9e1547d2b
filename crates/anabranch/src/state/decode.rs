//! Decoding a partition's state as its parts are read.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anabranch_core::{BoxError, Result};

use super::cells::{Cell, EntryEncoder, decode_value};
use super::entries::{ENTRY_OVERHEAD_BYTES, Entry, EntryBuffer};
use super::extras::Extras;
use super::format::CheckpointSummary;
use super::restore::StoredParts;
use super::table::Table;
use super::values::StateCodec;
use crate::context::PartitionContext;
use crate::time::describe_window;

/// Returns the keys and fills `extras`, as of the `last` checkpoint. `None` if a stop came first.
pub(super) async fn decode_state<A: Send + 'static, T: Send>(
    mut parts: StoredParts,
    last: Option<CheckpointSummary>,
    values: &Arc<StateCodec<A>>,
    do_cells_end: bool,
    extras: &mut Extras<T>,
    partition: &PartitionContext,
) -> Result<Option<Table<A>>> {
    let keys = last.map_or(0, |last| last.keys as usize).min(parts.bytes() / ENTRY_OVERHEAD_BYTES);
    let (mut table, mut entries) =
        (Table::new(keys, do_cells_end, EntryEncoder::new(values)), EntryBuffer::default());
    let stored = last.map_or(values.schema, |last| last.schema);
    while parts.read_next(&mut entries).await? {
        if partition.controls.must_stop.is_on() {
            return Ok(None);
        }
        decode_entries(
            (&mut table, extras),
            partition.index,
            &mut entries,
            &values.decoder(stored),
        )?;
        partition.has_restore_moved.store(true, Ordering::Relaxed);
        tokio::task::yield_now().await;
    }
    entries.finish()?;
    // Older formats do not record the windows' settings, but the open windows show them.
    if let (None, Some(shape)) = (stored.shape, values.schema.shape)
        && let Some(unfit) = table.all_cells().find(|cell| !shape.can_have(cell.start, cell.end))
    {
        return Err(values.schema.refuse(&describe_window((unfit.start, unfit.end))));
    }
    Ok(Some(table))
}

fn decode_entries<A: 'static, T>(
    (table, extras): (&mut Table<A>, &mut Extras<T>),
    partition: u32,
    entries: &mut EntryBuffer,
    decode: &impl Fn(&[u8]) -> Result<A, BoxError>,
) -> Result<()> {
    while let Some((entry, bytes)) = entries.next() {
        match entry {
            Entry::Extra(name, value) => extras.restore(partition, name, value, bytes as u32)?,
            Entry::Key(key, stored) => table.restore(key, |cells| {
                for (start, end, value) in stored {
                    cells.push(Cell { start, end, value: decode_value(key, value, decode)? });
                }
                Ok(bytes)
            })?,
        }
    }
    Ok(())
}
