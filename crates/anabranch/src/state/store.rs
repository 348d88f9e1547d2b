//! A partition's state while a task runs: decoding it, and deciding what a checkpoint holds.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anabranch_core::{BoxError, ErrorKind, Result};
use metrics::{Gauge, Histogram};
use tokio::time::Instant;

use super::changelog::Changelog;
use super::extras::Extras;
use super::format;
use super::format::{CheckpointPosition, CheckpointSummary, ENTRY_OVERHEAD_BYTES, EXTRA_MARKER};
use super::restore::Restored;
use super::schema::Kind;
use super::table::{Cell, Cells, KeyId, Table};
use super::values::StateCodec;
use crate::context::PartitionContext;
use crate::event::describe_key;
use crate::failure::guard;
use crate::observe::metrics::catalog;
use crate::time::describe_window;

/// How much is encoded or decoded before other tasks get the thread.
const TURN_BYTES: usize = 256 << 10;

/// It keeps an `A` for each key or window, and may hold events of type `T`.
pub(crate) struct StateStore<A, T> {
    pub(crate) table: Table<A>,
    pub(crate) extras: Extras<T>,
    /// As of the last checkpoint.
    pub(crate) stored: CheckpointPosition,
    values: Arc<StateCodec<A>>,
    changelog: Changelog,
    keys: Gauge,
    bytes: Gauge,
    held_events: Gauge,
    timers: Gauge,
    checkpoint_bytes: Gauge,
    checkpoint_seconds: Histogram,
}

impl<A: Send + 'static, T: Send> StateStore<A, T> {
    /// `None` if a stop came first. New or migrated state is stored before any event meets it, so
    /// that no older program takes up what this one has begun.
    pub(crate) async fn load(
        restored: Restored,
        values: &Arc<StateCodec<A>>,
        keep_for: Option<i64>,
        mut extras: Extras<T>,
        partition: &PartitionContext,
    ) -> Result<Option<Self>> {
        let Restored { changelog, last, entries, began_at, mut position } = restored;
        position.grace = position.grace.or(values.schema.shape.and(keep_for));
        let keys =
            last.map_or(0, |last| last.keys as usize).min(entries.len() / ENTRY_OVERHEAD_BYTES);
        let (mut table, mut rest) = (Table::new(keys, keep_for.is_some()), &entries[..]);
        let stored_schema = last.map_or(values.schema, |last| last.schema);
        while !rest.is_empty() {
            if partition.controls.must_stop.is_on() {
                return Ok(None);
            }
            let (decode, restored) = (values.decoder(stored_schema), (&mut table, &mut extras));
            decode_some(restored, partition.index, &mut rest, &decode)
                .map_err(|error| error.context("cannot restore its state"))?;
            drop(decode);
            partition.has_restore_moved.store(true, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
        drop(entries);
        // Older formats do not record the windows' settings, but the open windows show them.
        if let (None, Some(shape)) = (stored_schema.shape, values.schema.shape)
            && let Some(unfit) =
                table.all_cells().find(|cell| !shape.can_have(cell.start, cell.end))
        {
            let unfit = describe_window((unfit.start, unfit.end));
            return Err(values.schema.refuse(&unfit).context("cannot restore its state"));
        }

        let (group, labels) = (partition.options.labels(), &partition.labels);
        labels.gauge(catalog::RESTORE_SECONDS).set(began_at.elapsed());
        let gauge_if = |applies, metric| if applies { labels.gauge(metric) } else { Gauge::noop() };
        let mut store = Self {
            table,
            extras,
            stored: position,
            values: Arc::clone(values),
            changelog,
            keys: labels.gauge(catalog::STATE_KEYS),
            bytes: labels.gauge(catalog::STATE_BYTES),
            held_events: gauge_if(values.schema.order_grace.is_some(), catalog::HELD_EVENTS),
            timers: gauge_if(values.schema.kind == Kind::Process, catalog::TIMERS),
            checkpoint_bytes: labels.gauge(catalog::CHECKPOINT_BYTES),
            checkpoint_seconds: group.histogram(catalog::CHECKPOINT_SECONDS),
        };
        match store.changelog.base_for(values.schema) {
            Some(_) => store.changelog.update_pointer().await?,
            None => store.checkpoint(position, Instant::now()).await?,
        }
        store.report_size();
        Ok(Some(store))
    }

    /// After a failure, the table must not be stored again.
    pub(crate) async fn checkpoint(
        &mut self,
        position: CheckpointPosition,
        began_at: Instant,
    ) -> Result<()> {
        let storing = self.store(position).await;
        storing.map_err(|error| error.context("cannot store a checkpoint"))?;
        self.stored = position;
        self.checkpoint_seconds.record(began_at.elapsed());
        self.report_size();
        Ok(())
    }

    /// Fails if another member has claimed the state. Says whether the next checkpoint can wait.
    pub(crate) async fn confirm_claim(&mut self) -> Result<bool> {
        self.changelog.confirm_claim().await?;
        Ok(self.changelog.has_room_for_changes(0, self.stored_bytes()))
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.table.has_changes() || self.extras.has_changes()
    }

    fn stored_bytes(&self) -> u64 {
        self.table.stored_bytes() + self.extras.stored_bytes()
    }

    async fn store(&mut self, position: CheckpointPosition) -> Result<()> {
        let Self { table, extras, values, changelog, .. } = self;
        let changed = table.take_changed();
        let is_every_key = changed.len() == table.keys();
        let mut entries = encode(table, values, changed).await?;
        let mut extras_at = entries.bytes.len();
        extras.encode(&mut entries.bytes, false)?;
        changelog.check_snapshot().await?;
        let state_bytes = table.stored_bytes() + extras.stored_bytes();
        let base = changelog
            .base_for(values.schema)
            .filter(|_| changelog.has_room_for_changes(entries.bytes.len(), state_bytes));
        if base.is_none() {
            if !is_every_key {
                drop(entries);
                let all = table.all();
                entries = encode(table, values, all).await?;
                extras_at = entries.bytes.len();
            }
            entries.bytes.truncate(extras_at);
            extras.encode(&mut entries.bytes, true)?;
        }
        let Entries { bytes, has_human_readable_values } = entries;
        self.checkpoint_bytes.set(bytes.len() as f64);
        let summary = CheckpointSummary {
            base,
            schema: values.schema,
            has_human_readable_values,
            may_have_extras: bytes.len() > extras_at || values.schema.needs_version_4(),
            keys: table.keys() as u64,
            position,
        };
        changelog.write(&bytes, summary).await
    }

    fn report_size(&self) {
        let Extras { held, event_timers, clock_timers, .. } = &self.extras;
        self.keys.set(self.table.keys() as f64);
        self.bytes.set(self.stored_bytes() as f64);
        self.held_events.set(held.len() as f64);
        self.timers.set((event_timers.len() + clock_timers.len()) as f64);
    }
}

impl<A, T> Drop for StateStore<A, T> {
    /// The next owner reports from here on, perhaps from another process.
    fn drop(&mut self) {
        for gauge in
            [&self.keys, &self.bytes, &self.held_events, &self.timers, &self.checkpoint_bytes]
        {
            gauge.set(0);
        }
    }
}

/// What a checkpoint holds.
#[derive(Default)]
struct Entries {
    bytes: Vec<u8>,
    has_human_readable_values: bool,
}

async fn encode<A: 'static>(
    table: &mut Table<A>,
    values: &StateCodec<A>,
    ids: Vec<KeyId>,
) -> Result<Entries> {
    let (mut entries, mut turn_ends_at) = (Entries::default(), TURN_BYTES);
    let decode = values.decoder(values.schema);
    for id in ids {
        let before = entries.bytes.len();
        if table.is_worth_storing(id) {
            encode_entry(&mut entries, table.key(id), table.cells(id), values)?;
            // Some values encode and never decode. That must show before the bytes are all there is.
            let rest = &mut &entries.bytes[before..];
            let (key, count) = format::get_entry(rest)?;
            decode_cells(rest, key, count, &decode, &mut Cells::new())?;
        }
        table.note_stored(id, entries.bytes.len() - before);
        if entries.bytes.len() >= turn_ends_at {
            turn_ends_at = entries.bytes.len() + TURN_BYTES;
            tokio::task::yield_now().await;
        }
    }
    Ok(entries)
}

