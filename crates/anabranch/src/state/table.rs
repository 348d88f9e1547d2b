//! The state in memory: each key's cells, which keys have changed, and which cells end next.

use std::hash::BuildHasher;

use anabranch_core::Result;
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;
use smallvec::SmallVec;

use crate::time::Timers;

/// A window and its fold, or a key's one value and the watermark when it was last used.
pub(crate) struct Cell<A> {
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) value: A,
}

/// Sorted by their ends.
pub(crate) type Cells<A> = SmallVec<[Cell<A>; 1]>;

/// Stands for a key until the next checkpoint, at least.
pub(crate) type KeyId = u32;

const NO_TIMER: i64 = i64::MAX;

/// So many timers may be out of date before it pays to drop them.
const STALE_TIMERS: usize = 1024;

struct Slot<A> {
    key: SmallVec<[u8; 16]>,
    /// With none, the slot stays until a checkpoint has recorded that.
    cells: Cells<A>,
    /// No cell ends earlier. Timers of this slot with another time are out of date.
    timer: i64,
    /// What its entry took when it was last stored, or 0.
    stored_bytes: u32,
    is_changed: bool,
}

pub(crate) struct Table<A> {
    index: HashTable<KeyId>,
    hasher: DefaultHashBuilder,
    slots: Slab<Slot<A>>,
    changed: Vec<KeyId>,
    /// `None` if cells never end.
    timers: Option<Timers<KeyId>>,
    stored_bytes: u64,
}

impl<A> Table<A> {
    pub(super) fn new(keys: usize, do_cells_end: bool) -> Self {
        Self {
            index: HashTable::with_capacity(keys),
            hasher: DefaultHashBuilder::default(),
            slots: Slab::with_capacity(keys),
            changed: Vec::new(),
            timers: do_cells_end.then(|| Timers::with_capacity(keys)),
            stored_bytes: 0,
        }
    }

    /// Exact once all changes are stored.
    pub(super) fn keys(&self) -> usize {
        self.slots.len()
    }

    /// What a snapshot takes, once all changes are stored.
    pub(super) fn stored_bytes(&self) -> u64 {
        self.stored_bytes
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
                let slot = Slot { key, cells, timer: NO_TIMER, stored_bytes: 0, is_changed: false };
                *free.insert(self.slots.insert(slot) as KeyId).get()
            }
        }
    }

    #[inline]
    pub(crate) fn change<R>(&mut self, id: KeyId, change: impl FnOnce(&mut Cells<A>) -> R) -> R {
        let slot = &mut self.slots[id as usize];
        if !std::mem::replace(&mut slot.is_changed, true) {
            self.changed.push(id);
        }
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

    pub(super) fn cells(&self, id: KeyId) -> &[Cell<A>] {
        &self.slots[id as usize].cells
    }

    pub(crate) fn all_cells(&self) -> impl Iterator<Item = &Cell<A>> {
        self.slots.iter().flat_map(|(_, slot)| &slot.cells)
    }

    /// Whether a checkpoint has to mention the key.
    pub(super) fn is_worth_storing(&self, id: KeyId) -> bool {
        let slot = &self.slots[id as usize];
        slot.stored_bytes > 0 || !slot.cells.is_empty()
    }

    #[inline]
    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The caller [notes](Self::note_stored) each as stored.
    pub(super) fn take_changed(&mut self) -> Vec<KeyId> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn all(&self) -> Vec<KeyId> {
        self.slots.iter().map(|(id, _)| id as KeyId).collect()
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
        Ok(())
    }

    pub(super) fn note_stored(&mut self, id: KeyId, bytes: usize) {
        let slot = &mut self.slots[id as usize];
        self.stored_bytes -= u64::from(slot.stored_bytes);
        if !slot.cells.is_empty() {
            (slot.stored_bytes, slot.is_changed) = (bytes.try_into().unwrap_or(u32::MAX), false);
            self.stored_bytes += u64::from(slot.stored_bytes);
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
    use super::*;

    #[test]
    fn keys_that_come_and_go_leave_nothing_behind() {
        let mut table = Table::new(0, true);
        for round in 0..10_000_i64 {
            let id = table.find_or_add(&round.to_le_bytes());
            table.change(id, |cells| cells.push(Cell { start: 0, end: round, value: () }));
            table.note_stored(id, 40);
            table.change(id, SmallVec::clear);
            table.take_changed();
            table.note_stored(id, 16);
        }
        assert_eq!((table.keys(), table.index.len(), table.stored_bytes()), (0, 0, 0));
        assert!(table.timers.as_ref().unwrap().len() <= STALE_TIMERS + 2);
        assert_eq!(table.ending_by(10_000), []);
    }
}
