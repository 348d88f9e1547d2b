//! What the operators of one task share.

use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result, Timestamp};
use futures_util::future::Either;
use parking_lot::Mutex;
use tracing::Instrument;

use super::clock_queue::ClockQueue;
use super::stage_times::StageTimes;
use crate::Failure;
use crate::codec::step_record::{Head, SourceEvent};
use crate::context::{Mark, PartitionContext, Progress, TaskSource};
use crate::dead_letters::AlreadyHandled;
use crate::event::{Event, Origin};
use crate::failure::{PoisonEvent, TaskResult, guard_async};
use crate::observe::trace;
use crate::output::{EventOutputs, Outbox, OutputWriter, ReplayGuard, WriterFactory, Writers};
use crate::state::StepState;
use crate::time::InputClocks;

/// A task is one pass over a partition's events, over its dead letters, or over retries that are due.
pub struct TaskContext {
    pub(crate) partition: Arc<PartitionContext>,
    pub(crate) source: Arc<TaskSource>,
    pub(crate) is_traced: bool,
    pub(crate) progress: Arc<Progress>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) writer: Arc<dyn OutputWriter>,
    pub(crate) replay: ReplayGuard,
    pub(crate) clock_records: ClockQueue,
    pub(crate) stage_times: StageTimes,
    pub(crate) step_state: Arc<Mutex<StepState>>,
    /// What has made tasks roll back to this task's checkpoint.
    pub(super) poison: Vec<PoisonEvent>,
    pub(super) skipped_outputs: Mutex<Option<SkippedOutputs>>,
}

/// The outputs of state that the last order to skip has applied to.
pub(super) struct SkippedOutputs {
    pub(super) offset: u64,
    pub(super) timestamp: Timestamp,
    pub(super) count: u64,
}

impl TaskContext {
    /// For a task that starts where `progress` stands, and leaves `copies` out.
    pub(crate) async fn open(
        source: Arc<TaskSource>,
        progress: Arc<Progress>,
        writer_factory: &dyn WriterFactory,
        poison: Vec<PoisonEvent>,
        copies: AlreadyHandled,
    ) -> Result<Arc<Self>> {
        let (writers, start) = (Writers::new(&source), progress.resume_at());
        let replay = ReplayGuard::open(&writers, start, copies).await?;
        let outbox = Outbox::new(writers, &progress);
        let input_clocks = InputClocks::new(&source.partition.options.links.senders);
        let step_state = StepState { input_clocks, key_sample: Vec::new() };
        Ok(Arc::new(Self {
            clock_records: ClockQueue::new(),
            stage_times: StageTimes::new(),
            step_state: Arc::new(Mutex::new(step_state)),
            partition: Arc::clone(&source.partition),
            is_traced: source.partition.is_traced,
            writer: writer_factory.open(&source, start, Arc::clone(&outbox)),
            skipped_outputs: Mutex::default(),
            source,
            progress,
            outbox,
            replay,
            poison,
        }))
    }

    /// The panic that an earlier task met at this position, or in the held event or timer with this id.
    pub(crate) fn poison_at(&self, position: u64) -> Option<&Error> {
        self.poison.iter().find(|poison| poison.position == position).map(|poison| &poison.error)
    }

    pub(crate) fn has_rolled_back(&self) -> bool {
        !self.poison.is_empty()
    }

    /// What a later step's record says of its event.
    #[inline]
    pub(crate) fn head_of(&self, event: &Origin) -> Option<Head> {
        self.partition.options.is_later_step().then(|| Some(Head::decode(event.body())?.0))?
    }

    /// In a later step, says which event of a source stream this one came from.
    pub(crate) fn describe_source(&self, event: &Origin) -> Option<String> {
        let (stream, SourceEvent { partition, offset, .. }) =
            self.partition.options.source_of(event.body())?;
        Some(format!("from offset {offset} of partition {partition} of {stream:?}"))
    }

    pub(crate) fn name_source(&self, event: &Origin, error: Error) -> Error {
        self.describe_source(event).into_iter().fold(error, Error::context)
    }

    /// The sequence of an event's `output`th output, if the pipeline is exactly-once.
    #[inline]
    pub(crate) fn take_sequence(
        &self,
        event: &Origin,
        output: u64,
        stage: &str,
    ) -> TaskResult<Option<u64>> {
        let sequence = self.replay.sequences.take(event.position(), output);
        let sequence = sequence
            .map_err(|overflow| Failure::reject(overflow).of_stage(stage, event.offset()))?;
        if let Some(check) = &self.replay.source_check {
            check.check_output(event.position(), sequence)?;
        }
        Ok(sequence)
    }

    /// Lets an event's outputs go, and clears them. Once they are stored, the events before `mark` are finished.
    #[inline]
    pub(crate) fn send(&self, outputs: &mut EventOutputs, mark: Option<&Mark>) {
        if !outputs.copies.is_empty() {
            outputs.next_sequence = self.replay.sequences.lowest();
            self.writer.write_outputs(outputs, mark);
            self.progress.note_success();
        } else if let Some(&mark) = mark {
            self.outbox.finish_up_to(mark);
        }
        outputs.clear();
    }

    pub(crate) async fn call_with_batch<T, R: Future<Output = Result<(), Failure>>>(
        &self,
        handler: impl FnOnce(Vec<Event<T>>) -> R,
        events: Vec<Event<T>>,
    ) -> Result<(), Failure> {
        let span = trace::process_batch(&self.partition, &events);
        let calling = async { self.call(move || handler(events)).await };
        let outcome = calling.instrument(span.clone()).await;
        outcome.inspect_err(|_| trace::fail(&span, ErrorKind::Handler, &"the batch failed"))
    }

    /// Makes an async call of users' code, within the time limit.
    #[inline]
    pub(crate) fn call<T, F, C>(
        &self,
        call: C,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, F, C>
    where
        C: FnOnce() -> F,
        F: Future<Output = Result<T, Failure>>,
    {
        let running = guard_async(call);
        match self.partition.options.time_limit {
            None => Either::Left(running),
            // The second guard is for the drop of a call that is cut off.
            Some(limit) => Either::Right(Box::pin(guard_async(move || async move {
                let late =
                    |_| format!("it took over the time limit of {}", crate::Age::from(limit));
                tokio::time::timeout(limit, running).await.map_err(late)?
            }))),
        }
    }
}