fn encode_entry<A: 'static>(
    entries: &mut Entries,
    key: &[u8],
    cells: &[Cell<A>],
    values: &StateCodec<A>,
) -> Result<()> {
    let Entries { bytes: out, has_human_readable_values } = entries;
    format::put_entry(out, key, cells.len());
    for Cell { start, end, value } in cells {
        let write_value = |out: &mut Vec<u8>| {
            let value_at = out.len();
            guard(|| Ok(values.encode(value, out)?)).inspect(|()| {
                *has_human_readable_values |= values.is_human_readable(&out[value_at..]);
            })
        };
        format::put_cell(out, (*start, *end), write_value)
            .map_err(|failure| failure.into_error(ErrorKind::Encode, "encoding", state_of(key)))?;
    }
    Ok(())
}

fn decode_some<A, T>(
    (table, extras): (&mut Table<A>, &mut Extras<T>),
    partition: u32,
    rest: &mut &[u8],
    decode: &impl Fn(&[u8]) -> Result<A, BoxError>,
) -> Result<()> {
    let turn_ends_at = rest.len().saturating_sub(TURN_BYTES);
    while rest.len() > turn_ends_at {
        let before = rest.len();
        let (key, count) = format::get_entry(rest)?;
        if count == EXTRA_MARKER {
            let value = format::get_sized(rest)?;
            extras.restore(partition, key, value, (before - rest.len()) as u32)?;
            continue;
        }
        table.restore(key, |cells| {
            decode_cells(rest, key, count, decode, cells).map(|()| before - rest.len())
        })?;
    }
    Ok(())
}

fn decode_cells<A>(
    rest: &mut &[u8],
    key: &[u8],
    count: u32,
    decode: &impl Fn(&[u8]) -> Result<A, BoxError>,
    cells: &mut Cells<A>,
) -> Result<()> {
    for _ in 0..count {
        let (start, end, bytes) = format::get_cell(rest)?;
        let value = guard(|| Ok(decode(bytes)?))
            .map_err(|failure| failure.into_error(ErrorKind::Decode, "decoding", state_of(key)))?;
        cells.push(Cell { start, end, value });
    }
    Ok(())
}

fn state_of(key: &[u8]) -> String {
    format!("the state of {}", describe_key(key))
}
