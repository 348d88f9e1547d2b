//! What a process remembers about a partition from one append to the next.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Timestamp;

use super::segment::Segment;
use crate::format::head::Tail;
use crate::format::segment::Sequences;

/// What one holder of the lock leaves for the next in this process. All of it can be read again.
#[derive(Default)]
pub(super) struct WriterCache {
    /// The head's epoch in which the rest was read.
    pub(super) epoch: u64,
    pub(super) segment: Option<Arc<Segment>>,
    pub(super) sequences: Option<KnownSequences>,
}

impl WriterCache {
    /// `None` if some would have to be read from the log.
    pub(super) fn sequences_at(&self, tail: &Tail) -> Option<&KnownSequences> {
        let is_current = |known: &&KnownSequences| {
            known.segment == tail.segment && known.position >= tail.sequenced_to
        };
        self.sequences.as_ref().filter(is_current)
    }
}

/// The sequences as of a position in the log.
pub(super) struct KnownSequences {
    pub(super) segment: u64,
    pub(super) position: u64,
    pub(super) last: Sequences,
    /// When each last sequence was stored, if this process has read or written its chunk.
    pub(super) times: HashMap<String, Timestamp>,
}

impl KnownSequences {
    pub(super) fn insert(&mut self, producer: &str, last: u64, stored_at: Timestamp) {
        self.last.insert(producer.into(), last);
        self.times.insert(producer.into(), stored_at);
    }
}
