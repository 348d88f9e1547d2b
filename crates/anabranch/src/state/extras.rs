//! What a checkpoint holds beside the keys' cells. Each extra has a name that begins with a tag.
//!
//! ```text
//! name                | value
//! h, release order    | saved event, with a later step's record head for its body | MessagePack value |
//! t or w, key         | due at: i64 | set at: i64 |          a timer in event time, or by the wall clock
//! c                   | clock: i64, for each partition of the step before |
//! k                   | saved event, with its value's record for its body | the key that it was given |
//! ```

use std::sync::Arc;

use anabranch_core::Result;
use parking_lot::Mutex;

use super::format::{Unreadable, put_extra};
use super::held::{HELD_TAG, HeldCodec, HeldEvents};
use super::key_timers::KeyTimers;
use crate::time::InputClocks;

const EVENT_TIMER_TAG: u8 = b't';
const CLOCK_TIMER_TAG: u8 = b'w';
const CLOCKS_TAG: u8 = b'c';
const KEY_SAMPLE_TAG: u8 = b'k';

/// The part of a step's state that belongs to the operators at its two ends.
#[derive(Default)]
pub(crate) struct StepState {
    /// Empty in the first step.
    pub(crate) input_clocks: InputClocks,
    /// A value that was repartitioned, with its key, or nothing.
    pub(crate) key_sample: Vec<u8>,
}

pub(crate) struct Extras<T> {
    pub(crate) held: HeldEvents<T>,
    pub(crate) event_timers: KeyTimers,
    pub(crate) clock_timers: KeyTimers,
    step: Arc<Mutex<StepState>>,
    /// As of the last checkpoint.
    stored_key_sample: Vec<u8>,
}

impl<T> Extras<T> {
    pub(crate) fn new(step: &Arc<Mutex<StepState>>, codec: Option<HeldCodec<T>>) -> Self {
        Self {
            held: HeldEvents::new(codec, !step.lock().input_clocks.0.is_empty()),
            event_timers: KeyTimers::new(EVENT_TIMER_TAG),
            clock_timers: KeyTimers::new(CLOCK_TIMER_TAG),
            step: Arc::clone(step),
            stored_key_sample: Vec::new(),
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.held.has_changes()
            || self.event_timers.has_changes()
            || self.clock_timers.has_changes()
    }

    /// What they take in a snapshot, once all changes are stored.
    pub(super) fn stored_bytes(&self) -> u64 {
        let step = self.step.lock();
        let of_step = size_of_val(&step.input_clocks.0[..]) + step.key_sample.len();
        let timers = self.event_timers.stored_bytes + self.clock_timers.stored_bytes;
        of_step as u64 + timers + self.held.stored_bytes
    }

    /// Writes what has changed since the last call, or with `is_snapshot` everything.
    pub(super) fn encode(&mut self, out: &mut Vec<u8>, is_snapshot: bool) -> Result<()> {
        self.held.encode(out, is_snapshot)?;
        self.event_timers.encode(out, is_snapshot);
        self.clock_timers.encode(out, is_snapshot);
        let StepState { input_clocks, key_sample } = &*self.step.lock();
        let clocks = Vec::from_iter(input_clocks.0.iter().flat_map(|clock| clock.to_le_bytes()));
        if !clocks.is_empty() {
            put_extra(out, &[CLOCKS_TAG], &clocks);
        }
        if *key_sample != self.stored_key_sample || (is_snapshot && !key_sample.is_empty()) {
            put_extra(out, &[KEY_SAMPLE_TAG], key_sample);
            self.stored_key_sample.clone_from(key_sample);
        }
        Ok(())
    }

    /// `bytes` is what the whole extra took.
    pub(super) fn restore(
        &mut self,
        partition: u32,
        name: &[u8],
        value: &[u8],
        bytes: u32,
    ) -> Result<()> {
        match name {
            [HELD_TAG, order @ ..] => self.held.restore(partition, (order, value), bytes)?,
            [EVENT_TIMER_TAG, key @ ..] => self.event_timers.restore(key, value)?,
            [CLOCK_TIMER_TAG, key @ ..] => self.clock_timers.restore(key, value)?,
            [CLOCKS_TAG] => {
                let clocks = &mut self.step.lock().input_clocks.0;
                if value.len() != size_of_val(&clocks[..]) {
                    return Err(Unreadable::Broken.into());
                }
                *clocks =
                    value.as_chunks().0.iter().map(|&clock| i64::from_le_bytes(clock)).collect();
            }
            [KEY_SAMPLE_TAG] => {
                self.stored_key_sample = value.into();
                self.step.lock().key_sample = value.into();
            }
            _ => return Err(Unreadable::Newer("extra", name.first().copied().unwrap_or(0)).into()),
        }
        Ok(())
    }
}
