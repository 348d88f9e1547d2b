//! What each event put out the first time that it was finished.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::context::Options;
use crate::output::Destination;
use crate::runtime::TaskContext;

/// A partition and an offset.
type EventAddress = (u32, u64);
type Output = (Destination, Vec<u8>);

pub(crate) struct Recorder {
    /// The pipeline stores nothing.
    pub(crate) is_rehearsal: bool,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    starts: BTreeMap<u32, u64>,
    /// With state, an event's outputs come one by one, each with the sequence that follows it.
    outputs: BTreeMap<EventAddress, BTreeMap<u64, Vec<Output>>>,
    dead_letters: BTreeSet<EventAddress>,
}

impl Recorder {
    pub(crate) fn new() -> Self {
        Self { is_rehearsal: false, record: Mutex::default() }
    }

    /// For another run over the same events. It leaves out the dead letters, as a replay would.
    pub(crate) fn rehearsal(&self) -> Self {
        let dead_letters = self.record.lock().dead_letters.clone();
        Self {
            is_rehearsal: true,
            record: Mutex::new(Record { dead_letters, ..Record::default() }),
        }
    }

    pub(crate) fn left_out(&self, partition: u32) -> BTreeSet<u64> {
        let record = self.record.lock();
        let places = record.dead_letters.range((partition, 0)..=(partition, u64::MAX));
        places.map(|&(_, position)| position).collect()
    }

    pub(crate) fn note_start(&self, track: &TaskContext, position: u64) {
        self.note(track, |record| {
            record.starts.entry(track.partition).or_insert(position);
        });
    }

    pub(crate) fn note_outputs<'a>(
        &self,
        track: &TaskContext,
        position: u64,
        outputs: impl Iterator<Item = (Destination, &'a [u8], Option<u64>)>,
    ) {
        let outputs = outputs.map(|(writer, record, _)| (writer, record.to_vec()));
        self.note(track, |record| {
            let of_event = record.outputs.entry((track.partition, position)).or_default();
            of_event.entry(track.lowest_sequence()).or_insert_with(|| outputs.collect());
        });
    }

    pub(crate) fn note_dead_letter(&self, track: &TaskContext, position: u64) {
        self.note(track, |record| {
            record.dead_letters.insert((track.partition, position));
        });
    }

    pub(crate) fn start_of(&self, partition: u32) -> u64 {
        self.record.lock().starts.get(&partition).copied().unwrap_or(0)
    }

    pub(crate) fn compare(&self, replayed: &Self, options: &Options) -> Result<()> {
        let (first, second) = (self.record.lock(), replayed.record.lock());
        let places: BTreeSet<_> = first.outputs.keys().chain(second.outputs.keys()).collect();
        for place @ &(partition, offset) in places {
            let [before, now] = [&first, &second].map(|run| {
                run.outputs
                    .get(place)
                    .into_iter()
                    .flat_map(BTreeMap::values)
                    .flatten()
                    .collect::<Vec<_>>()
            });
            if let Some(difference) = difference(&before, &now)
                && !second.dead_letters.contains(place)
            {
                let message = format!(
                    "the outputs of the event at offset {offset} do not repeat: {difference}"
                );
                return Err(options.locate(
                    partition,
                    Error::new(ErrorKind::Mismatch, message).with_offset(offset),
                ));
            }
        }
        Ok(())
    }

    /// A redrive has positions of its own.
    fn note(&self, track: &TaskContext, change: impl FnOnce(&mut Record)) {
        if !track.is_redrive() {
            change(&mut self.record.lock());
        }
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
