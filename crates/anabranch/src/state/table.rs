//! The state in memory: each key's cells, which keys have changed, and which cells end next.
//!
//! A checkpoint holds the keys as they were when it began, but saves them a few at a time while events
//! go on. So a key that it still needs is saved just before it changes: copy on write.

use std::hash::BuildHasher;
use std::hint::black_box;

use anabranch_core::Result;
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;
use smallvec::SmallVec;

use super::cells::{Cell, Cells, EntryEncoder};
use crate::time::Timers;

/// A key's slot. It is valid until the next `save_next`, which may free the slot of a key that has no cells.
pub(crate) type KeyId = u32;

const UNCHANGED: u8 = 0;
const NO_TIMER: i64 = i64::MAX;

/// So many timers may be out of date before it pays to drop them.
const STALE_TIMERS: usize = 1024;

/// A table with fewer keys stays in the CPU's cache, or is soon back in it.
const FEWEST_KEYS_TO_PREFETCH: usize = 512;

struct Slot<A> {
    key: SmallVec<[u8; 16]>,
    /// With none, the slot stays until a checkpoint has recorded that.
    cells: Cells<A>,
    /// No cell ends earlier. Timers of this slot with another time are out of date.
    timer: i64,
    /// What its entry took when it was last stored, or 0.
    stored_bytes: u32,
    /// The epoch of its last change, until that is saved.
    changed_in: u8,
    /// The number of the last snapshot that has it, or that began before it was added.
    snapshot: u8,
}

/// Where a checkpoint looks for the keys that it still needs.
enum Unsaved {
    Changed(Vec<KeyId>),
    All(std::ops::Range<KeyId>),
}

pub(crate) struct Table<A> {
    index: HashTable<KeyId>,
    hasher: DefaultHashBuilder,
    slots: Slab<Slot<A>>,
    /// The keys that have changed in this epoch. Each checkpoint begins a new one.
    changed: Vec<KeyId>,
    epoch: u8,
    /// The number of the latest snapshot. Both numbers wrap, which is safe since no slot stays far behind.
    snapshot: u8,
    unsaved: Unsaved,
    pub(super) encoder: EntryEncoder<A>,
    /// `None` if cells never end.
    timers: Option<Timers<KeyId>>,
    stored_keys: usize,
    stored_bytes: u64,
}

