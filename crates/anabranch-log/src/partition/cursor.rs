//! A reader's place in a partition, and the blocking step that fetches the next batch.

use anabranch_core::backend::Fetched;
use anabranch_core::{Batch, Result};

use super::Partition;
use super::seek::{Place, Target};
use super::walk::{Chunk, ChunkWalk, chunk_error};
use crate::format::chunk;
use crate::format::head::Head;

/// A fetch stops at the first chunk boundary after this many bytes of records.
const FETCH_BYTES: usize = 256 << 10;

/// Smaller fetches get a buffer of their own size, so that an event that the user keeps does not
/// pin a large one.
const POOLED_FETCH_BYTES: u64 = 64 << 10;

pub(super) struct Cursor {
    /// The lowest offset that has not been delivered.
    wanted: u64,
    /// With the head's epoch in which it was found.
    place: Option<(u64, Place)>,
}

pub(super) enum Step {
    Found {
        fetched: Fetched,
        has_more: bool,
    },
    CaughtUp,
    /// The head cannot be read without the lock.
    Unsettled,
}

impl Cursor {
    pub(super) fn new(from: u64) -> Self {
        Self { wanted: from, place: None }
    }

    pub(super) fn step(&mut self, partition: &Partition) -> Result<Step> {
        loop {
            let Some(head) = partition.live_head()? else { return Ok(Step::Unsettled) };
            self.place.take_if(|(epoch, place)| {
                *epoch != head.epoch || place.segment.header.number < head.first_segment
            });
            let fetched = if self.wanted < head.removed_offsets {
                let wanted = std::mem::replace(&mut self.wanted, head.removed_offsets);
                Some(Fetched::Overtaken { wanted, resumed_at: self.wanted })
            } else if self.wanted < head.tail.end_offset {
                self.fetch_if_current(partition, &head)?
            } else {
                partition.stream.check_not_deleted()?;
                return Ok(Step::CaughtUp);
            };
            if let Some(fetched) = fetched {
                return Ok(Step::Found { fetched, has_more: self.wanted < head.tail.end_offset });
            }
        }
    }

    /// `None` also if `head` went out of date meanwhile. After a recovery, other events may lie
    /// where the cursor was.
    fn fetch_if_current(&mut self, partition: &Partition, head: &Head) -> Result<Option<Fetched>> {
        let wanted = self.wanted;
        let fetched = partition.unless_overtaken(head, self.fetch(partition, head))?.flatten();
        if partition.live_head()?.is_some_and(|now| now.epoch == head.epoch) {
            return Ok(fetched);
        }
        *self = Self::new(wanted);
        Ok(None)
    }

    /// Reads the next chunks. `None` if all their events lie before the wanted one.
    fn fetch(&mut self, partition: &Partition, head: &Head) -> Result<Option<Fetched>> {
        let (_, place) = match &mut self.place {
            Some(place) => place,
            none => none.insert((head.epoch, partition.seek(head, Target::Offset(self.wanted))?)),
        };
        let end = place.reach_chunk(partition, head)?;
        let file = &place.segment.file;
        let pool = &partition.host().read_buffers;
        let is_pooled = end - place.position >= POOLED_FETCH_BYTES;
        let buffer = if is_pooled { pool.take() } else { Vec::new() };
        let mut walk = ChunkWalk::new(file, place.position..end, place.end_offset)
            .within(&head.tail)
            .reading_into(buffer, FETCH_BYTES);

        let (mut chunks, mut record_bytes) = (Vec::new(), 0);
        loop {
            match walk.next() {
                Ok(Some(chunk)) if chunk.header.is_filler() && !chunks.is_empty() => break,
                Ok(Some(Chunk { header, position, .. })) if header.is_filler() => {
                    (place.position, place.end_offset) =
                        (position + u64::from(header.size), header.end_offset());
                    let (wanted, resumed_at) = (self.wanted, place.end_offset);
                    self.wanted = wanted.max(resumed_at);
                    return Ok(
                        (wanted < resumed_at).then_some(Fetched::Overtaken { wanted, resumed_at })
                    );
                }
                Ok(Some(chunk)) => {
                    record_bytes += chunk.header.record_bytes as usize;
                    chunks.push((chunk.position, chunk.header, chunk.payload));
                }
                Err(error) if chunks.is_empty() => return Err(error),
                // The events before the damage are delivered first; the next fetch reports it.
                Ok(None) | Err(_) => break,
            }
            if walk.is_drained() || record_bytes >= FETCH_BYTES {
                break;
            }
        }

        let mut buffer = walk.into_buffer();
        let mut spans =
            Vec::with_capacity(chunks.iter().map(|(_, header, _)| header.count as usize).sum());
        let mut reached = (place.position, place.end_offset);
        for (position, header, payload) in chunks {
            if header.end_offset() > self.wanted {
                chunk::unpack(&header, payload, &mut buffer, &mut spans)
                    .map_err(|fault| chunk_error(file, position, header.first_offset, fault))?;
            }
            reached = (position + u64::from(header.size), header.end_offset());
        }
        (place.position, place.end_offset) = reached;
        spans.drain(..spans.partition_point(|span| span.offset < self.wanted));
        self.wanted = self.wanted.max(place.end_offset);

        let data = if is_pooled { pool.share(buffer) } else { buffer.into() };
        Ok((!spans.is_empty()).then(|| Fetched::Batch(Batch::new(partition.number, data, spans))))
    }
}
