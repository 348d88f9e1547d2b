//! Checking every byte of a partition's segments, and finding where each piece of damage ends.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Finding, Inspection, Result, Timestamp};

use super::Partition;
use super::walk::{ChunkWalk, chunk_error};
use crate::file::{NamedFile, unless_damaged};
use crate::format::chunk;
use crate::format::head::{Head, Tail};
use crate::format::segment::{self, EMPTY_BYTES, PreviousEnd, Sequences};

/// How much is searched at a time for the next whole chunk.
const SEARCH_BYTES: usize = 1 << 20;

/// A repair recreates each missing segment. If more than this are missing, the head is wrong.
const MAX_MISSING_SEGMENTS: u64 = 10_000;

/// Bytes of a segment that cannot be read. A range that starts at 0 includes the header.
pub(super) struct DamagedRange {
    pub(super) bytes: Range<u64>,
    pub(super) offsets: Range<u64>,
    /// No event in it was stored later.
    pub(super) until: Timestamp,
    cause: Error,
}

/// What it takes to rewrite a damaged segment.
pub(super) struct DamagedSegment {
    pub(super) number: u64,
    pub(super) previous: PreviousEnd,
    pub(super) sequences: Sequences,
    /// What the file's length should be, or `None` for the last segment, which may go on.
    pub(super) length: Option<u64>,
    pub(super) ranges: Range<usize>,
}

pub(super) struct Scan<'a> {
    partition: &'a Partition,
    end: Tail,
    /// Where the log stands after what has been checked.
    reached: PreviousEnd,
    sequences: Sequences,
    events: u64,
    pub(super) ranges: Vec<DamagedRange>,
    pub(super) damaged_segments: Vec<DamagedSegment>,
    /// The index of the first range with no whole chunk after it yet, so its end offset is unknown.
    first_open: usize,
}

impl Partition {
    /// Checks every segment. It takes no lock, so writers go on.
    pub(crate) async fn verify(self: &Arc<Self>) -> Result<Inspection> {
        loop {
            let head = self.head().await?;
            let scanning = self.run(move |partition| {
                let scan = partition.unless_stale(&head, Scan::run(partition, &head))?;
                let Some(mut scan) = scan else { return Ok(None) };
                // What retention or recovery has removed meanwhile looks like damage.
                let now = partition.live_head()?.filter(|now| now.epoch == head.epoch);
                now.inspect(|now| {
                    scan.damaged_segments.retain(|damaged| damaged.number >= now.first_segment);
                });
                Ok(now.map(|_| scan.inspection()))
            });
            if let Some(inspection) = scanning.await? {
                return Ok(inspection);
            }
        }
    }
}

impl<'a> Scan<'a> {
    pub(super) fn run(partition: &'a Partition, head: &Head) -> Result<Self> {
        let numbers = head.first_segment..=head.tail.segment;
        let named = head.tail.segment + 1 - head.first_segment;
        let missing = named - partition.segments_among(&numbers)?.len() as u64;
        if missing > MAX_MISSING_SEGMENTS {
            let fault = format_args!("it names {missing} segments that are not there");
            return Err(partition.head_file.damaged(fault));
        }
        let (end_offset, total_bytes) = (head.removed_offsets, head.removed_bytes);
        let mut scan = Self {
            partition,
            end: head.tail,
            reached: PreviousEnd { end_offset, total_bytes, ..PreviousEnd::default() },
            sequences: Sequences::new(),
            events: 0,
            ranges: Vec::new(),
            damaged_segments: Vec::new(),
            first_open: 0,
        };
        numbers.into_iter().try_for_each(|number| scan.check_segment(number))?;
        Ok(scan)
    }

    pub(super) fn inspection(&self) -> Inspection {
        let ranges =
            self.damaged_segments.iter().flat_map(|damaged| &self.ranges[damaged.ranges.clone()]);
        let finding = |range: &DamagedRange| Finding {
            cause: range.cause.clone(),
            lost: Some(range.offsets.clone()),
        };
        Inspection { events: self.events, findings: ranges.map(finding).collect() }
    }

