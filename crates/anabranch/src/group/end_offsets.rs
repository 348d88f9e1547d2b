//! When a member that was given an end has reached it.

use anabranch_core::Result;

use crate::context::Options;

/// The point that the whole group's commits have to reach.
pub(super) struct EndOffsets {
    /// What each partition held at the start, if that is part of the end.
    ends: Option<Vec<u64>>,
}

impl EndOffsets {
    /// `None` for a member that runs until it is stopped, and for a later step.
    pub(super) async fn fix(options: &Options) -> Result<Option<Self>> {
        if options.is_later_step() {
            return Ok(None);
        }
        if !options.stops.at_end {
            return Ok(options.stops.at_time.map(|_| Self { ends: None }));
        }
        let mut ends = Vec::new();
        for partition in 0..options.stream.partitions() {
            ends.push(options.stream.bounds(partition).await?.end);
        }
        Ok(Some(Self { ends: Some(ends) }))
    }

    pub(super) fn end_of(&self, partition: u32) -> Option<u64> {
        self.ends.as_ref()?.get(partition as usize).copied()
    }

    /// Whether the group's commit has reached the end on a partition that this member does not hold.
    pub(super) async fn is_reached_elsewhere(
        &self,
        options: &Options,
        partition: u32,
    ) -> Result<bool> {
        let (stream, mut end) = (&options.stream, self.end_of(partition));
        if let Some(time) = options.stops.at_time.filter(|&time| time <= stream.now()) {
            let at_time = stream.backend.offset_at(partition, time).await?;
            end = Some(end.map_or(at_time, |end| end.min(at_time)));
        }
        let Some(end) = end else { return Ok(false) };
        // With no commit the partition has had no owner yet, and its start is still to be fixed.
        let commit = stream.backend.committed(&options.group, partition).await?;
        Ok(commit.is_some_and(|commit| commit.resume_at >= end))
    }
}
