//! Sending under `--producer NAME`: each record once, however often the command is run.
//!
//! A run numbers the records as earlier runs did, and compares its input with the last sequences that
//! they stored. It stores nothing while such a comparison is outstanding.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use indicatif::HumanCount;

use super::held::HeldRecords;
use super::key_order::KeyOrder;
use super::producers::{Producers, Sender};
use super::sequence::{Sequence, producer_name};
use super::series::Series;
use crate::input::Record;
use crate::terminal;

/// Source partitions beyond these share a series, since a partition on RabbitMQ remembers only 255
/// producer names. Stored sequences depend on this number.
const MAX_SOURCES: u32 = 128;

/// Smaller than the default, since each source partition has a producer.
const SOURCE_BUFFER_BYTES: u64 = 1 << 20;

pub(super) struct NamedSender {
    producers: Arc<Producers>,
    name: String,
    /// `consume` interleaves partitions differently on each run, so each is numbered on its own.
    has_series_per_source: bool,
    /// For each source, its index in `series` and `senders`.
    indexes: BTreeMap<Option<u32>, usize>,
    series: Vec<Series>,
    senders: Vec<Sender>,
    legacy: Option<LegacyProducer>,
    held: Option<HeldRecords>,
    has_noted_rerun: bool,
    key_order: KeyOrder,
}

/// The producer of a run that version 0.1.0 began. That version sent under NAME itself, with each
/// record's number as its sequence and no checksum.
///
/// Records up to its highest number are sent in the same way, which fills the gaps that a crash left
/// and does not move that number. So every later run divides the input at the same record.
struct LegacyProducer {
    sender: Sender,
    last_number: u64,
}

impl NamedSender {
    pub(super) async fn start(
        producers: Arc<Producers>,
        name: String,
        is_copy_of_stream: bool,
    ) -> Result<Self> {
        let sender = producers.start(|options| options.name(&name)).await?;
        let highest = sender.initial_sequences().max();
        let legacy = highest.map(|last_number| LegacyProducer { sender, last_number });
        if let Some(highest) = highest {
            terminal::say(format_args!(
                "note: --producer {name} has stored records up to number {} with no checksum, so \
                 they cannot be compared with this input; it must start with the same records in \
                 the same order",
                HumanCount(highest)
            ));
            if is_copy_of_stream {
                terminal::say(
                    "warning: `consume` interleaves partitions differently on each run; if it feeds \
                     this one from several partitions, events will be lost and repeated, so copy \
                     to a new stream instead",
                );
            }
        }
        let mut named = Self {
            producers,
            name,
            // Numbers with no checksum count the whole input.
            has_series_per_source: is_copy_of_stream && legacy.is_none(),
            indexes: BTreeMap::new(),
            series: Vec::new(),
            senders: Vec::new(),
            has_noted_rerun: legacy.is_some(),
            legacy,
            held: None,
            key_order: KeyOrder::default(),
        };
        if !named.has_series_per_source {
            named.add_series(None).await?;
        }
        Ok(named)
    }

    pub(super) fn send(&mut self, record: &Record<'_>) -> Result<()> {
        let index = self.series_of(record)?;
        let series = &mut self.series[index];
        let was_comparing = series.is_comparing();
        let sequence = series.advance(record)?;
        if was_comparing && !series.is_comparing() {
            self.producers.comparing.fetch_sub(1, Ordering::Relaxed);
        }
        if !self.producers.is_comparing() {
            self.store_held()?;
        }
        let (sender, stored_sequence) = self.destination(index, sequence);
        if was_comparing && sender.is_duplicate(record, stored_sequence)? {
            // The producer drops it, and counts it.
            sender.send(record, Some(stored_sequence))
        } else if self.producers.is_comparing() {
            self.held.get_or_insert_with(HeldRecords::new).push(index, sequence, record)
        } else {
            self.store(index, sequence, record)
        }
    }

    /// Fails if the input has ended before it has repeated all that is stored.
    pub(super) fn finish(&self) -> Result<()> {
        self.series.iter().try_for_each(Series::finish)
    }

    fn series_of(&mut self, record: &Record<'_>) -> Result<usize> {
        let partition = record.partition.filter(|_| self.has_series_per_source);
        let source = partition.map(|partition| partition % MAX_SOURCES);
        match self.indexes.get(&source) {
            Some(&index) => Ok(index),
            None => self.producers.runtime.clone().block_on(self.add_series(source)),
        }
    }

    async fn add_series(&mut self, source: Option<u32>) -> Result<usize> {
        let name = producer_name(&self.name, source);
        let starting = self.producers.start(|options| match source {
            Some(_) => options.name(name).buffer_bytes(SOURCE_BUFFER_BYTES),
            None => options.name(name),
        });
        let sender = starting.await?;
        let legacy_to = self.legacy.as_ref().map_or(0, |legacy| legacy.last_number);
        let series = Series::new(&self.name, source, sender.initial_sequences(), legacy_to);
        if series.is_comparing() {
            self.producers.comparing.fetch_add(1, Ordering::Relaxed);
            // With a slow pipe, the command would otherwise seem to store what it reads.
            if !replace(&mut self.has_noted_rerun, true) {
                terminal::say(format_args!(
                    "note: --producer {} has stored records before; more are added once the input \
                     has repeated those",
                    self.name
                ));
            }
        }
        let index = self.series.len();
        self.indexes.insert(source, index);
        self.series.push(series);
        self.senders.push(sender);
        Ok(index)
    }

    fn store_held(&mut self) -> Result<()> {
        let Some(records) = self.held.take() else { return Ok(()) };
        for held in records.into_records()? {
            let held = held?;
            let stored = self.store(held.series, held.sequence, &held.record());
            stored.context("a record before this line")?;
        }
        Ok(())
    }

    fn store(&mut self, index: usize, sequence: Sequence, record: &Record<'_>) -> Result<()> {
        if let Some(past) = self.legacy.take_if(|legacy| sequence.number() > legacy.last_number) {
            // The records from here on go through another producer, and must not overtake those.
            past.sender.flush()?;
        }
        if let Some(key) = record.key.filter(|_| self.has_series_per_source) {
            self.key_order.wait_for_turn(key, index, &self.senders)?;
        }
        let (sender, stored_sequence) = self.destination(index, sequence);
        sender.send(record, Some(stored_sequence))
    }

    /// The sender of a record, and the sequence that it is stored with.
    fn destination(&self, index: usize, sequence: Sequence) -> (&Sender, u64) {
        match &self.legacy {
            Some(legacy) if sequence.number() <= legacy.last_number => {
                (&legacy.sender, sequence.number())
            }
            _ => (&self.senders[index], sequence.0),
        }
    }
}