    fn check_segment(&mut self, number: u64) -> Result<()> {
        let (partition, is_last) = (self.partition, number == self.end.segment);
        let end = match is_last {
            true => Some(PreviousEnd::from(&self.end)),
            false => {
                unless_damaged(partition.open_segment(number + 1))?.map(|next| next.header.previous)
            }
        };
        let file = partition.env().open_if_present(&partition.segment_path(number))?;
        let size = file.as_ref().map_or(Ok(0), NamedFile::size)?;
        let mut length = end.map_or(size, |end| end.length);
        let (previous, first_range) = (self.reached, self.ranges.len());
        let start = self.check_start(number);
        if let (Some(file), Err(_)) = (&file, &start) {
            // The sequences may be whole behind a damaged header, and no earlier segment may have
            // them.
            let bytes = file.read_vec(segment::HEADER_BYTES as u64, SEARCH_BYTES)?;
            self.sequences.extend(segment::decode_sequences(&bytes).unwrap_or_default());
        }
        let sequences = self.sequences.clone();

        let mut stop = match start {
            Ok(first_chunk_at) => self.check_chunks(file.as_ref(), first_chunk_at..length)?,
            Err(damage) if damage.kind() == ErrorKind::Damaged => Some((0, damage)),
            Err(other) => return Err(other),
        };
        while let Some((start, cause)) = stop {
            let found =
                file.as_ref().map(|file| self.find_chunk(file, start, length.min(size), end));
            let resumed = found.transpose()?.flatten();
            if resumed.is_none() && end.is_none() {
                // Nothing else records this segment's length, so it can grow to fit a header and a
                // filler.
                let header = if start == 0 { EMPTY_BYTES } else { 0 };
                length = length.max(start + (header + chunk::HEADER_BYTES) as u64);
            }
            let resumed = resumed.unwrap_or(length);
            self.add_range(start..resumed, cause);
            stop = self.check_chunks(file.as_ref(), resumed..length)?;
        }
        let total_bytes = self.reached.total_bytes;
        self.reached = end.unwrap_or(PreviousEnd { length, total_bytes, ..self.reached });
        if let Some(end) = end {
            self.close_ranges(end.end_offset, end.last_timestamp);
        }
        if let Some(file) = file.filter(|_| size > length && !is_last) {
            let cause = file.damaged(format_args!("it goes on past its end, byte {length}"));
            self.add_range(length..size, cause);
            self.close_ranges(self.reached.end_offset, self.reached.last_timestamp);
        }
        if self.ranges.len() > first_range {
            let (length, ranges) = ((!is_last).then_some(length), first_range..self.ranges.len());
            self.damaged_segments.push(DamagedSegment {
                number,
                previous,
                sequences,
                length,
                ranges,
            });
        }
        Ok(())
    }

    /// Returns where the chunks begin.
    fn check_start(&mut self, number: u64) -> Result<u64> {
        let segment = self.partition.open_segment(number)?;
        self.sequences = segment.initial_sequences()?;
        self.reached = segment.header.previous;
        Ok(segment.header.first_chunk_at)
    }

    /// Returns the position and the cause of the first damage.
    fn check_chunks(
        &mut self,
        file: Option<&NamedFile>,
        range: Range<u64>,
    ) -> Result<Option<(u64, Error)>> {
        let Some(file) = file else { return Ok(None) };
        let mut position = range.start;
        let mut walk = ChunkWalk::new(file, range, self.reached.end_offset).within(&self.end);
        let (mut buffer, mut spans) = (Vec::new(), Vec::new());
        loop {
            let chunk = match walk.next() {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(None),
                Err(damage) if damage.kind() == ErrorKind::Damaged => {
                    return Ok(Some((position, damage)));
                }
                Err(other) => return Err(other),
            };
            let (header, size) = (chunk.header, u64::from(chunk.header.size));
            buffer.clear();
            spans.clear();
            buffer.extend_from_slice(&chunk.bytes[chunk.bytes.len() - chunk.payload.len()..]);
            if let Err(fault) = chunk::unpack(&header, 0..buffer.len(), &mut buffer, &mut spans) {
                return Ok(Some((
                    position,
                    chunk_error(file, position, header.first_offset, fault),
                )));
            }
            self.close_ranges(header.first_offset, header.timestamp);
            self.sequences.extend(chunk.sequence.map(|(producer, last)| (producer.into(), last)));
            (self.reached.end_offset, self.reached.last_timestamp) =
                (header.end_offset(), header.timestamp);
            self.reached.total_bytes = self.reached.total_bytes.saturating_add(size);
            self.events += u64::from(header.count);
            position += size;
        }
    }

