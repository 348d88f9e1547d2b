//! The queue of a task's outputs and dead letters. They leave in rounds: whatever has gathered while
//! one round was being stored is the next. Marks wait in the same rounds, so progress never gets
//! ahead of what is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::Reader;
use anabranch_core::{BatchBuilder, BodyWriter, Error, Result};
use futures_util::future::{BoxFuture, try_join_all};
use parking_lot::Mutex;

use super::output_writer::{Destination, EventOutputs, OutgoingClock, OutputWriter};
use super::replay_guard::ReplayGuard;
use super::sequences::last_of_event;
use super::writers::Writers;
use crate::codec::step_record::ClockRecord;
use crate::context::{Flag, HeldMark, Mark, Progress, TaskSource, stored_bytes};

/// How long a round may gather in a backlog. Each round costs an append on every partition of the next
/// step, so a wide stream has longer rounds.
const LINGER: Duration = Duration::from_millis(200);
const LINGER_PER_SENDER: Duration = Duration::from_millis(4);

/// How long an append waits in a backlog for those of the other senders, to share their sync.
const COMMIT_DELAY_PER_SENDER: Duration = Duration::from_micros(500);

/// Gives each task of a member its [`OutputWriter`].
pub(crate) trait WriterFactory: Send + Sync {
    /// For a task that reads `source` from the offset `start`.
    fn open(&self, source: &TaskSource, start: u64, outbox: Arc<Outbox>) -> Arc<dyn OutputWriter>;

    /// Lets the test harness hold a partition's events back.
    fn wrap_reader(&self, _: &TaskSource, reader: Box<dyn Reader>) -> Box<dyn Reader> {
        reader
    }
}

/// The factory of every member outside the test harness.
pub(crate) struct StoreOutputs;

impl WriterFactory for StoreOutputs {
    fn open(&self, _: &TaskSource, _: u64, outbox: Arc<Outbox>) -> Arc<dyn OutputWriter> {
        outbox
    }
}

pub(crate) struct Outbox {
    pub(crate) writers: Arc<Writers>,
    progress: Arc<Progress>,
    gathering: Mutex<Round>,
    /// Something is gathered or on its way.
    is_busy: Flag,
    is_full: Flag,
    /// The task is so far behind that fewer, larger rounds matter more than a short delay.
    pub(crate) may_linger: Flag,
    /// The round is full, or someone waits for it.
    is_due: Flag,
}

#[derive(Default)]
struct Round {
    /// By output stream and partition. Each list grows as far as it is used.
    outputs: Vec<Vec<Vec<BatchBuilder>>>,
    /// Dead letters, and events that are to be retried later.
    set_aside: BTreeMap<Destination, Vec<BatchBuilder>>,
    bytes: usize,
    /// For the next step, once the batches are stored.
    clock: Option<OutgoingClock>,
    /// What is finished once the round is stored.
    mark: HeldMark,
}

impl Round {
    #[inline]
    fn batches_for(&mut self, destination: Destination) -> &mut Vec<BatchBuilder> {
        match destination {
            Destination::Output { target, partition } => {
                grow_to(grow_to(&mut self.outputs, target), partition as usize)
            }
            _ => self.set_aside.entry(destination).or_default(),
        }
    }
}

#[inline]
fn grow_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}

impl Outbox {
    pub(crate) fn new(writers: Arc<Writers>, progress: &Arc<Progress>) -> Arc<Self> {
        Arc::new(Self {
            writers,
            progress: Arc::clone(progress),
            gathering: Mutex::default(),
            is_busy: Flag::default(),
            is_full: Flag::default(),
            may_linger: Flag::default(),
            is_due: Flag::default(),
        })
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        !self.is_full.is_on()
    }

    pub(crate) async fn wait_for_room(&self) {
        self.is_full.wait_until(false).await;
    }

    pub(crate) async fn wait_until_stored(&self) {
        self.is_due.set(true);
        self.is_busy.wait_until(false).await;
    }

    /// Takes all before `mark` as finished, once the outputs and dead letters so far are stored.
    #[inline]
    pub(crate) fn finish_up_to(&self, mark: Mark) {
        if self.is_busy.is_on() { self.hold(mark) } else { self.progress.advance_to(mark) }
    }

    /// Runs beside the operators, in their task. It returns only with a failure.
    pub(crate) fn keep_storing<'f>(&'f self, replay: &'f ReplayGuard) -> BoxFuture<'f, Error> {
        Box::pin(async move {
            loop {
                self.is_busy.wait_until(true).await;
                if self.may_linger.is_on() {
                    let _ = tokio::time::timeout(
                        LINGER.max(self.per_sender(LINGER_PER_SENDER)),
                        self.is_due.wait_until(true),
                    )
                    .await;
                }
                let mut round = std::mem::take(&mut *self.gathering.lock());
                self.is_full.set(false);
                self.is_due.set(false);
                let mark = std::mem::take(&mut round.mark);
                if let Err(error) = self.store(round, replay).await {
                    return error;
                }
                self.progress.release(mark).inspect(|&mark| self.progress.advance_to(mark));
                let next = self.gathering.lock();
                self.is_busy.set(next.bytes > 0 || next.clock.is_some() || !next.mark.is_empty());
            }
        })
    }

    /// `time` for each partition that feeds the next step.
    fn per_sender(&self, time: Duration) -> Duration {
        time * self
            .writers
            .source
            .partition
            .options
            .outputs
            .next_step
            .map_or(0, |next| next.senders)
    }

    fn hold(&self, mark: Mark) {
        self.gathering.lock().mark.hold(mark);
    }

