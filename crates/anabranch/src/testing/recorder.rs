//! An output writer that notes what each event put out the first time that it was finished.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::context::{Options, TaskSource};
use crate::output::{Destination, EventOutputs, Outbox, OutputWriter, WriterFactory};

/// A partition and an offset.
type EventAddress = (u32, u64);
type Output = (Destination, Vec<u8>);

#[derive(Clone)]
pub(super) struct Recorder {
    /// Whether outputs and dead letters also go on to their streams.
    stores: bool,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    starts: BTreeMap<u32, u64>,
    /// With state, an event's outputs come one by one, each with the sequence that follows it.
    outputs: BTreeMap<EventAddress, BTreeMap<u64, Vec<Output>>>,
    dead_letters: BTreeSet<EventAddress>,
}

impl Recorder {
    pub(super) fn new(stores: bool) -> Self {
        Self { stores, record: Arc::default() }
    }

    pub(super) fn start_of(&self, partition: u32) -> u64 {
        self.record.lock().starts.get(&partition).copied().unwrap_or(0)
    }

    pub(super) fn compare(&self, replayed: &Self, options: &Options) -> Result<()> {
        let runs = [&*self.record.lock(), &*replayed.record.lock()];
        let events: BTreeSet<_> = runs.iter().flat_map(|run| run.outputs.keys()).collect();
        for event @ &(partition, offset) in events {
            let [before, now] = runs.map(|run| {
                Vec::from_iter(
                    run.outputs.get(event).into_iter().flat_map(BTreeMap::values).flatten(),
                )
            });
            if let Some(difference) = difference(&before, &now)
                && !runs.iter().any(|run| run.dead_letters.contains(event))
            {
                let message = format!(
                    "the outputs of the event at offset {offset} do not repeat: {difference}"
                );
                let mismatch = Error::new(ErrorKind::Mismatch, message).with_offset(offset);
                return Err(options.locate(partition, mismatch));
            }
        }
        Ok(())
    }
}

impl WriterFactory for Recorder {
    fn open(&self, source: &TaskSource, start: u64, outbox: Arc<Outbox>) -> Arc<dyn OutputWriter> {
        // A redrive has positions of its own.
        if source.is_redrive() {
            return outbox;
        }
        let partition = source.partition.index;
        self.record.lock().starts.entry(partition).or_insert(start);
        let (record, outbox) = (Arc::clone(&self.record), self.stores.then_some(outbox));
        Arc::new(RecordingWriter { record, partition, outbox })
    }
}

struct RecordingWriter {
    record: Arc<Mutex<Record>>,
    partition: u32,
    outbox: Option<Arc<Outbox>>,
}

impl OutputWriter for RecordingWriter {
    fn write_outputs(&self, outputs: &EventOutputs) {
        let copies = outputs.iter().map(|(destination, record, _)| (destination, record.to_vec()));
        let mut record = self.record.lock();
        let of_event = record.outputs.entry((self.partition, outputs.position)).or_default();
        of_event.entry(outputs.next_sequence).or_insert_with(|| copies.collect());
        self.outbox.iter().for_each(|outbox| outbox.write_outputs(outputs));
    }

    fn write_dead_letter(&self, position: u64, record: &[u8]) {
        self.record.lock().dead_letters.insert((self.partition, position));
        self.outbox.iter().for_each(|outbox| outbox.write_dead_letter(position, record));
    }
}

fn difference(before: &[&Output], now: &[&Output]) -> Option<String> {
    if before.len() != now.len() {
        return Some(format!("there were {}, and then {}", before.len(), now.len()));
    }
    let at = before.iter().zip(now).position(|(before, now)| before != now)?;
    let what = if before[at].0 == now[at].0 {
        "has another key or body"
    } else {
        "goes to another stream or partition"
    };
    Some(format!("number {} {what}", at + 1))
}
