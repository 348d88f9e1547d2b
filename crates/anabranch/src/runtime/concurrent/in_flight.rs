//! The unfinished events of a partition, in order, and which of them may run.

use std::cmp::Reverse;
use std::collections::hash_map::Entry as Slot;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::hash::BuildHasher;

use tokio::time::Instant;

use crate::event::Origin;
use crate::failure::Fault;
use crate::runtime::admission::Admission;
use crate::runtime::attempt::Outputs;

/// A key's hash. Two keys that share one only wait for each other.
pub(super) type KeyHash = u64;

/// Counts the events that have joined.
pub(super) type EventId = u64;

pub(super) struct Entry<T> {
    pub(super) origin: Origin,
    /// For as long as it keeps the later events of its key waiting.
    pub(super) key: Option<KeyHash>,
    pub(super) completion: Option<Completion<T>>,
    pub(super) started_at: Option<Instant>,
    /// What it counts for against the buffer.
    pub(super) bytes: usize,
}

pub(super) enum Completion<T> {
    Done(Outputs<T>),
    Failed(Fault),
    Refused(Admission),
}

pub(super) struct InFlight<T> {
    entries: VecDeque<Entry<T>>,
    front: EventId,
    /// Oldest first, so that the commit moves.
    ready: BinaryHeap<Reverse<EventId>>,
    /// For each key that has an event under way, the events behind that.
    queues: HashMap<KeyHash, VecDeque<EventId>>,
}

impl<T> InFlight<T> {
    pub(super) fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            front: 0,
            ready: BinaryHeap::new(),
            queues: HashMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The id that the next event will get.
    pub(super) fn end(&self) -> EventId {
        self.front + self.entries.len() as u64
    }

    pub(super) fn push(&mut self, origin: Origin, keeps_key_order: bool, bytes: usize) {
        let id = self.end();
        let key = keeps_key_order
            .then(|| self.queues.hasher().hash_one(origin.batch.key(origin.index())));
        self.entries.push_back(Entry { origin, key, completion: None, started_at: None, bytes });
        match key.map(|key| self.queues.entry(key)) {
            Some(Slot::Occupied(mut queue)) => return queue.get_mut().push_back(id),
            Some(Slot::Vacant(free)) => drop(free.insert(VecDeque::new())),
            None => {}
        }
        self.make_ready(id);
    }

    pub(super) fn get(&mut self, id: EventId) -> &mut Entry<T> {
        &mut self.entries[(id - self.front) as usize]
    }

    pub(super) fn make_ready(&mut self, id: EventId) {
        self.ready.push(Reverse(id));
    }

    pub(super) fn next_ready(&self) -> Option<EventId> {
        self.ready.peek().map(|&Reverse(id)| id).filter(|&id| id < self.end())
    }

    pub(super) fn take_ready(&mut self) {
        self.ready.pop();
    }

    pub(super) fn finish(&mut self, id: EventId, completion: Completion<T>, frees_key: bool) {
        let entry = self.get(id);
        entry.completion = Some(completion);
        if let Some(key) = entry.key.take_if(|_| frees_key) {
            self.free(key);
        }
    }

    pub(super) fn free(&mut self, key: KeyHash) {
        match self.queues.get_mut(&key).and_then(VecDeque::pop_front) {
            Some(next) => self.make_ready(next),
            None => drop(self.queues.remove(&key)),
        }
    }

    pub(super) fn pop_finished(&mut self) -> Option<Entry<T>> {
        let entry = self.entries.pop_front_if(|front| front.completion.is_some())?;
        self.front += 1;
        Some(entry)
    }

    /// Forgets the events from `end` on. No event may join after this.
    pub(super) fn truncate(&mut self, end: EventId) {
        self.entries.truncate(end.saturating_sub(self.front) as usize);
    }
}
