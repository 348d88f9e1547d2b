//! Appending under the lock: deduplicate, write, sync if the stream says so, publish.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::{ByteSize, Error, ErrorKind, OutgoingBatch, Result};

use super::lock::Locked;
use super::segment::Segment;
use crate::format::chunk;
use crate::format::head::Tail;

/// How many offsets are reserved with one sync, and so may skip after a reboot.
const OFFSET_BLOCK: u64 = 1 << 20;

/// In a bulk load, segments up to this size come and go so fast that the cost of each file counts. So a new segment
/// is preallocated, and its index is left to the first seek, which has little to read.
const SMALL_SEGMENT_BYTES: u64 = 8 << 20;

/// Preallocating needs room for so many segments above the floor of free space, since many partitions may do it at once.
const SEGMENTS_FREE_TO_PREALLOCATE: u64 = 64;

/// The batches of one call to a writer.
pub(super) struct Append {
    pub(super) producer: Option<Arc<str>>,
    pub(super) batches: Vec<OutgoingBatch>,
    pub(super) is_bulk_load: bool,
}

impl Append {
    pub(super) fn bytes(&self) -> u64 {
        self.batches.iter().map(|batch| batch.records().len() as u64).sum()
    }

    fn events(&self) -> u64 {
        self.batches.iter().map(|batch| u64::from(batch.count())).sum()
    }

    pub(super) fn check_sizes(&self) -> Result<()> {
        // Half the limit, which leaves plenty for the chunk's own fields.
        let limit = chunk::MAX_BYTES / 2;
        match self.batches.iter().map(|batch| batch.records().len()).find(|&size| size > limit) {
            Some(size) => {
                let message = format!("a batch of {size} bytes is over the limit of {limit}");
                Err(Error::new(ErrorKind::TooLarge, message))
            }
            None => Ok(()),
        }
    }
}

impl Locked {
    /// Whether `append` needs nothing but writes to the page cache: no sync, no new or removed segment, no index entry,
    /// and no reading of sequences.
    pub(super) fn is_quick(&self, append: &Append) -> bool {
        let (settings, tail) = (self.partition().stream.settings(), self.head.tail);
        let bytes = append.bytes() + append.batches.len() as u64 * chunk::MAX_PREFIX_BYTES as u64;
        settings.is_buffered()
            && self.head.next_offset + append.events() <= self.head.reserved
            && tail.segment_bytes + bytes <= settings.segment_bytes
            && settings.max_bytes.is_none_or(|limit| self.head.retained_bytes() + bytes <= limit)
            && self
                .lock
                .cache
                .segment
                .as_ref()
                .is_some_and(|segment| !segment.indexes_any_of(tail.position, bytes))
            && (append.producer.is_none() || self.lock.cache.sequences_at(&tail).is_some())
    }

    /// They share one sync, and succeed or fail together.
    pub(super) fn append(&mut self, mut appends: Vec<Append>) -> Result<()> {
        self.partition().stream.check_not_deleted()?;
        self.drop_duplicates(&mut appends)?;
        if appends.iter().all(|append| append.batches.is_empty()) {
            return Ok(());
        }
        self.check_room(appends.iter().map(Append::bytes).sum())?;
        self.reserve_offsets(appends.iter().map(Append::events).sum())?;

        let before = self.head;
        if let Err(error) = self.write(&appends) {
            self.head = before;
            self.clear_cache();
            // If the write cannot be undone now, the lock's next holder adopts its whole chunks.
            let is_undone = self.cut_at_tail().is_ok();
            return Err(error.with_may_be_stored(!is_undone));
        }
        self.publish_since(&before).map_err(|error| error.with_may_be_stored(true))?;

        // The events are stored even if retention fails, and the next append tries it again.
        if let Err(error) = self.remove_excess() {
            self.clear_cache();
            self.partition().warn_of_failed_retention(&error);
        }
        Ok(())
    }

