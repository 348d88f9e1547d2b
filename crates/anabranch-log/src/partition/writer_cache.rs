//! What a process remembers about a partition from one append to the next.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Timestamp;

use super::segment::Segment;
use crate::format::segment::Sequences;

/// What one holder of the lock leaves for the next in this process. All of it can be read again.
#[derive(Default)]
pub(super) struct WriterCache {
    /// The head's epoch in which the rest was read.
    pub(super) epoch: u64,
    pub(super) segment: Option<Arc<Segment>>,
    pub(super) sequences: Option<KnownSequences>,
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
