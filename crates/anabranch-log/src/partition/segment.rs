//! A partition's segment files.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anabranch_core::Result;

use super::Partition;
use crate::file::{NamedFile, unless_damaged};
use crate::format::head::Tail;
use crate::format::segment::{self, Header, Previous, Sequences};
use crate::format::{Fault, RECORD_READ_BYTES};
use crate::host::Host;

const SEGMENT_ENDING: &str = "segment";
const INDEX_ENDING: &str = "index";

/// An open segment whose header has been checked.
pub(super) struct Segment {
    pub(super) file: NamedFile,
    pub(super) header: Header,
}

impl Segment {
    /// Starts a segment, without syncing it.
    pub(super) fn create(
        host: &Host,
        dir: &Path,
        number: u64,
        previous: Previous,
        sequences: &Sequences,
    ) -> Result<Self> {
        let (header, bytes) = segment::encode(number, previous, sequences);
        let file = host.open_or_create(&segment_path(dir, number))?;
        file.write_at(&[&bytes], 0)?;
        Ok(Self { file, header })
    }

    pub(super) fn index_path(&self) -> PathBuf {
        index_path_of(self.file.path())
    }

    /// How far this segment may be read while the log ends at `tail`.
    pub(super) fn readable_end(&self, tail: &Tail) -> Result<u64> {
        if self.header.number == tail.segment { Ok(tail.position) } else { self.file.size() }
    }

    /// The producers' sequences as they stood when the segment began.
    pub(super) fn initial_sequences(&self) -> Result<Sequences> {
        let start = segment::HEADER_BYTES as u64;
        let faulty = |fault| self.file.faulty("the list of producer sequences", fault);
        if self.header.first_chunk_at > self.file.size()? {
            return Err(faulty(Fault::CUT_SHORT));
        }
        let length = self.header.first_chunk_at.saturating_sub(start);
        segment::decode_sequences(&self.file.read_vec(start, length as usize)?).map_err(faulty)
    }
}

impl Partition {
    pub(super) fn segment_path(&self, number: u64) -> PathBuf {
        segment_path(&self.path, number)
    }

    pub(super) fn open_segment(&self, number: u64) -> Result<Segment> {
        let file = self.host().open(&self.segment_path(number))?;
        let header = segment::decode_header(&file.read_vec(0, RECORD_READ_BYTES)?)
            .map_err(|fault| file.faulty("the header", fault))?;
        if header.number != number {
            return Err(file.damaged(format_args!("it holds segment {}", header.number)));
        }
        Ok(Segment { file, header })
    }

    /// Passes over segments that are damaged or missing.
    pub(super) fn first_whole_header(
        &self,
        numbers: RangeInclusive<u64>,
    ) -> Result<Option<Header>> {
        let header = |number| unless_damaged(self.open_segment(number).map(|found| found.header));
        match header(*numbers.start())? {
            Some(first) => Ok(Some(first)),
            None => self
                .segments_among(&numbers)?
                .into_iter()
                .map(header)
                .find_map(Result::transpose)
                .transpose(),
        }
    }

    /// Those that are there, in order.
    pub(super) fn segments_among(&self, numbers: &RangeInclusive<u64>) -> Result<BTreeSet<u64>> {
        let names = self.host().list(&self.path)?;
        let segments = names.iter().filter_map(|name| number_of(name, SEGMENT_ENDING));
        Ok(segments.filter(|number| numbers.contains(number)).collect())
    }

    pub(super) fn has_segment(&self, number: u64) -> Result<bool> {
        self.host().exists(&self.segment_path(number))
    }

    /// Removes all other segments and their indexes.
    pub(super) fn keep_only_segments(&self, kept: RangeInclusive<u64>) -> Result<()> {
        keep_only_segments(self.host(), &self.path, kept)
    }
}

pub(super) fn keep_only_segments(host: &Host, dir: &Path, kept: RangeInclusive<u64>) -> Result<()> {
    // Highest first: if this is cut off, the segment just past the end is still there to show it.
    for name in host.list(dir)?.iter().rev() {
        let number = number_of(name, SEGMENT_ENDING).or_else(|| number_of(name, INDEX_ENDING));
        if number.is_some_and(|number| !kept.contains(&number)) {
            host.remove_file(&dir.join(name))?;
        }
    }
    Ok(())
}

pub(super) fn index_path_of(segment: &Path) -> PathBuf {
    segment.with_extension(INDEX_ENDING)
}

fn number_of(name: &str, ending: &str) -> Option<u64> {
    name.strip_suffix(ending)?.strip_suffix('.')?.parse().ok()
}

pub(super) fn segment_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:012}.{SEGMENT_ENDING}"))
}
