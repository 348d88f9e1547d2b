//! A track's outputs and dead letters on their way to being stored. They leave in rounds: whatever
//! gathered while the last round was under way is the next, and progress follows its confirms.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anabranch_core::{BatchBuilder, Error, Result};
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::outlet::Outlet;
use super::{HeldPoint, Point, Track};
use crate::switch::Switch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum OutletId {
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
    is_busy: Switch,
    is_full: Switch,
    outlets: Mutex<HashMap<OutletId, Arc<Outlet>>>,
}

#[derive(Default)]
struct Round {
    batches: BTreeMap<OutletId, Vec<BatchBuilder>>,
    bytes: usize,
    /// What is finished once the round is stored.
    point: HeldPoint,
}

impl Round {
    #[inline]
    fn add(&mut self, track: &Track, outlet: OutletId, record: &[u8], sequence: Option<u64>) {
        let batches = self.batches.entry(outlet).or_default();
        match batches.last_mut().filter(|batch| !batch.is_full()) {
            Some(batch) => batch.push_record(record, sequence),
            None => batches
                .push_mut(BatchBuilder::new(track.settings.buffers.take()))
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
        track: &Track,
        outputs: impl Iterator<Item = (OutletId, &'a [u8], Option<u64>)>,
    ) {
        let mut round = self.gathering.lock();
        outputs.for_each(|(outlet, record, sequence)| round.add(track, outlet, record, sequence));
        // Half, since another round is under way.
        if round.bytes > track.settings.buffer_bytes / 2 {
            self.is_full.set(true);
        }
        if !self.is_busy.is_on() {
            self.is_busy.set(true);
        }
    }

    pub(super) fn add_dead_letter(&self, track: &Track, record: &[u8]) {
        self.add(track, std::iter::once((OutletId::DeadLetters, record, None)));
    }

    /// Runs beside the pipeline, in its task. It returns only with a failure that will not pass.
    pub(crate) async fn keep_storing(&self, track: &Track) -> Error {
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
            self.outlets.lock().values().filter(|outlet| outlet.needs_sync()).cloned().collect();
        try_join_all(unsynced.iter().map(|outlet| outlet.sync())).await.map(drop)
    }

    /// The highest sequence that each outlet is known to have stored.
    pub(super) fn last_sequences(&self) -> Vec<u64> {
        self.outlets.lock().values().map(|outlet| outlet.known_sequence()).collect()
    }

    pub(super) async fn outlet(&self, track: &Track, id: OutletId) -> Result<Arc<Outlet>> {
        if let Some(outlet) = self.outlets.lock().get(&id) {
            return Ok(Arc::clone(outlet));
        }
        let outlet = Arc::new(Outlet::of_track(track, id).await?);
        self.outlets.lock().insert(id, Arc::clone(&outlet));
        Ok(outlet)
    }

    /// Dead letters go first, so that a stored output shows that none is missing before it.
    async fn store(
        &self,
        track: &Track,
        mut batches: BTreeMap<OutletId, Vec<BatchBuilder>>,
    ) -> Result<()> {
        let store =
            |(id, batches)| async move { self.outlet(track, id).await?.store(batches).await };
        if let Some(letters) = batches.remove_entry(&OutletId::DeadLetters) {
            store(letters).await?;
        }
        let last_sequence = batches.values().filter_map(|batches| batches.last()?.last_sequence());
        track.forget_copy_end_before(last_sequence.max()).await?;
        try_join_all(batches.into_iter().map(store)).await.map(drop)
    }
}

impl Track {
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
