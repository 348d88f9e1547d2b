//! An output writer that notes what each event put out the first time that it was finished.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anabranch_core::backend::Reader;
use anabranch_core::{Error, ErrorKind, Headers, Result, record};
use parking_lot::Mutex;

use super::held_back::HeldBack;
use super::late_event::LateEvent;
use crate::codec::step_record::HEAD_BYTES;
use crate::context::{Mark, Options, TaskSource};
use crate::event::Origin;
use crate::output::{
    Destination, EventOutputs, Outbox, OutgoingClock, OutputWriter, WriterFactory,
};

/// A partition and an offset.
type EventAddress = (u32, u64);
type Output = (Destination, Vec<u8>);

#[derive(Clone)]
pub(super) struct Recorder {
    /// Whether outputs and dead letters also go on to their streams.
    stores: bool,
    pub(super) held_back: HeldBack,
    /// By the names of the steps.
    records: Arc<Mutex<BTreeMap<Option<String>, SharedRecord>>>,
}

type SharedRecord = Arc<Mutex<Record>>;

#[derive(Default)]
struct Record {
    starts: BTreeMap<u32, u64>,
    /// With state, an event's outputs come one by one, each with the sequence that follows it.
    outputs: BTreeMap<EventAddress, BTreeMap<u64, Vec<Output>>>,
    dead_letters: BTreeSet<EventAddress>,
    late: BTreeMap<(EventAddress, i64), LateEvent>,
    has_stored_advance: bool,
}

impl Recorder {
    pub(super) fn new(stores: bool) -> Self {
        Self { stores, held_back: HeldBack::default(), records: Arc::default() }
    }

    fn record_of(&self, step: &Options) -> SharedRecord {
        Arc::clone(self.records.lock().entry(step.step.clone()).or_default())
    }

    pub(super) fn start_of(&self, step: &Options, partition: u32) -> u64 {
        self.record_of(step).lock().starts.get(&partition).copied().unwrap_or(0)
    }

    pub(super) fn late_events_of(&self, step: &Options) -> Vec<LateEvent> {
        self.record_of(step).lock().late.values().cloned().collect()
    }

    pub(super) fn has_stored_advance(&self, step: &Options) -> bool {
        self.record_of(step).lock().has_stored_advance
    }

    pub(super) fn compare(&self, replayed: &Self, options: &Options) -> Result<()> {
        let records = [self, replayed].map(|recorder| recorder.record_of(options));
        let runs = [&*records[0].lock(), &*records[1].lock()];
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
        if source.is_set_aside() {
            return outbox;
        }
        let (partition, options) = (source.partition.index, Arc::clone(&source.partition.options));
        let record = self.record_of(&options);
        record.lock().starts.entry(partition).or_insert(start);
        Arc::new(RecordingWriter { record, options, partition, outbox, stores: self.stores })
    }

    fn wrap_reader(&self, source: &TaskSource, reader: Box<dyn Reader>) -> Box<dyn Reader> {
        match source.partition.options.is_later_step() {
            false => {
                self.held_back.wrap((source.stream.name().into(), source.partition.index), reader)
            }
            true => reader,
        }
    }
}

struct RecordingWriter {
    record: Arc<Mutex<Record>>,
    options: Arc<Options>,
    partition: u32,
    outbox: Arc<Outbox>,
    stores: bool,
}

impl RecordingWriter {
    /// Without the clock in a record for the next step, which an idle partition's advance may change.
    fn comparable(&self, destination: Destination, output: &[u8]) -> Output {
        let mut output = without_trace_context(output);
        if let (Some(_), Destination::Output { target: 0, .. }, Some(parts)) =
            (self.options.outputs.next_step, destination, record::parse(&output, 0))
        {
            output[parts.body.start as usize..][HEAD_BYTES - size_of::<i64>()..HEAD_BYTES].fill(0);
        }
        (destination, output)
    }
}

impl OutputWriter for RecordingWriter {
    fn write_outputs(&self, outputs: &EventOutputs, mark: Option<&Mark>) {
        let copies =
            outputs.iter().map(|(destination, record, _)| self.comparable(destination, record));
        let mut record = self.record.lock();
        let of_event = record.outputs.entry((self.partition, outputs.position)).or_default();
        of_event.entry(outputs.next_sequence).or_insert_with(|| copies.collect());
        if self.stores {
            self.outbox.write_outputs(outputs, mark);
        } else if let Some(&mark) = mark {
            self.outbox.finish_up_to(mark);
        }
    }

    fn set_aside(&self, to: Destination, position: u64, record: &[u8]) {
        self.record.lock().dead_letters.insert((self.partition, position));
        if self.stores {
            self.outbox.set_aside(to, position, record);
        }
    }

    fn write_clock(&self, clock: OutgoingClock) {
        if self.stores {
            self.outbox.write_clock(clock);
        }
    }

    fn note_late(&self, event: &Origin) {
        let address = ((self.partition, event.offset()), event.time);
        self.record.lock().late.insert(address, LateEvent::new(&self.options, event));
    }

    fn note_stored_advance(&self) {
        self.record.lock().has_stored_advance = true;
    }
}

/// Each run has spans of its own.
fn without_trace_context(output: &[u8]) -> Vec<u8> {
    let Some(parts) = record::parse(output, 0) else { return output.to_vec() };
    let part = |range: Range<u32>| &output[range.start as usize..range.end as usize];
    let headers = Headers::from_encoded(part(parts.headers)).replacing("traceparent", None);
    let (key, body) = (parts.key.map(part), part(parts.body));
    let prefix = record::prefix(key.map(<[u8]>::len), headers.len(), body.len());
    [&prefix, key.unwrap_or_default(), &headers, body].concat()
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
