//! A track's outputs and dead letters on their way to being stored. They leave in rounds: whatever
//! gathered while the last round was under way is the next, and progress follows its confirms.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anabranch_core::{BatchBuilder, Error, Result};
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::partition_writer::PartitionWriter;
use crate::context::{Flag, HeldPoint, Point};
use crate::runtime::TaskContext;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Destination {
    DeadLetters,
    /// `target` counts the pipeline's output streams.
    Output {
        target: usize,
        partition: u32,
    },
}

#[derive(Default)]
pub(crate) struct Outbox {
    gathering: Mutex<Round>,
    /// Something is gathered or on its way.
    is_busy: Flag,
    is_full: Flag,
    writers: Mutex<HashMap<Destination, Arc<PartitionWriter>>>,
}

#[derive(Default)]
struct Round {
    batches: BTreeMap<Destination, Vec<BatchBuilder>>,
    bytes: usize,
    /// What is finished once the round is stored.
    point: HeldPoint,
}

impl Round {
    #[inline]
    fn add(
        &mut self,
        track: &TaskContext,
        writer: Destination,
        record: &[u8],
        sequence: Option<u64>,
    ) {
        let batches = self.batches.entry(writer).or_default();
        match batches.last_mut().filter(|batch| !batch.is_full()) {
            Some(batch) => batch.push_record(record, sequence),
            None => batches
                .push_mut(BatchBuilder::new(track.options.buffers.take()))
                .push_record(record, sequence),
        }
        self.bytes += record.len();
    }
}

impl Outbox {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        !self.is_full.is_on()
    }

    pub(crate) async fn wait_for_room(&self) {
        self.is_full.wait_until(false).await;
    }

    pub(crate) async fn wait_until_stored(&self) {
        self.is_busy.wait_until(false).await;
    }

    /// All outputs of one event, so that no round holds only some of them.
    #[inline]
    pub(crate) fn add<'a>(
        &self,
        track: &TaskContext,
        outputs: impl Iterator<Item = (Destination, &'a [u8], Option<u64>)>,
    ) {
        let mut round = self.gathering.lock();
        outputs.for_each(|(writer, record, sequence)| round.add(track, writer, record, sequence));
        // Half, since another round is under way.
        if round.bytes > track.options.buffer_bytes / 2 {
            self.is_full.set(true);
        }
        if !self.is_busy.is_on() {
            self.is_busy.set(true);
        }
    }

    pub(crate) fn add_dead_letter(&self, track: &TaskContext, record: &[u8]) {
        self.add(track, std::iter::once((Destination::DeadLetters, record, None)));
    }

    /// Runs beside the pipeline, in its task. It returns only with a failure that will not pass.
    pub(crate) async fn keep_storing(&self, track: &TaskContext) -> Error {
        loop {
            self.is_busy.wait_until(true).await;
            let Round { batches, point, .. } = std::mem::take(&mut *self.gathering.lock());
            self.is_full.set(false);
            if let Err(error) = self.store(track, batches).await {
                return error;
            }
            point.release(&track.progress).inspect(|point| track.progress.advance_to(point));
            let next = self.gathering.lock();
            self.is_busy.set(!next.batches.is_empty() || !next.point.is_empty());
        }
    }

    /// Makes all that has been stored as durable as a commit.
    pub(crate) async fn sync(&self) -> Result<()> {
        let unsynced: Vec<_> =
            self.writers.lock().values().filter(|writer| writer.needs_sync()).cloned().collect();
        try_join_all(unsynced.iter().map(|writer| writer.sync())).await.map(drop)
    }

    /// The highest sequence that each outlet is known to have stored.
    pub(crate) fn last_sequences(&self) -> Vec<u64> {
        self.writers.lock().values().map(|writer| writer.known_sequence()).collect()
    }

    pub(crate) async fn writer(
        &self,
        track: &TaskContext,
        id: Destination,
    ) -> Result<Arc<PartitionWriter>> {
        if let Some(writer) = self.writers.lock().get(&id) {
            return Ok(Arc::clone(writer));
        }
        let writer = Arc::new(PartitionWriter::of_track(track, id).await?);
        self.writers.lock().insert(id, Arc::clone(&writer));
        Ok(writer)
    }

    /// Dead letters go first, so that a stored output shows that none is missing before it.
    async fn store(
        &self,
        track: &TaskContext,
        mut batches: BTreeMap<Destination, Vec<BatchBuilder>>,
    ) -> Result<()> {
        let store =
            |(id, batches)| async move { self.writer(track, id).await?.store(batches).await };
        if let Some(letters) = batches.remove_entry(&Destination::DeadLetters) {
            store(letters).await?;
        }
        let last_sequence = batches.values().filter_map(|batches| batches.last()?.last_sequence());
        track.forget_copy_end_before(last_sequence.max()).await?;
        try_join_all(batches.into_iter().map(store)).await.map(drop)
    }
}

impl TaskContext {
    /// Takes all before `point` as finished, once the outputs and dead letters so far are stored.
    #[inline]
    pub(crate) fn finish_up_to(&self, point: &Point) {
        if self.outbox.is_busy.is_on() {
            return self.finish_with_round(point);
        }
        self.progress.advance_to(point);
        if let Some(sample) = point.mark.sample {
            self.progress.record(sample);
        }
    }

    fn finish_with_round(&self, point: &Point) {
        self.outbox.gathering.lock().point.hold(point);
    }
}
