//! `repartition`: the sink that relays each value to the next step under its new key, and hands the
//! step's clock on to all of that step's partitions.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, StreamLayout};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::sink::Sink;
use super::step_source::decode_value;
use crate::codec::step_record::{Form, Head, SourceEvent};
use crate::codec::{StreamCodec, message_pack};
use crate::context::{Mark, Outcome};
use crate::event::{Origin, describe_key};
use crate::failure::{Fault, TaskResult, guard, guard_drop};
use crate::output::{EventOutputs, OutgoingClock, OutputCopy, WriteKey};
use crate::producer::encoding_error;
use crate::runtime::{End, Operator, TaskContext, ValueCodec};
use crate::state::{load_event, save_event};
use crate::time::{Watermark, deadline};
use crate::{Event, Failure};

const STAGE: &str = "repartition";

/// Each partition's clock goes to every partition, so a wide stream sends its clocks less often.
const SHORTEST_CLOCK_INTERVAL: Duration = Duration::from_millis(100);
const CLOCK_INTERVAL_PER_SENDER: Duration = Duration::from_millis(10);

const MOST_SAMPLE_BYTES: usize = 16 << 10;

pub(crate) struct RepartitionSink<T> {
    pub(crate) write_key: WriteKey<T>,
    /// If the values are still as they were stored, so that their bytes can be passed on.
    pub(crate) unchanged: Option<ValueCodec<T>>,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Sink<T> for RepartitionSink<T> {
    fn open<'a>(&'a self, task: &'a TaskContext) -> impl Operator<T> + 'a {
        let options = &task.partition.options;
        RepartitionOperator {
            sink: self,
            task,
            is_ordered: options
                .state
                .as_ref()
                .is_some_and(|state| state.schema.order_grace.is_some()),
            layout: options.outputs.streams[0].backend.layout(),
            pending: EventOutputs::new(),
            key: Vec::new(),
            value: Vec::new(),
            has_checked_key: false,
            needs_sample: false,
            clock: i64::MIN,
            sent_clock: OutgoingClock { time: i64::MIN, may_join_outputs: false },
            next_clock_at: Instant::now(),
            end: End,
        }
    }
}

struct RepartitionOperator<'a, T> {
    sink: &'a RepartitionSink<T>,
    task: &'a TaskContext,
    is_ordered: bool,
    /// Of the next step's stream.
    layout: &'a StreamLayout,
    pending: EventOutputs,
    key: Vec<u8>,
    value: Vec<u8>,
    has_checked_key: bool,
    needs_sample: bool,
    /// No later output is earlier, unless it is late.
    clock: i64,
    sent_clock: OutgoingClock,
    next_clock_at: Instant,
    end: End,
}

impl<T: Serialize + DeserializeOwned + Send + 'static> RepartitionOperator<'_, T> {
    #[inline]
    fn add_pending(&mut self, event: &Event<T>) -> TaskResult {
        if !self.has_checked_key {
            self.check_key()?;
        }
        let (task, origin, sender) = (self.task, &event.origin, self.task.partition.as_sender());
        let failed = |failure: Failure| failure.of_stage(STAGE, event.offset());
        let sequence = task.take_sequence(origin, self.pending.copies.len() as u64, STAGE)?;
        let received = task.head_of(origin);
        self.key.clear();
        let encoding = guard(|| {
            if !(self.sink.write_key)(event, &mut self.key) {
                return Err(Failure::reject("it has no key"));
            }
            Ok(match (&self.sink.unchanged, received) {
                (Some(_), Some(head)) => (head.form, Head::value_of(origin.body())),
                (Some(_), None) => (Form::SourceBody, origin.body()),
                (None, _) => {
                    self.value.clear();
                    message_pack::encode(&**event, &mut self.value).map_err(Failure::reject)?;
                    (Form::MessagePack, &self.value[..])
                }
            })
        });
        let (form, value) = encoding.map_err(failed)?;
        // An event that time order has let through is on time, however far behind its source it was.
        let source_clock =
            received.filter(|_| !self.is_ordered).map_or(i64::MIN, |head| head.clock);
        let source = match task.partition.options.is_later_step() {
            true => received.and_then(|head| head.source),
            false => {
                let stream = task.partition.options.links.source_number;
                Some(SourceEvent { stream, partition: sender.partition, offset: event.offset() })
            }
        };
        let clock = source_clock.max(self.clock).max(origin.time);
        // Just before the clock, so that the last events are released with no later one.
        let time =
            if task.partition.options.time.orders_by_clock { clock - 1 } else { origin.time };
        let head = Head { form, sender, source, time, clock }.encode();

        let (stream, records) =
            (&task.partition.options.outputs.streams[0], &mut self.pending.records);
        let (limit, start) = (self.layout.max_event_bytes, records.records().len());
        let pushed =
            records.push_within(limit, Some(&self.key), event.headers().encoded(), None, |body| {
                body.extend_from_slice(&head);
                body.extend_from_slice(value);
                Ok(())
            });
        pushed.map_err(|error| failed(Failure::reject(encoding_error(error, limit))))?;
        let partition = Some(stream.partitioner.partition_of(&self.key, self.layout.partitions)?);
        let record = start..records.records().len();
        self.pending.copies.push(OutputCopy { target: 0, partition, record, sequence });
        self.pending.position = origin.position();
        if self.needs_sample && self.pending.records.bytes() <= MOST_SAMPLE_BYTES {
            let sample = &mut task.step_state.lock().key_sample;
            save_event(sample, origin, &[&head, value].concat());
            sample.extend_from_slice(&self.key);
            self.needs_sample = false;
        }
        Ok(())
    }

