//! Finding an offset or a time, with no need to list or read the whole partition.

use std::sync::Arc;

use anabranch_core::backend::{Fetched, Reader};
use anabranch_core::{Result, Timestamp};

use super::segment::Segment;
use super::walk::ChunkWalk;
use super::{LogReader, Partition};
use crate::file::unless_damaged;
use crate::format::head::Head;
use crate::format::index::Entry;
use crate::format::segment::Previous;

#[derive(Clone, Copy)]
pub(super) enum Target {
    Offset(u64),
    Time(Timestamp),
}

impl Target {
    fn is_after_segments(self, earlier: &Previous) -> bool {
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
pub(super) struct Place {
    pub(super) segment: Segment,
    pub(super) position: u64,
    /// No event from here on is below this offset.
    pub(super) end_offset: u64,
}

impl Place {
    fn start_of(segment: Segment) -> Self {
        let header = segment.header;
        Self { segment, position: header.first_chunk_at, end_offset: header.previous.end_offset }
    }

    /// Moves on to a segment with a chunk left, and says where its chunks end. There must be one.
    pub(super) fn reach_chunk(&mut self, partition: &Partition, head: &Head) -> Result<u64> {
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
                partition.unless_overtaken(&head, partition.find_time(&head, time))
            });
            if let Some(offset) = found.await? {
                return Ok(offset);
            }
        }
    }

    /// The lowest offset that an event stored at or after `time` has, or can still get. Where times
    /// tell nothing, as after the clock was set back, only events that are still to come count.
    pub(crate) async fn first_offset_since(self: &Arc<Self>, time: Timestamp) -> Result<u64> {
        let Head { tail, next_offset, .. } = self.head().await?;
        if !(time..=self.host().clock.now()).contains(&tail.last_timestamp) {
            return Ok(next_offset);
        }
        let finding = async {
            let mut offset = self.offset_at(time).await?;
            let mut reader = LogReader::new(Arc::clone(self), offset);
            while offset < tail.end_offset {
                match reader.next().await? {
                    Fetched::Overtaken { resumed_at, .. } => offset = resumed_at,
                    Fetched::Batch(batch) => {
                        return Ok(batch.spans().first().map(|span| span.offset));
                    }
                }
            }
            Ok(None)
        };
        Ok(unless_damaged(finding.await)?.flatten().unwrap_or(next_offset))
    }

    fn find_time(&self, head: &Head, time: Timestamp) -> Result<u64> {
        if head.tail.last_timestamp < time || head.bounds().stored().is_none() {
            return Ok(head.tail.end_offset);
        }
        let mut place = self.seek(head, Target::Time(time))?;
        loop {
            let end = place.reach_chunk(self, head)?;
            let mut walk =
                ChunkWalk::new(&place.segment.file, place.position..end, place.end_offset)
                    .within(&head.tail);
            while let Some(chunk) = walk.next()? {
                if chunk.header.timestamp >= time {
                    // Events that a repair gave up may have been stored since then.
                    let is_gap = chunk.header.is_filler();
                    return Ok(if is_gap { place.end_offset } else { chunk.header.first_offset });
                }
                place.end_offset = chunk.header.end_offset();
            }
            place.position = end;
        }
    }

    /// Readers take no lock, so retention or recovery may remove files under them. An error counts
    /// only if neither has happened since `head`; otherwise this is `None`, and they look again.
    pub(super) fn unless_overtaken<T>(&self, head: &Head, outcome: Result<T>) -> Result<Option<T>> {
        let is_same =
            |now: Head| (now.first_segment, now.epoch) == (head.first_segment, head.epoch);
        match outcome {
            Err(_) if !self.live_head()?.is_some_and(is_same) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A place at, or shortly before, the chunk that holds `target`.
    pub(super) fn seek(&self, head: &Head, target: Target) -> Result<Place> {
        let segment = self.find_segment(head, target)?;
        let end = segment.readable_end(&head.tail)?;
        let indexed = segment.look_up(self.host(), end, |chunk| target.is_not_before(chunk))?;
        Ok(match indexed {
            Some(chunk) => {
                Place { segment, position: chunk.position, end_offset: chunk.first_offset }
            }
            None => Place::start_of(segment),
        })
    }

    /// Bisects the segments. It passes over damaged ones, so that they stop only those who need them.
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
