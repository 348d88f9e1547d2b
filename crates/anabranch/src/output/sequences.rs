//! Numbering outputs, so that a replay gives each the sequence that it had before.

use std::sync::atomic::Ordering;

use anabranch_core::Result;

use crate::runtime::TaskContext;

/// A sequence is the source's position plus one, followed by this many bits of the output's number.
const OUTPUT_BITS: u32 = 16;

const OVERFLOW: &str = "exactly_once takes up to 65,536 outputs of an event, at offsets below 2^47";

/// `None` if either is out of range.
#[inline]
fn sequence_of(position: u64, output: u64) -> Option<u64> {
    let event = position.checked_add(1).filter(|event| event >> (63 - OUTPUT_BITS) == 0)?;
    (output >> OUTPUT_BITS == 0).then_some(event << OUTPUT_BITS | output)
}

/// One above the position that a sequence was made from.
pub(crate) fn events_up_to(sequence: u64) -> u64 {
    sequence >> OUTPUT_BITS
}

/// Whether a sequence is that of an event at `position` or later.
pub(crate) fn is_of_event_from(sequence: u64, position: u64) -> bool {
    events_up_to(sequence) > position
}

impl TaskContext {
    /// An output's sequence, if the pipeline is exactly-once.
    ///
    /// With state, one event may close any number of windows, and silence may close some too. So its
    /// numbers run on into those of the next events, and checkpoints keep the count.
    #[inline]
    pub(crate) fn take_sequence(
        &self,
        position: u64,
        output: u64,
    ) -> Result<Option<u64>, &'static str> {
        let sequence = match self.options.state {
            None => sequence_of(position, output),
            Some(_) => self.next_sequence(position).inspect(|taken| self.number_from(taken + 1)),
        };
        match self.options.outputs.is_exactly_once {
            true => sequence.map(Some).ok_or(OVERFLOW),
            false => Ok(None),
        }
    }

    /// No later output has a lower one. It stays 0 with no state.
    #[inline]
    pub(crate) fn lowest_sequence(&self) -> u64 {
        self.lowest_sequence.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn number_from(&self, sequence: u64) {
        self.lowest_sequence.store(sequence, Ordering::Relaxed);
    }

    /// Whether an earlier owner has stored an output of this event or a later one. Outputs are sent in
    /// order, after the dead letters before them, so the event has then succeeded once.
    pub(crate) fn has_succeeded_before(&self, position: u64) -> bool {
        self.next_sequence(position).is_some_and(|next| Some(next) <= self.recall.last_sequence)
    }

    #[inline]
    fn next_sequence(&self, position: u64) -> Option<u64> {
        let first = sequence_of(position, 0)?;
        Some(first.max(self.lowest_sequence())).filter(|next| next >> 63 == 0)
    }
}