impl<A: 'static> Table<A> {
    pub(super) fn new(keys: usize, do_cells_end: bool, encoder: EntryEncoder<A>) -> Self {
        Self {
            index: HashTable::with_capacity(keys),
            hasher: DefaultHashBuilder::default(),
            slots: Slab::with_capacity(keys),
            changed: Vec::new(),
            epoch: 1,
            snapshot: 0,
            unsaved: Unsaved::All(0..0),
            encoder,
            timers: do_cells_end.then(|| Timers::with_capacity(keys)),
            stored_keys: 0,
            stored_bytes: 0,
        }
    }

    /// How many keys have been saved with cells.
    pub(super) fn stored_keys(&self) -> usize {
        self.stored_keys
    }

    /// What those take in a snapshot.
    pub(super) fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    pub(super) fn new_keys(&self) -> usize {
        self.slots.len() - self.stored_keys
    }

    #[inline]
    pub(crate) fn find_or_add(&mut self, key: &[u8]) -> KeyId {
        let (slots, hasher) = (&self.slots, &self.hasher);
        let key_of = |id: &KeyId| &slots[*id as usize].key[..];
        let rehash = |id: &KeyId| hasher.hash_one(key_of(id));
        match self.index.entry(hasher.hash_one(key), |id| key_of(id) == key, rehash) {
            Entry::Occupied(found) => *found.get(),
            Entry::Vacant(free) => {
                let (key, cells) = (SmallVec::from_slice(key), Cells::new());
                let slot = Slot {
                    key,
                    cells,
                    timer: NO_TIMER,
                    stored_bytes: 0,
                    changed_in: UNCHANGED,
                    snapshot: self.snapshot,
                };
                *free.insert(self.slots.insert(slot) as KeyId).get()
            }
        }
    }

    /// Loads the state of `keys` into the CPU's cache. One lookup waits for memory up to three times in a row: for
    /// the index, the slot and the cells. In a short loop for each of those, the waits of many keys overlap.
    pub(crate) fn prefetch<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        if self.slots.len() < FEWEST_KEYS_TO_PREFETCH {
            return;
        }
        // Comparing keys would wait for the slot, and loading a wrong one now and then does no harm.
        let likely_id = |key| self.index.find(self.hasher.hash_one(key), |_| true);
        let mut ids = Vec::with_capacity(keys.size_hint().1.unwrap_or(0));
        ids.extend(keys.filter_map(likely_id).copied());
        let slots = ids.iter().filter_map(|&id| self.slots.get(id as usize));
        for slot in slots.clone() {
            black_box((slot.key.len(), slot.timer, slot.cells.len()));
        }
        for slot in slots {
            let count = slot.cells.len();
            // A key has few cells, so these three cover their cache lines.
            black_box(
                [0, count / 2, count.wrapping_sub(1)]
                    .map(|at| slot.cells.get(at).map(|cell| cell.end)),
            );
        }
    }

    #[inline]
    pub(crate) fn change<R>(&mut self, id: KeyId, change: impl FnOnce(&mut Cells<A>) -> R) -> R {
        if self.slots[id as usize].changed_in != self.epoch {
            self.note_first_change(id);
        }
        let slot = &mut self.slots[id as usize];
        let outcome = change(&mut slot.cells);
        if let Some(&Cell { end, .. }) = slot.cells.first()
            && end < slot.timer
        {
            self.set_timer(id, end);
        }
        outcome
    }

    /// No cell ends earlier.
    #[inline]
    pub(crate) fn next_end(&self) -> Option<i64> {
        self.timers.as_ref()?.earliest()
    }

    /// The key of each cell that ends by `time`, by end and then by key, which is an order that a
    /// replay repeats. The caller takes those cells away.
    pub(crate) fn ending_by(&mut self, time: i64) -> Vec<(i64, KeyId)> {
        let mut ending = Vec::new();
        while let Some((timer, id)) = self.timers.as_mut().and_then(|all| all.pop_due(time)) {
            let Some(slot) = self.slots.get_mut(id as usize).filter(|slot| slot.timer == timer)
            else {
                continue;
            };
            let (ended, open) =
                slot.cells.split_at(slot.cells.partition_point(|cell| cell.end <= time));
            ending.extend(ended.iter().map(|cell| (cell.end, id)));
            let next = open.first().map_or(NO_TIMER, |cell| cell.end);
            self.set_timer(id, next);
        }
        ending.sort_unstable_by_key(|&(end, id)| (end, self.key(id)));
        ending
    }

    pub(crate) fn key(&self, id: KeyId) -> &[u8] {
        &self.slots[id as usize].key
    }

    pub(crate) fn all_cells(&self) -> impl Iterator<Item = &Cell<A>> {
        self.slots.iter().flat_map(|(_, slot)| &slot.cells)
    }

    #[inline]
    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Begins a checkpoint of the changed keys, or of all, and says how many keys that is. If the last
    /// one is unfinished, this must be a snapshot.
    pub(super) fn begin_checkpoint(&mut self, is_snapshot: bool) -> usize {
        let changed = std::mem::take(&mut self.changed);
        let keys = if is_snapshot { self.slots.len() } else { changed.len() };
        self.epoch = self.epoch % u8::MAX + 1;
        self.snapshot = self.snapshot.wrapping_add(is_snapshot.into());
        self.unsaved = match is_snapshot {
            true => Unsaved::All(0..self.slots.capacity().try_into().unwrap_or(KeyId::MAX)),
            false => Unsaved::Changed(changed),
        };
        self.encoder.out.clear();
        self.encoder.has_human_readable_values = false;
        keys
    }

    /// Saves the next key that the checkpoint may still need. `false` if none is left.
    #[inline]
    pub(super) fn save_next(&mut self) -> bool {
        let next = match &mut self.unsaved {
            Unsaved::Changed(ids) => ids.pop(),
            Unsaved::All(ids) => ids.next(),
        };
        next.filter(|&id| self.save_if_needed(id)).inspect(|&id| self.remove_if_empty(id));
        next.is_some()
    }

    /// Replaces a key's cells with those that `decode` pushes. `decode` returns how many bytes the
    /// entry took in the checkpoint. An error leaves the key half restored, so drop the table then.
    pub(super) fn restore(
        &mut self,
        key: &[u8],
        decode: impl FnOnce(&mut Cells<A>) -> Result<usize>,
    ) -> Result<()> {
        let id = self.find_or_add(key);
        let slot = &mut self.slots[id as usize];
        slot.cells = Cells::new();
        let bytes = decode(&mut slot.cells)?;
        if let Some(end) = slot.cells.first().map(|cell| cell.end).filter(|&end| end < slot.timer) {
            self.set_timer(id, end);
        }
        self.note_stored(id, bytes);
        self.remove_if_empty(id);
        Ok(())
    }

    fn note_first_change(&mut self, id: KeyId) {
        self.save_if_needed(id);
        self.slots[id as usize].changed_in = self.epoch;
        self.changed.push(id);
    }

    #[inline]
    fn save_if_needed(&mut self, id: KeyId) -> bool {
        let Some(slot) = self.slots.get_mut(id as usize) else { return false };
        if [UNCHANGED, self.epoch].contains(&slot.changed_in) && slot.snapshot == self.snapshot {
            return false;
        }
        (slot.changed_in, slot.snapshot) = (UNCHANGED, self.snapshot);
        // A key that came and went between two checkpoints needs no mention.
        if slot.stored_bytes > 0 || !slot.cells.is_empty() {
            let bytes = self.encoder.add(&slot.key, &slot.cells);
            self.note_stored(id, bytes);
        }
        true
    }

    fn note_stored(&mut self, id: KeyId, bytes: usize) {
        let slot = &mut self.slots[id as usize];
        let bytes = if slot.cells.is_empty() { 0 } else { bytes.try_into().unwrap_or(u32::MAX) };
        let before = std::mem::replace(&mut slot.stored_bytes, bytes);
        self.stored_bytes = self.stored_bytes - u64::from(before) + u64::from(bytes);
        self.stored_keys = self.stored_keys - usize::from(before > 0) + usize::from(bytes > 0);
    }

    fn remove_if_empty(&mut self, id: KeyId) {
        if !self.slots[id as usize].cells.is_empty() {
            return;
        }
        let hash = self.hasher.hash_one(&self.slots.remove(id as usize).key[..]);
        if let Ok(indexed) = self.index.find_entry(hash, |&other| other == id) {
            indexed.remove();
        }
    }

    fn set_timer(&mut self, id: KeyId, end: i64) {
        self.slots[id as usize].timer = end;
        let Some(timers) = self.timers.as_mut().filter(|_| end != NO_TIMER) else { return };
        timers.set(end, id);
        if timers.len() > 2 * self.slots.len() + STALE_TIMERS {
            let live = self.slots.iter().filter(|(_, slot)| slot.timer != NO_TIMER);
            *timers = live.map(|(id, slot)| (slot.timer, id as KeyId)).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::*;
    use crate::codec::message_pack;
    use crate::state::entries::{Entry, EntryBuffer};
    use crate::state::schema::{Kind, Schema};
    use crate::state::values::StateCodec;

    fn new_table() -> Table<u32> {
        Table::new(
            0,
            true,
            EntryEncoder::new(&Arc::new(StateCodec::new(Schema::new(Kind::Keyed, None, None)))),
        )
    }

    fn set(table: &mut Table<u32>, key: &[u8], value: Option<u32>) {
        let id = table.find_or_add(key);
        table.change(id, |cells| {
            *cells = value
                .map(|value| Cell { start: 0, end: value.into(), value })
                .into_iter()
                .collect();
        });
    }

    #[test]
    fn keys_that_come_and_go_leave_nothing_behind() {
        let mut table = new_table();
        for round in 0..10_000_u32 {
            for value in [Some(round), None] {
                set(&mut table, &round.to_le_bytes(), value);
                table.begin_checkpoint(false);
                while table.save_next() {}
            }
        }
        assert_eq!((table.slots.len(), table.index.len(), table.stored_bytes()), (0, 0, 0));
        assert!(table.timers.as_ref().unwrap().len() <= STALE_TIMERS + 2);
        assert_eq!(table.ending_by(10_000), []);
    }

    #[test]
    fn a_checkpoint_has_the_keys_as_they_were_when_it_began() {
        let (mut table, mut dice) = (new_table(), fastrand::Rng::with_seed(1));
        let (mut model, mut stored, mut was_abandoned) = (BTreeMap::new(), BTreeMap::new(), false);
        for _ in 0..2_000 {
            let (is_snapshot, wanted) = (was_abandoned || dice.bool(), model.clone());
            table.begin_checkpoint(is_snapshot);
            was_abandoned = loop {
                for _ in 0..dice.u8(..3) {
                    let (key, value) = (vec![dice.u8(..40)], dice.bool().then(|| dice.u32(..)));
                    set(&mut table, &key, value);
                    model.remove(&key);
                    model.extend(value.map(|value| (key, value)));
                }
                let is_abandoned = dice.u8(..100) == 0;
                if is_abandoned || !table.save_next() {
                    break is_abandoned;
                }
            };
            if was_abandoned {
                continue;
            }
            stored.retain(|_, _| !is_snapshot);
            let mut entries = EntryBuffer::default();
            entries.push(&table.encoder.out);
            while let Some((Entry::Key(key, cells), _)) = entries.next() {
                stored.remove(key);
                stored.extend(
                    cells.map(|cell| (key.to_vec(), message_pack::decode(cell.2).unwrap())),
                );
            }
            assert_eq!((&stored, table.stored_keys()), (&wanted, wanted.len()));
        }
    }
}
