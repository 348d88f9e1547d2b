//! `publish` and `route`. An event's outputs are pending until its mark, so that all of them are
//! sent or none.

use std::sync::Arc;

use anabranch_core::{BatchBuilder, Error, ErrorKind, PartitionerId, record};

use super::sink::Sink;
use crate::context::{Options, Point};
use crate::event::Origin;
use crate::failure::{Fault, guard, until_available};
use crate::output::{Destination, Unroutable};
use crate::producer::encoding_error;
use crate::runtime::{Flow, Outcome, TaskContext};
use crate::{Event, Failure, Payload, Router};

pub(crate) struct PublishSink<T> {
    router: Arc<Router<T>>,
    /// Where the router's streams begin among the member's.
    first_target: usize,
    track: Arc<TaskContext>,
    records: BatchBuilder,
    pending: Vec<Pending>,
    /// The current event's, and how many outputs it has had.
    position: u64,
    outputs: u64,
    key: Vec<u8>,
}

/// One copy of an output.
struct Pending {
    target: usize,
    /// `None` until the broker has matched its binding key.
    partition: Option<u32>,
    record: std::ops::Range<usize>,
    sequence: Option<u64>,
}

impl<T: Send + 'static> PublishSink<T> {
    /// Adds the router's streams to the member's, and returns what makes a partition's sink.
    pub(crate) fn prepare(
        options: &mut Options,
        router: Router<T>,
    ) -> impl Fn(Arc<TaskContext>) -> Self + Send + Sync + use<T> {
        let (streams, router) = (&mut options.outputs.streams, Arc::new(router));
        let first_target = streams.len();
        streams.extend(router.targets.iter().map(|target| Arc::clone(&target.stream.shared)));
        move |track| Self {
            router: Arc::clone(&router),
            first_target,
            track,
            records: BatchBuilder::new(Vec::new()),
            pending: Vec::new(),
            position: 0,
            outputs: 0,
            key: Vec::new(),
        }
    }

    /// Lets what is pending go.
    #[inline]
    pub(crate) fn send(&mut self) {
        let (track, records) = (&*self.track, self.records.records());
        if !self.pending.is_empty() {
            let copies =
                self.pending.iter().map(|Pending { target, partition, record, sequence }| {
                    let writer =
                        Destination::Output { target: *target, partition: partition.unwrap_or(0) };
                    (writer, &records[record.clone()], *sequence)
                });
            if let Some(recorder) = &track.options.recorder {
                recorder.note_outputs(track, self.position, copies.clone());
            }
            if !track.options.is_rehearsal() {
                track.outbox.add(track, copies);
            }
            track.note_success();
        }
        self.clear();
    }

    #[inline]
    fn add_pending(&mut self, event: &Event<T>) -> Flow {
        let Self { router, first_target, track, records, pending, position, outputs, key } = self;
        *position = event.origin.position();
        let failed = |failure: Failure| failure.of_stage("publish", event.offset());
        let sequence = track
            .take_sequence(*position, *outputs)
            .map_err(|overflow| failed(Failure::reject(overflow)))?;
        track.check_not_taken_for_duplicate(*position, sequence)?;
        let key = match &router.write_key {
            None => event.key(),
            Some(write_key) => {
                key.clear();
                guard(|| {
                    write_key(event, key);
                    Ok(())
                })
                .map_err(failed)?;
                Some(&key[..])
            }
        };
        let mut copy_to = |target: usize| -> Flow {
            let (stream, start) = (&router.targets[target].stream, records.records().len());
            let headers =
                if track.options.outputs.keeps_headers { event.headers().encoded() } else { &[] };
            let limit = stream.shared.backend.layout().max_event_bytes;
            let encoding = || {
                Ok(records.push_within(limit, key, headers, None, |body| {
                    (**event).write(&stream.codec, body)
                }))
            };
            let rejected = |error| failed(Failure::reject(encoding_error(error, limit)));
            guard(encoding).map_err(failed)?.map_err(rejected)?;
            let (partitioner, count) = (&stream.shared.partitioner, stream.partitions());
            let partition = match key {
                _ if *partitioner.id() == PartitionerId::BindingKey => None,
                Some(key) => Some(partitioner.partition_of(key, count)?),
                // Keyless events count as one key per partition.
                None => Some(track.partition % count),
            };
            pending.push(Pending {
                target: *first_target + target,
                partition,
                record: start..records.records().len(),
                sequence,
            });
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

    async fn place_and_wait(&mut self, from: usize, offset: u64) -> Flow {
        let records = self.records.records();
        for copy in self.pending[from..].iter_mut().filter(|copy| copy.partition.is_none()) {
            let key = record::parse(records, copy.record.start as u32).and_then(|parts| parts.key);
            let key = key.map_or(&[][..], |key| &records[key.start as usize..key.end as usize]);
            let stream = &self.track.options.outputs.streams[copy.target];
            let unrouted =
                |error: Error| match error.context(format_args!("stream {:?}", stream.name())) {
                    unbound if unbound.kind() == ErrorKind::InvalidInput => {
                        Failure::reject(unbound).of_stage("publish", offset)
                    }
                    other => Fault::from(other),
                };
            copy.partition =
                Some(until_available(|| stream.backend.route(key)).await.map_err(unrouted)?);
        }
        self.track.outbox.wait_for_room().await;
        Ok(())
    }

    fn clear(&mut self) {
        self.records.clear();
        self.pending.clear();
        self.outputs = 0;
    }
}

impl<T: Send + 'static> Sink<T> for PublishSink<T> {
    #[inline]
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Flow<bool>> + Send {
        let (from, offset) = (self.pending.len(), event.offset());
        let adding = self.add_pending(&event);
        async move {
            adding?;
            if !self.track.outbox.has_room()
                || self.pending[from..].iter().any(|copy| copy.partition.is_none())
            {
                Box::pin(self.place_and_wait(from, offset)).await?;
            }
            Ok(self.pending.len() > from)
        }
    }

    fn discard(&mut self, _: &Origin) {
        self.clear();
    }

    #[inline]
    fn mark(&mut self, point: &Point, _: Outcome) {
        self.send();
        self.track.finish_up_to(point);
    }
}