    /// A closure cannot be compared with the last release's. So the state keeps one value with the key
    /// that it was given, and each task gives that value a key again.
    #[cold]
    fn check_key(&mut self) -> TaskResult {
        let (task, options) = (self.task, &self.task.partition.options);
        self.has_checked_key = true;
        let sample = std::mem::take(&mut task.step_state.lock().key_sample);
        self.needs_sample = options.outputs.next_step.is_some_and(|next| next.has_keyed_state);
        if sample.is_empty() || !self.needs_sample {
            return Ok(());
        }
        let mut old_key = &sample[..];
        let origin = load_event(&mut old_key, task.partition.index)?;
        let codec: Option<&StreamCodec<T>> =
            self.sink.unchanged.as_ref().and_then(|codec| codec.0.as_ref());
        // A value of an older type says nothing about the key, and another takes its place.
        let Ok((_, value)) = decode_value(&origin, codec) else { return Ok(()) };
        let mut key = Vec::new();
        let keying = guard(|| Ok((self.sink.write_key)(&origin.with(value), &mut key)));
        if keying.is_ok_and(|has_key| has_key) && key != old_key {
            let message = format!(
                "its repartition now gives {} to a value that it has sent under {}, so the next \
                 step's state would be split; use another group, or reset this one. If the key \
                 depends on more than the event, work it out in a stage before the repartition",
                describe_key(&key),
                describe_key(old_key)
            );
            return Err(Fault::fatal(Error::new(ErrorKind::Mismatch, message)));
        }
        (task.step_state.lock().key_sample, self.needs_sample) = (sample, false);
        Ok(())
    }

    fn has_clock_to_send(&self) -> bool {
        self.clock > self.sent_clock.time
            && self.task.partition.options.sends_clocks()
            && !self.task.source.is_set_aside()
    }

    fn send_clock(&mut self, may_join_outputs: bool) {
        self.sent_clock = OutgoingClock { time: self.clock, may_join_outputs };
        self.task.writer.write_clock(self.sent_clock);
        let next = self.task.partition.options.outputs.next_step.unwrap_or_default();
        let interval = CLOCK_INTERVAL_PER_SENDER * next.senders;
        self.next_clock_at = deadline::after(interval.max(SHORTEST_CLOCK_INTERVAL));
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Operator<T> for RepartitionOperator<'_, T> {
    type Output = Infallible;
    type Next = End;

    fn next(&mut self) -> &mut End {
        &mut self.end
    }

    #[inline]
    fn on_event(&mut self, event: Event<T>) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let (adding, offset) = (self.add_pending(&event), event.offset());
        let adding = adding.and(guard_drop(event).map_err(|panic| panic.of_stage(STAGE, offset)));
        async move {
            adding?;
            if !self.task.outbox.has_room() {
                Box::pin(self.task.outbox.wait_for_room()).await;
            }
            Ok(Outcome::Handled)
        }
    }

    #[inline]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        self.task.send(&mut self.pending, Some(&mark));
        ready(Ok(()))
    }

    fn discard(&mut self, _: &Origin) -> impl Future<Output = TaskResult<bool>> + Send {
        self.pending.clear();
        ready(Ok(false))
    }

    /// The clock is sent only by a timer or a snapshot, so it never overtakes a pending output.
    #[inline]
    fn on_watermark(&mut self, watermark: Watermark) -> impl Future<Output = TaskResult> + Send {
        self.clock = self.clock.max(watermark.time);
        ready(Ok(()))
    }

    fn next_timer(&mut self) -> Option<Instant> {
        self.has_clock_to_send().then_some(self.next_clock_at)
    }

    async fn on_timer(&mut self) -> TaskResult {
        if !self.has_checked_key {
            self.check_key()?;
        }
        if self.next_timer().is_some_and(|due_at| due_at <= Instant::now()) {
            // In a backlog, the clock joins the last batch of outputs, which halves the appends. With state it
            // cannot, because no sequence is left free for it.
            let task = self.task;
            self.send_clock(
                task.outbox.may_linger.is_on() && !task.partition.options.has_keyed_state(),
            );
        }
        Ok(())
    }

    async fn on_snapshot(&mut self, _: bool) -> TaskResult {
        if self.has_clock_to_send() || self.sent_clock.may_join_outputs {
            self.send_clock(false);
        }
        Ok(())
    }
}
