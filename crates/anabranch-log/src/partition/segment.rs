//! One segment file, and the names of segments and their indexes.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anabranch_core::Result;

use crate::env::Env;
use crate::file::NamedFile;
use crate::format::Fault;
use crate::format::head::Tail;
use crate::format::segment::{self, Header, PreviousEnd, Sequences};

pub(super) const SEGMENT_ENDING: &str = "segment";
const INDEX_ENDING: &str = "index";

/// An open segment whose header has been checked.
pub(super) struct Segment {
    pub(super) file: NamedFile,
    pub(super) header: Header,
}

impl Segment {
    /// Starts a segment, without syncing it.
    pub(super) fn create(
        env: &Env,
        dir: &Path,
        number: u64,
        previous: PreviousEnd,
        sequences: &Sequences,
    ) -> Result<Self> {
        let (header, bytes) = segment::encode(number, previous, sequences);
        let file = env.open_or_create(&segment_path(dir, number))?;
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

pub(super) fn keep_only_segments(env: &Env, dir: &Path, kept: RangeInclusive<u64>) -> Result<()> {
    // Highest first: if this is cut off, the segment just past the end is still there to show it.
    for name in env.list(dir)?.iter().rev() {
        let number = number_of(name, SEGMENT_ENDING).or_else(|| number_of(name, INDEX_ENDING));
        if number.is_some_and(|number| !kept.contains(&number)) {
            env.remove_file(&dir.join(name))?;
        }
    }
    Ok(())
}

pub(super) fn index_path_of(segment: &Path) -> PathBuf {
    segment.with_extension(INDEX_ENDING)
}

pub(super) fn number_of(name: &str, ending: &str) -> Option<u64> {
    name.strip_suffix(ending)?.strip_suffix('.')?.parse().ok()
}

pub(super) fn segment_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:012}.{SEGMENT_ENDING}"))
}
