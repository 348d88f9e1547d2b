//! `publish` and `route`. An event's outputs are pending until its mark, so that all of them are
//! sent or none.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, PartitionerId, record};

use super::sink::Sink;
use crate::context::{Mark, Options, Outcome};
use crate::event::Origin;
use crate::failure::{Fault, TaskResult, guard, guard_drop};
use crate::observe::trace;
use crate::output::{EventOutputs, OutputCopy, Unroutable};
use crate::producer::encoding_error;
use crate::runtime::{End, Operator, TaskContext};
use crate::{Event, Failure, Payload, Router};

const STAGE: &str = "publish";

pub(crate) struct PublishSink<T> {
    router: Router<T>,
    /// Where the router's streams begin among the member's.
    first_target: usize,
}

impl<T> PublishSink<T> {
    /// Adds the router's streams to the member's.
    pub(crate) fn new(options: &mut Options, router: Router<T>) -> Self {
        let streams = &mut options.outputs.streams;
        let first_target = streams.len();
        streams.extend(router.targets.iter().map(|target| Arc::clone(&target.stream.shared)));
        Self { router, first_target }
    }

    pub(super) fn operator<'a>(&'a self, task: &'a TaskContext) -> PublishOperator<'a, T> {
        let pending = EventOutputs::new();
        PublishOperator { sink: self, task, pending, outputs: 0, key: Vec::new(), end: End }
    }
}

impl<T: Send + 'static> Sink<T> for PublishSink<T> {
    fn open<'a>(&'a self, task: &'a TaskContext) -> impl Operator<T> + 'a {
        self.operator(task)
    }
}

pub(super) struct PublishOperator<'a, T> {
    sink: &'a PublishSink<T>,
    task: &'a TaskContext,
    pending: EventOutputs,
    /// How many outputs the current event has had.
    outputs: u64,
    key: Vec<u8>,
    end: End,
}

impl<T: Send + 'static> PublishOperator<'_, T> {
    /// Lets what is pending go, with the mark that follows it, if any.
    #[inline]
    pub(super) fn send(&mut self, mark: Option<&Mark>) {
        self.task.send(&mut self.pending, mark);
        self.outputs = 0;
    }

    #[inline]
    fn add_pending(&mut self, event: &Event<T>) -> TaskResult {
        let Self {
            sink: PublishSink { router, first_target }, task, pending, outputs, key, ..
        } = self;
        let EventOutputs { position, records, copies, .. } = pending;
        *position = event.origin.position();
        let failed = |failure: Failure| failure.of_stage(STAGE, event.offset());
        let sequence = task.take_sequence(&event.origin, *outputs, STAGE)?;
        let key = match &router.write_key {
            None => event.key(),
            Some(write_key) => {
                key.clear();
                guard(|| Ok(write_key(event, key))).map_err(failed)?.then_some(&key[..])
            }
        };
        let keeps_headers = task.partition.options.outputs.keeps_headers;
        let mut copy_to = |target: usize| -> TaskResult {
            let (stream, start) = (&router.targets[target].stream, records.records().len());
            let traced =
                task.is_traced.then(|| trace::send_output(&stream.shared, event.headers()));
            let headers = traced.as_deref().unwrap_or(event.headers().encoded());
            let headers = if keeps_headers { headers } else { &[] };
            let limit = stream.shared.backend.layout().max_event_bytes;
            let encoding = || {
                Ok(records.push_within(limit, key, headers, None, |body| {
                    (**event).write(&stream.codec, body)
                }))
            };
            let rejected = |error| failed(Failure::reject(encoding_error(error, limit)));
            guard(encoding).map_err(failed)?.map_err(rejected)?;
            let (partitioner, count) = (&stream.shared.partitioner, stream.partitions());
            // With no function to call, no other event would fare better.
            let unplaced = |error| match partitioner.has_function() {
                true => failed(Failure::reject(error)),
                false => Fault::fatal(error),
            };
            let partition = match key {
                _ if *partitioner.id() == PartitionerId::BindingKey => None,
                Some(key) => Some(partitioner.partition_of(key, count).map_err(unplaced)?),
                // Keyless events count as one key per partition.
                None => Some(task.partition.index % count),
            };
            let record = start..records.records().len();
            copies.push(OutputCopy { target: first_target + target, partition, record, sequence });
            Ok(())
        };
        let mut is_routed = false;
        for (index, target) in router.targets.iter().enumerate() {
            if guard(|| Ok(target.takes(event, key))).map_err(failed)? {
                copy_to(index)?;
                is_routed = true;
            }
        }
        *outputs += 1;
        match router.unroutable {
            Unroutable::To(target) if !is_routed => copy_to(target),
            Unroutable::Reject if !is_routed => Err(failed(Failure::reject("no route takes it"))),
            _ => Ok(()),
        }
    }

    /// Asks the broker where the copies from the index `from` on belong, and waits for the outbox.
    async fn route_and_wait(&mut self, from: usize, offset: u64) -> TaskResult {
        let (records, partition) = (self.pending.records.records(), &self.task.partition);
        for copy in self.pending.copies[from..].iter_mut().filter(|copy| copy.partition.is_none()) {
            let key = record::parse(records, copy.record.start as u32).and_then(|parts| parts.key);
            let key = key.map_or(&[][..], |key| &records[key.start as usize..key.end as usize]);
            let stream = &partition.options.outputs.streams[copy.target];
            let unrouted =
                |error: Error| match error.context(format_args!("stream {:?}", stream.name())) {
                    unbound if unbound.kind() == ErrorKind::InvalidInput => {
                        Failure::reject(unbound).of_stage(STAGE, offset)
                    }
                    other => Fault::fatal(other),
                };
            let routed = partition.retry(|| stream.backend.route(key)).await;
            copy.partition = Some(routed.map_err(unrouted)?);
        }
        self.task.outbox.wait_for_room().await;
        Ok(())
    }

    fn clear(&mut self) {
        self.pending.clear();
        self.outputs = 0;
    }
}

impl<T: Send + 'static> Operator<T> for PublishOperator<'_, T> {
    type Output = Infallible;
    type Next = End;

    fn next(&mut self) -> &mut End {
        &mut self.end
    }

    #[inline]
    fn on_event(&mut self, event: Event<T>) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let (from, offset) = (self.pending.copies.len(), event.offset());
        let adding = self.add_pending(&event);
        let dropping = guard_drop(event).map_err(|panic| panic.of_stage(STAGE, offset));
        let adding = adding.and(dropping);
        async move {
            adding?;
            if !self.task.outbox.has_room()
                || self.pending.copies[from..].iter().any(|copy| copy.partition.is_none())
            {
                Box::pin(self.route_and_wait(from, offset)).await?;
            }
            Ok(if self.pending.copies.len() > from { Outcome::Handled } else { Outcome::Filtered })
        }
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.send(Some(&mark));
        ready(Ok(()))
    }

    fn discard(&mut self, _: &Origin) -> impl Future<Output = TaskResult<bool>> + Send {
        self.clear();
        ready(Ok(false))
    }
}