    fn drop_duplicates(&mut self, appends: &mut [Append]) -> Result<()> {
        // Two writers may have one name.
        let mut pending = HashMap::new();
        for Append { producer, batches, .. } in appends {
            let Some(producer) = producer.as_deref() else { continue };
            let last = pending.entry(producer).or_insert(self.last_sequence(producer)?);
            let keep_new = |batch: OutgoingBatch| {
                let batch = match *last {
                    Some(last) => batch.after_sequence(last)?,
                    None => batch,
                };
                *last = batch.sequences().last().copied().or(*last);
                Some(batch)
            };
            *batches = std::mem::take(batches).into_iter().filter_map(keep_new).collect();
        }
        Ok(())
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let env = self.partition().env();
        let needed = env.min_free_bytes.saturating_add(bytes);
        match env.free_bytes(&self.partition().path)? {
            Some(free) if free < needed => Err(Error::new(
                ErrorKind::DiskFull,
                format!(
                    "the disk has {} free, and appends stop at a floor of {}; free some space, or \
                     lower the floor with min_free in the URL",
                    ByteSize::from(free),
                    ByteSize::from(env.min_free_bytes)
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Readers may see events that a loss of power takes back. So their offsets are durably marked
    /// as used before anyone sees them.
    fn reserve_offsets(&mut self, count: u64) -> Result<()> {
        let needed = self.head.next_offset + count;
        if needed <= self.head.reserved {
            return Ok(());
        }
        self.head.reserved = needed + OFFSET_BLOCK;
        self.checkpoint()
    }

    fn write(&mut self, appends: &[Append]) -> Result<()> {
        let partition = Arc::clone(&self.lock.partition);
        let settings = partition.stream.settings();
        // Never earlier than the last, so that times stay sorted when the clock steps back.
        let timestamp = partition.env().clock.now().max(self.head.tail.last_timestamp);
        let batches = appends.iter().flat_map(|append| {
            append.batches.iter().map(|batch| (append.producer.as_deref(), batch))
        });
        let is_bulk_load = settings.segment_bytes <= SMALL_SEGMENT_BYTES
            && appends.iter().all(|append| append.is_bulk_load);
        let mut unwritten = Vec::new();
        for (producer, batch) in batches {
            let chunk = chunk::encode(
                batch,
                producer,
                self.head.next_offset,
                timestamp,
                settings.compression,
            );
            let filled = self.head.tail.segment_bytes;
            if filled > 0 && filled + u64::from(chunk.header.size) > settings.segment_bytes {
                self.write_chunks(&std::mem::take(&mut unwritten), is_bulk_load)?;
                self.start_segment()?;
                if is_bulk_load
                    && self
                        .check_room(SEGMENTS_FREE_TO_PREALLOCATE * settings.segment_bytes)
                        .is_ok()
                {
                    self.tail_segment()?.file.preallocate(settings.segment_bytes);
                }
            }
            if let Some((producer, &last)) = producer.zip(batch.sequences().last()) {
                let known = self.sequences()?;
                known.insert(producer, last, timestamp);
                known.position += u64::from(chunk.header.size);
            }
            let position = self.head.tail.position;
            self.head.tail.advance_past(&chunk.header);
            self.head.next_offset = self.head.tail.end_offset;
            unwritten.push((position, chunk));
        }
        self.write_chunks(&unwritten, is_bulk_load)?;
        if settings.is_buffered() { Ok(()) } else { self.sync_tail() }
    }

    /// Writes consecutive chunks of the tail's segment, each at its position, with one call.
    fn write_chunks(
        &mut self,
        chunks: &[(u64, chunk::Encoded<'_>)],
        is_bulk_load: bool,
    ) -> Result<()> {
        let Some(&(start, _)) = chunks.first() else { return Ok(()) };
        let segment = self.tail_segment()?;
        let parts = chunks.iter().flat_map(|(_, chunk)| [&chunk.prefix[..], &chunk.payload]);
        segment.file.write_at(&Vec::from_iter(parts), start)?;
        if is_bulk_load {
            return Ok(());
        }
        let headers = chunks.iter().map(|(_, chunk)| &chunk.header);
        segment.index_chunks(self.partition().env(), start, headers)
    }

    /// Seals the tail's segment by starting the next. Neither is synced, so that a `buffered`
    /// stream never waits for the disk here; recovery follows the chain instead.
    pub(super) fn start_segment(&mut self) -> Result<()> {
        let partition = Arc::clone(&self.lock.partition);
        let (number, previous) = (self.head.tail.segment + 1, (&self.head.tail).into());
        let known = self.sequences()?;
        let segment =
            Segment::create(partition.env(), &partition.path, number, previous, &known.last)?;
        (known.segment, known.position) = (number, segment.header.first_chunk_at);
        self.head.tail = Tail::start_of(&segment.header);
        self.lock.cache.segment = Some(Arc::new(segment));
        Ok(())
    }
}
