//! Keeping a key's events in order when they go through different producers.
//!
//! A key mostly comes from one source partition, and so keeps to one producer. But the input may
//! join two streams, or take its keys from a header.

use std::collections::HashMap;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::producers::Sender;

/// Bounds memory. Once all producers are flushed, no key needs to be remembered.
const MAX_KEYS: usize = 200_000;

/// The sender that each key, by its hash, last went through.
#[derive(Default)]
pub(super) struct KeyOrder(HashMap<u64, usize>);

impl KeyOrder {
    /// Waits until an event with `key` can go through `senders[next]` and overtake none.
    pub(super) fn wait_for_turn(
        &mut self,
        key: &[u8],
        next: usize,
        senders: &[Sender],
    ) -> Result<()> {
        if self.0.len() >= MAX_KEYS {
            senders.iter().try_for_each(Sender::flush)?;
            self.0.clear();
        }
        match self.0.insert(xxh3_64(key), next) {
            Some(last) if last != next => senders[last].flush(),
            _ => Ok(()),
        }
    }
}
