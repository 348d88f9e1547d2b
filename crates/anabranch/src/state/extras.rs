//! What a checkpoint holds beside the keys' cells. Each extra has a name that begins with a tag.
//!
//! ```text
//! name                | value
//! h, release order    | saved event, with a later step's record head for its body | MessagePack value |
//! t or w, key         | due at: i64 | set at: i64 |          a timer in event time, or by the wall clock
//! c                   | clock: i64, for each partition that feeds the step |
//! k                   | saved event, with its value's record for its body | the key that it was given |
//! ```

use std::sync::Arc;

use anabranch_core::Result;
use parking_lot::Mutex;

use super::entries::put_extra;
use super::format::Unreadable;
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
    /// The step's extras, for the checkpoint that is under way.
    out: Vec<u8>,
}

impl<T> Extras<T> {
    pub(crate) fn new(step: &Arc<Mutex<StepState>>, codec: Option<HeldCodec<T>>) -> Self {
        Self {
            held: HeldEvents::new(codec, !step.lock().input_clocks.times.is_empty()),
            event_timers: KeyTimers::new(EVENT_TIMER_TAG),
            clock_timers: KeyTimers::new(CLOCK_TIMER_TAG),
            step: Arc::clone(step),
            stored_key_sample: Vec::new(),
            out: Vec::new(),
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
        let of_step = size_of_val(&step.input_clocks.times[..]) + step.key_sample.len();
        let timers = self.event_timers.stored_bytes + self.clock_timers.stored_bytes;
        of_step as u64 + timers + self.held.encoder.stored_bytes
    }

    /// Begins a checkpoint of what has changed since the last, or with `is_snapshot` of everything.
    pub(super) fn begin_checkpoint(&mut self, is_snapshot: bool) {
        self.held.begin_checkpoint(is_snapshot);
        self.event_timers.begin_checkpoint(is_snapshot);
        self.clock_timers.begin_checkpoint(is_snapshot);
        let out = &mut self.out;
        out.clear();
        let StepState { input_clocks, key_sample } = &*self.step.lock();
        let clocks =
            Vec::from_iter(input_clocks.times.iter().flat_map(|clock| clock.to_le_bytes()));
        if !clocks.is_empty() {
            put_extra(out, &[CLOCKS_TAG], &clocks);
        }
        if *key_sample != self.stored_key_sample || (is_snapshot && !key_sample.is_empty()) {
            put_extra(out, &[KEY_SAMPLE_TAG], key_sample);
            self.stored_key_sample.clone_from(key_sample);
        }
    }

    /// Saves the next that the checkpoint may still need. `false` if none is left.
    pub(super) fn save_next(&mut self) -> bool {
        self.held.save_next() || self.event_timers.save_next() || self.clock_timers.save_next()
    }

    /// What has been saved and not yet written.
    pub(super) fn saved(&mut self) -> [&mut Vec<u8>; 4] {
        [
            &mut self.held.encoder.out,
            &mut self.event_timers.out,
            &mut self.clock_timers.out,
            &mut self.out,
        ]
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
                let clocks = &mut self.step.lock().input_clocks.times;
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