    /// All `records` join one round, and so does the `mark` that follows them.
    #[inline]
    fn add<'a>(
        &self,
        records: impl Iterator<Item = (Destination, &'a [u8], Option<u64>)>,
        mark: Option<&Mark>,
    ) {
        let (member, mut round) = (&self.writers.source.partition.member, self.gathering.lock());
        for (destination, record, sequence) in records {
            let batches = round.batches_for(destination);
            match batches.last_mut().filter(|batch| !batch.is_full()) {
                Some(batch) => batch.push_record(record, sequence),
                None => batches
                    .push_mut(BatchBuilder::new(member.buffers.take()))
                    .push_record(record, sequence),
            }
            round.bytes += record.len();
        }
        if let Some(&mark) = mark {
            round.mark.hold(mark);
        }
        // Half, since another round is under way.
        if round.bytes > member.options.buffer_bytes.get() / 2 {
            self.is_full.set(true);
            self.is_due.set(true);
        }
        if !self.is_busy.is_on() {
            self.is_busy.set(true);
        }
    }

    /// What is set aside goes first, so that a stored output shows that none is missing before it.
    async fn store(&self, round: Round, replay: &ReplayGuard) -> Result<()> {
        let Round { mut outputs, set_aside, clock, .. } = round;
        let clocks = clock.map(|clock| self.place_clock(clock, &mut outputs)).unwrap_or_default();
        let store = |(to, batches)| self.store_in(to, batches);
        for (to, batches) in set_aside {
            store((to, batches)).await?;
            if to != Destination::DeadLetters {
                self.writers.source.partition.retry_stored.notify_one();
            }
        }
        let mut appends = Vec::new();
        for (target, partitions) in outputs.into_iter().enumerate() {
            let used = (0..).zip(partitions).filter(|(_, batches)| !batches.is_empty());
            appends.extend(
                used.map(|(partition, batches)| {
                    (Destination::Output { target, partition }, batches)
                }),
            );
        }
        if let Some(check) = &replay.source_check {
            let sequences =
                appends.iter().filter_map(|(_, batches)| batches.last()?.last_sequence());
            check.forget_copy_end_before(sequences.max()).await?;
        }
        try_join_all(appends.into_iter().map(store)).await?;
        try_join_all(clocks.into_iter().map(store)).await.map(drop)
    }

    async fn store_in(&self, to: Destination, batches: Vec<BatchBuilder>) -> Result<()> {
        let (writer, context) = (self.writers.get(to).await?, &self.writers.source.partition);
        let (
            Some(backlog),
            Destination::Output { target: 0, partition } | Destination::Clock { partition },
        ) = (&context.member.backlog, to)
        else {
            return writer.store(batches).await;
        };
        let commit_delay =
            self.may_linger.is_on().then(|| self.per_sender(COMMIT_DELAY_PER_SENDER));
        writer.set_bulk_load(commit_delay).await;
        let size = |batch: &BatchBuilder| stored_bytes(batch.count().into(), batch.records().len());
        let mut batches = batches.into_iter().peekable();
        while let Some(first) = batches.next() {
            let (mut bytes, mut some, most) = (size(&first), vec![first], backlog.largest_append());
            while let Some(batch) = batches.next_if(|batch| bytes + size(batch) <= most) {
                bytes += size(&batch);
                some.push(batch);
            }
            let reserve = || backlog.reserve(partition, bytes, context.controls.must_stop.is_on());
            let reserving = || context.retry(reserve);
            let _room = context.member.plan.wait_for(reserving).await?;
            writer.store(some).await?;
        }
        Ok(())
    }

    /// Adds a clock record to each partition's outputs, or else returns it for an append of its own.
    fn place_clock(
        &self,
        clock: OutgoingClock,
        outputs: &mut [Vec<Vec<BatchBuilder>>],
    ) -> Vec<(Destination, Vec<BatchBuilder>)> {
        let context = &self.writers.source.partition;
        let record = ClockRecord { sender: context.as_sender(), clock: clock.time };
        let (body, mut apart) = (record.encode(), Vec::new());
        let push = |batch: &mut BatchBuilder, sequence: Option<u64>| {
            let write = |out: &mut BodyWriter<'_>| {
                out.extend_from_slice(&body);
                Ok(())
            };
            sequence.is_some() && batch.push(None, &[], sequence, write).is_ok()
        };
        for partition in 0..context.options.outputs.streams[0].partitions() {
            let last =
                outputs.first_mut().and_then(|all| all.get_mut(partition as usize)?.last_mut());
            let has_joined = last
                .filter(|_| clock.may_join_outputs)
                .is_some_and(|last| push(last, last.last_sequence().and_then(last_of_event)));
            let mut own = BatchBuilder::new(Vec::new());
            if !has_joined && push(&mut own, record.sequence()) {
                apart.push((Destination::Clock { partition }, vec![own]));
            }
        }
        apart
    }
}

impl OutputWriter for Outbox {
    fn write_outputs(&self, outputs: &EventOutputs, mark: Option<&Mark>) {
        self.add(outputs.iter(), mark);
    }

    fn set_aside(&self, to: Destination, _: u64, record: &[u8]) {
        self.add(std::iter::once((to, record, None)), None);
    }

    fn write_clock(&self, mut clock: OutgoingClock) {
        let mut round = self.gathering.lock();
        clock.may_join_outputs &= round.clock.is_none_or(|earlier| earlier.may_join_outputs);
        round.clock = Some(clock);
        self.is_busy.set(true);
    }
}
