//! Finding and opening a partition's segments by number.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anabranch_core::Result;

use super::Partition;
use super::segment::{SEGMENT_ENDING, Segment, keep_only_segments, number_of, segment_path};
use crate::file::unless_damaged;
use crate::format::RECORD_READ_BYTES;
use crate::format::segment::{self, Header};

impl Partition {
    pub(super) fn segment_path(&self, number: u64) -> PathBuf {
        segment_path(&self.path, number)
    }

    pub(super) fn open_segment(&self, number: u64) -> Result<Segment> {
        let file = self.env().open(&self.segment_path(number))?;
        let header = segment::decode_header(&file.read_vec(0, RECORD_READ_BYTES)?)
            .map_err(|fault| file.faulty("the header", fault))?;
        if header.number != number {
            return Err(file.damaged(format_args!("it holds segment {}", header.number)));
        }
        Ok(Segment { file, header })
    }

    /// The header of the first of these segments that is neither damaged nor missing.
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

    /// The numbers in this range whose segment files exist.
    pub(super) fn segments_among(&self, numbers: &RangeInclusive<u64>) -> Result<BTreeSet<u64>> {
        let names = self.env().list(&self.path)?;
        let segments = names.iter().filter_map(|name| number_of(name, SEGMENT_ENDING));
        Ok(segments.filter(|number| numbers.contains(number)).collect())
    }

    pub(super) fn has_segment(&self, number: u64) -> Result<bool> {
        self.env().exists(&self.segment_path(number))
    }

    /// Removes all other segments and their indexes.
    pub(super) fn keep_only_segments(&self, kept: RangeInclusive<u64>) -> Result<()> {
        keep_only_segments(self.env(), &self.path, kept)
    }
}
