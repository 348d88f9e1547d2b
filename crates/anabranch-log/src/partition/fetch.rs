//! Reading the chunks after a boundary into a batch. It moves no cursor.

use anabranch_core::backend::Fetched;
use anabranch_core::{Batch, Result};

use super::Partition;
use super::seek::ChunkBoundary;
use super::walk::{Chunk, ChunkWalk, chunk_error};
use crate::file::Source;
use crate::format::chunk;
use crate::format::head::Head;

/// A fetch stops at the first chunk boundary after this many bytes of records. So a full chunk comes
/// alone, and fits a core's cache.
const FETCH_BYTES: usize = 128 << 10;

/// Smaller fetches get a buffer of their own size, so that an event that the user keeps does not
/// pin a large one.
const POOLED_FETCH_BYTES: u64 = 64 << 10;

pub(super) struct Fetch<'a> {
    pub(super) partition: &'a Partition,
    pub(super) head: &'a Head,
    pub(super) boundary: &'a ChunkBoundary,
    /// Where the segment's chunks end, which is past `boundary`.
    pub(super) end: u64,
    /// Events below this offset are left out.
    pub(super) wanted: u64,
}

/// What a fetch has found, and the boundary after it.
pub(super) struct FetchOutcome {
    /// `None` if all its events lie before the wanted one.
    pub(super) fetched: Option<Fetched>,
    pub(super) position: u64,
    pub(super) end_offset: u64,
}

impl Fetch<'_> {
    pub(super) fn next_chunks(self, source: Source) -> Result<FetchOutcome> {
        let Self { partition, head, boundary, end, wanted } = self;
        let (file, pool) = (&boundary.segment.file, &partition.env().read_buffers);
        let is_pooled = end - boundary.position >= POOLED_FETCH_BYTES;
        let buffer = if is_pooled { pool.take() } else { Vec::new() };
        let mut walk = ChunkWalk::new(file, boundary.position..end, boundary.end_offset)
            .within(&head.tail)
            .reading_into(buffer, FETCH_BYTES, source);

        let (mut chunks, mut record_bytes) = (Vec::new(), 0);
        loop {
            match walk.next() {
                Ok(Some(chunk)) if chunk.header.is_filler() && !chunks.is_empty() => break,
                Ok(Some(Chunk { header, position, .. })) if header.is_filler() => {
                    let resumed_at = header.end_offset();
                    return Ok(FetchOutcome {
                        fetched: (wanted < resumed_at)
                            .then_some(Fetched::Overtaken { wanted, resumed_at }),
                        position: position + u64::from(header.size),
                        end_offset: resumed_at,
                    });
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
        let mut reached = (boundary.position, boundary.end_offset);
        for (position, header, payload) in chunks {
            if header.end_offset() > wanted {
                chunk::unpack(&header, payload, &mut buffer, &mut spans)
                    .map_err(|fault| chunk_error(file, position, header.first_offset, fault))?;
            }
            reached = (position + u64::from(header.size), header.end_offset());
        }
        spans.drain(..spans.partition_point(|span| span.offset < wanted));

        let data = if is_pooled { pool.share(buffer) } else { buffer.into() };
        let batch = (!spans.is_empty()).then(|| Batch::new(partition.number, data, spans));
        Ok(FetchOutcome {
            fetched: batch.map(Fetched::Batch),
            position: reached.0,
            end_offset: reached.1,
        })
    }
}
