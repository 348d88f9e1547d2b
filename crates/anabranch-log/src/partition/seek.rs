//! Finding an offset or a time, with no need to list or read the whole partition.

use std::sync::Arc;

use anabranch_core::{Result, Timestamp};

use super::Partition;
use super::segment::Segment;
use super::walk::ChunkWalk;
use crate::format::head::Head;
use crate::format::index::Entry;
use crate::format::segment::PreviousEnd;

#[derive(Clone, Copy)]
pub(super) enum Target {
    Offset(u64),
    Time(Timestamp),
}

impl Target {
    fn is_after_segments(self, earlier: &PreviousEnd) -> bool {
        match self {
            Self::Offset(offset) => earlier.end_offset <= offset,
            Self::Time(time) => earlier.last_timestamp < time,
        }
    }

    /// Whether nothing before this chunk can be wanted. Chunks may share a timestamp.
    fn is_not_before(self, chunk: &Entry) -> bool {
        match self {
            Self::Offset(offset) => chunk.first_offset <= offset,
            Self::Time(time) => chunk.timestamp < time,
        }
    }
}

/// The boundary between two chunks.
pub(super) struct ChunkBoundary {
    pub(super) segment: Segment,
    pub(super) position: u64,
    /// No event from here on is below this offset.
    pub(super) end_offset: u64,
}

impl ChunkBoundary {
    fn start_of(segment: Segment) -> Self {
        let header = segment.header;
        Self { segment, position: header.first_chunk_at, end_offset: header.previous.end_offset }
    }

    /// Moves on to a segment that has a chunk left, and returns where that segment's chunks end. It
    /// fails if no chunk is left.
    pub(super) fn advance_to_chunk(&mut self, partition: &Partition, head: &Head) -> Result<u64> {
        loop {
            let end = self.segment.readable_end(&head.tail)?;
            if self.position < end {
                return Ok(end);
            }
            let number = self.segment.header.number;
            let ends_early = || {
                let offset = self.end_offset;
                let what =
                    format_args!("it ends at byte {end}, without the events from offset {offset}");
                self.segment.file.damaged(what).with_offset(offset)
            };
            if number >= head.tail.segment {
                return Err(ends_early());
            }
            let next = partition.open_segment(number + 1)?;
            if next.header.previous.length != self.position {
                return Err(ends_early());
            }
            *self = Self::start_of(next);
        }
    }
}

impl Partition {
    /// The offset of the first event stored at or after `time`, or the end.
    pub(crate) async fn offset_at(self: &Arc<Self>, time: Timestamp) -> Result<u64> {
        loop {
            let mut head = self.head().await?;
            if head.tail.last_timestamp < time {
                // An append that is under way may already have an earlier timestamp.
                head = self.head_under_lock().await?;
            }
            let found = self.run(move |partition| {
                partition.unless_stale(&head, partition.find_time(&head, time))
            });
            if let Some(offset) = found.await? {
                return Ok(offset);
            }
        }
    }

    fn find_time(&self, head: &Head, time: Timestamp) -> Result<u64> {
        if head.tail.last_timestamp < time || head.bounds().stored().is_none() {
            return Ok(head.tail.end_offset);
        }
        let mut boundary = self.seek(head, Target::Time(time))?;
        loop {
            let end = boundary.advance_to_chunk(self, head)?;
            let mut walk =
                ChunkWalk::new(&boundary.segment.file, boundary.position..end, boundary.end_offset)
                    .within(&head.tail);
            while let Some(chunk) = walk.next()? {
                if chunk.header.timestamp >= time {
                    // A filler stands for lost events, which may have been stored at or after
                    // `time`.
                    let is_gap = chunk.header.is_filler();
                    return Ok(if is_gap {
                        boundary.end_offset
                    } else {
                        chunk.header.first_offset
                    });
                }
                boundary.end_offset = chunk.header.end_offset();
            }
            boundary.position = end;
        }
    }

    /// Turns an error into `None` if `head` is stale, so that the caller tries again. Readers take
    /// no lock, so retention or recovery may have removed the files that `head` names.
    pub(super) fn unless_stale<T>(&self, head: &Head, outcome: Result<T>) -> Result<Option<T>> {
        let is_same =
            |now: Head| (now.first_segment, now.epoch) == (head.first_segment, head.epoch);
        match outcome {
            Err(_) if !self.live_head()?.is_some_and(is_same) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A boundary at, or shortly before, the chunk that holds `target`.
    pub(super) fn seek(&self, head: &Head, target: Target) -> Result<ChunkBoundary> {
        let segment = self.find_segment(head, target)?;
        let end = segment.readable_end(&head.tail)?;
        let indexed = segment.look_up(self.env(), end, |chunk| target.is_not_before(chunk))?;
        Ok(match indexed {
            Some(chunk) => {
                ChunkBoundary { segment, position: chunk.position, end_offset: chunk.first_offset }
            }
            None => ChunkBoundary::start_of(segment),
        })
    }

    /// Bisects the segments. It skips damaged ones, so that they fail only readers that need them.
    pub(super) fn find_segment(&self, head: &Head, target: Target) -> Result<Segment> {
        let (mut low, mut high) = (head.first_segment, head.tail.segment);
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            match self.first_whole_header(middle..=high)? {
                Some(header) if target.is_after_segments(&header.previous) => low = header.number,
                _ => high = middle - 1,
            }
        }
        self.open_segment(low)
    }
}
