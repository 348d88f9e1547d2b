//! A reader's position in a partition, and the step that moves it on.

use anabranch_core::Result;
use anabranch_core::backend::Fetched;

use super::Partition;
use super::fetch::{Fetch, FetchOutcome};
use super::seek::{ChunkBoundary, Target};
use crate::file::Source;
use crate::format::head::Head;

pub(super) struct Cursor {
    /// The lowest offset that has not been delivered.
    wanted: u64,
    boundary: Option<CachedBoundary>,
    /// Whether each segment leaves the page cache once it has been read. Its writer then gets the same
    /// pages again, which is cheaper than fresh ones and pushes no other file out.
    pub(super) evicts: bool,
}

struct CachedBoundary {
    boundary: ChunkBoundary,
    /// The head's epoch when the boundary was found.
    epoch: u64,
}

impl CachedBoundary {
    fn is_valid_under(&self, head: &Head) -> bool {
        self.epoch == head.epoch && self.boundary.segment.header.number >= head.first_segment
    }
}

pub(super) enum Step {
    Fetched {
        fetched: Fetched,
        has_more: bool,
    },
    CaughtUp,
    /// The head cannot be read without the lock.
    NeedsLock,
}

impl Cursor {
    pub(super) fn new(from: u64) -> Self {
        Self { wanted: from, boundary: None, evicts: false }
    }

    /// The next fetch finds its place again through the index.
    pub(super) fn close_segment(&mut self) {
        self.boundary = None;
    }

    pub(super) fn step(&mut self, partition: &Partition) -> Result<Step> {
        loop {
            let Some(head) = partition.live_head()? else { return Ok(Step::NeedsLock) };
            self.boundary.take_if(|cached| !cached.is_valid_under(&head));
            let fetched = if self.wanted < head.removed_offsets {
                let wanted = std::mem::replace(&mut self.wanted, head.removed_offsets);
                Some(Fetched::Overtaken { wanted, resumed_at: self.wanted })
            } else if self.wanted < head.tail.end_offset {
                self.fetch(partition, &head)?
            } else {
                partition.stream.check_not_deleted()?;
                return Ok(Step::CaughtUp);
            };
            if let Some(fetched) = fetched {
                return Ok(self.to_step(fetched, &head));
            }
        }
    }

    /// As [`step`](Self::step), but it never blocks, and so needs no other thread. `None` if the
    /// page cache is not enough or anything fails; the caller then uses `step`, which reports any
    /// error. It does not notice a deleted stream.
    pub(super) fn step_in_cache(&mut self, partition: &Partition) -> Option<Step> {
        let head = partition.live_head_from(Source::Cache).ok()??;
        if self.wanted < head.removed_offsets {
            return None;
        }
        if self.wanted >= head.tail.end_offset {
            // A cursor in a removed segment keeps that file open, and so its disk space in use.
            let is_stale =
                self.boundary.as_ref().is_some_and(|cached| !cached.is_valid_under(&head));
            return (!is_stale).then_some(Step::CaughtUp);
        }
        let CachedBoundary { boundary, .. } =
            self.boundary.as_mut().filter(|cached| cached.is_valid_under(&head))?;
        let end = boundary
            .segment
            .readable_end(&head.tail)
            .ok()
            .filter(|&end| boundary.position < end)?;
        let fetch = Fetch { partition, head: &head, boundary, end, wanted: self.wanted };
        let outcome = fetch.next_chunks(Source::Cache).ok()?;
        partition.live_head_from(Source::Cache).ok()?.filter(|now| now.epoch == head.epoch)?;
        self.advance(outcome).map(|fetched| self.to_step(fetched, &head))
    }

    /// `None` if all the next chunks' events lie before the wanted one, or if `head` went out of date
    /// meanwhile. After a recovery, other events may lie where the cursor was.
    fn fetch(&mut self, partition: &Partition, head: &Head) -> Result<Option<Fetched>> {
        let outcome = partition.unless_stale(head, self.read(partition, head))?;
        if partition.live_head()?.is_some_and(|now| now.epoch == head.epoch) {
            return Ok(outcome.and_then(|outcome| self.advance(outcome)));
        }
        self.boundary = None;
        Ok(None)
    }

    fn read(&mut self, partition: &Partition, head: &Head) -> Result<FetchOutcome> {
        let CachedBoundary { boundary, .. } = match &mut self.boundary {
            Some(cached) => cached,
            none => {
                let boundary = partition.seek(head, Target::Offset(self.wanted))?;
                none.insert(CachedBoundary { boundary, epoch: head.epoch })
            }
        };
        if self.evicts && boundary.position >= boundary.segment.readable_end(&head.tail)? {
            boundary.segment.file.evict();
        }
        let end = boundary.advance_to_chunk(partition, head)?;
        Fetch { partition, head, boundary, end, wanted: self.wanted }.next_chunks(Source::Disk)
    }

    fn to_step(&self, fetched: Fetched, head: &Head) -> Step {
        Step::Fetched { fetched, has_more: self.wanted < head.tail.end_offset }
    }

    /// Called only once nothing can fail any more, so that an error never skips events.
    fn advance(
        &mut self,
        FetchOutcome { fetched, position, end_offset }: FetchOutcome,
    ) -> Option<Fetched> {
        if let Some(CachedBoundary { boundary, .. }) = &mut self.boundary {
            (boundary.position, boundary.end_offset) = (position, end_offset);
        }
        self.wanted = self.wanted.max(end_offset);
        fetched
    }
}