    /// The first whole chunk after the damaged one at `start`.
    fn find_chunk(
        &self,
        file: &NamedFile,
        start: u64,
        length: u64,
        end: Option<PreviousEnd>,
    ) -> Result<Option<u64>> {
        let last_offset = end.map_or(u64::MAX, |end| end.end_offset);
        let last_time = end.map_or(Timestamp(u64::MAX), |end| end.last_timestamp);
        let is_chunk = |position: u64, bytes: &[u8]| -> Result<bool> {
            let may_be = chunk::claimed_offset_and_time(bytes).is_some_and(|(offset, time)| {
                (self.reached.end_offset..=last_offset).contains(&offset)
                    && (self.reached.last_timestamp..=last_time).contains(&time)
            });
            let mut walk = ChunkWalk::new(file, position..length.max(position), 0);
            Ok(may_be && unless_damaged(walk.next())?.flatten().is_some())
        };
        // Prefer the size that the damaged chunk states, since an event's body could look like a
        // chunk.
        let header_at = |position| file.read_vec(position, chunk::HEADER_BYTES);
        let mut claimed = chunk::claimed_size(&header_at(start)?).ok().map(|n| start + n as u64);
        if let Some(position) = claimed.filter(|&position| position != length)
            && !is_chunk(position, &header_at(position)?)?
        {
            claimed = None;
        }
        let searched = start + chunk::HEADER_BYTES as u64..claimed.unwrap_or(length);
        for from in searched.clone().step_by(SEARCH_BYTES) {
            let bytes = file.read_vec(from, SEARCH_BYTES + chunk::HEADER_BYTES - 1)?;
            for (position, header) in (from..searched.end).zip(bytes.windows(chunk::HEADER_BYTES)) {
                // A damaged size can point past whole chunks, which then lead up to that place.
                if is_chunk(position, header)?
                    && claimed.map_or(Ok(true), |end| is_whole(file, position..end))?
                {
                    return Ok(Some(position));
                }
            }
        }
        Ok(claimed)
    }

    fn add_range(&mut self, bytes: Range<u64>, cause: Error) {
        let (offset, until) = (self.reached.end_offset, self.reached.last_timestamp);
        self.reached.total_bytes =
            self.reached.total_bytes.saturating_add(bytes.end.saturating_sub(bytes.start));
        self.ranges.push(DamagedRange { bytes, offsets: offset..offset, until, cause });
    }

    /// Gives the open ranges their end offset. There is no telling which of them held which events,
    /// so all the lost offsets are assigned to the first.
    fn close_ranges(&mut self, next_offset: u64, until: Timestamp) {
        for (index, range) in self.ranges[self.first_open..].iter_mut().enumerate() {
            let end = next_offset.max(range.offsets.start);
            (range.offsets, range.until) =
                (if index == 0 { range.offsets.start } else { end }..end, until);
        }
        self.first_open = self.ranges.len();
    }
}

fn is_whole(file: &NamedFile, bytes: Range<u64>) -> Result<bool> {
    let mut walk = ChunkWalk::new(file, bytes, 0);
    loop {
        match unless_damaged(walk.next())? {
            Some(Some(_)) => {}
            ended => return Ok(ended.is_some()),
        }
    }
}
