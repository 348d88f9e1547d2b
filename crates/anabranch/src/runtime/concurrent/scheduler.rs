//! Starting events as the limit on concurrency, their keys, the buffer and the rate limit allow.

use std::collections::BTreeSet;
use std::future::{Ready, ready};
use std::ops::Range;

use anabranch_core::{Batch, Result};
use futures_util::future::{BoxFuture, Join, join};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

use super::finisher::{Finished, Released};
use super::in_flight::{Completion, Entry, EventId, InFlight};
use crate::Event;
use crate::event::Origin;
use crate::failure::{Fault, TaskResult};
use crate::runtime::admission::Admission;
use crate::runtime::attempt::{Attempt, Outputs};
use crate::runtime::failure_policy::FailurePolicy;
use crate::runtime::input::TaskInput;
use crate::runtime::task_context::TaskContext;
use crate::stream::Fetch;
use crate::time::{ClockSampler, deadline};

type ByEvent<'a, T> = FuturesUnordered<Join<Ready<EventId>, BoxFuture<'a, T>>>;

pub(super) struct Scheduler<'a, T> {
    input: TaskInput,
    task: &'a TaskContext,
    stages: &'a dyn Attempt<T>,
    at_once: usize,
    in_flight: InFlight<T>,
    running: ByEvent<'a, TaskResult<Outputs<T>>>,
    /// Each gives its event's last fault back when it is time for a retry, or a fatal one.
    backing_off: ByEvent<'a, Fault>,
    /// The events that have failed and are not finished: backing off, ready or running.
    retrying: BTreeSet<EventId>,
    /// Fetched events that have not joined `in_flight`, and the bytes that each counts for.
    fetched: Option<(Batch, Range<usize>, usize)>,
    held_bytes: usize,
    /// How many events the finisher has.
    finishing: usize,
    /// How many events earlier tasks had finished.
    finished_before: u64,
    /// One above the highest id that has run.
    started_end: EventId,
    unstarted: usize,
    /// A turn under the rate limit that is booked and not yet used.
    turn: Option<Instant>,
    clock: ClockSampler,
    /// Why no more events are fetched.
    ending: Option<Result<()>>,
    is_cut_short: bool,
    finished: UnboundedSender<Finished<T>>,
    released: UnboundedReceiver<Released>,
}

impl<'a, T: Send + 'static> Scheduler<'a, T> {
    pub(super) fn new(
        input: TaskInput,
        task: &'a TaskContext,
        stages: &'a dyn Attempt<T>,
        at_once: usize,
        finished: UnboundedSender<Finished<T>>,
        released: UnboundedReceiver<Released>,
    ) -> Self {
        Self {
            input,
            task,
            stages,
            at_once,
            in_flight: InFlight::new(),
            running: FuturesUnordered::new(),
            backing_off: FuturesUnordered::new(),
            retrying: BTreeSet::new(),
            fetched: None,
            held_bytes: 0,
            finishing: 0,
            finished_before: task.progress.finished(),
            started_end: 0,
            unstarted: 0,
            turn: None,
            clock: ClockSampler::new(),
            ending: None,
            is_cut_short: false,
            finished,
            released,
        }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let (partition, controls) = (&self.task.partition, &self.task.partition.controls);
        let mut parked = partition.parked.subscribe();
        loop {
            let (must_end, must_stop) = (controls.must_end.is_on(), controls.must_stop.is_on());
            // Waiting for a redrive must not turn one blocked key into a blocked partition.
            let can_wait = controls.must_redrive.is_on() && !must_stop && !self.retrying.is_empty();
            if must_end && !can_wait && !self.is_cut_short {
                self.cut_short();
            }
            let (is_paused, is_parked) =
                (partition.is_paused(), parked.borrow_and_update().is_some());
            let wants_events = !is_paused && !is_parked && self.start_all();
            while let Some(entry) = self.in_flight.pop_finished() {
                self.finishing += 1;
                let _ = self.finished.send(Finished::Event(entry));
            }
            let position = self.input.position();
            if self.in_flight.is_empty() && self.fetched.is_none() {
                if !self.is_cut_short {
                    let _ = self.finished.send(Finished::Move(position, None));
                }
                if let Some(outcome) = self.ending.take() {
                    if let Some((rate, turn)) = partition.member.rate.as_ref().zip(self.turn) {
                        rate.give_back(turn);
                    }
                    return outcome;
                }
            }
            let may_fetch = wants_events && self.ending.is_none() && self.has_room();
            let may_start = !is_paused && !is_parked && self.running.len() < self.at_once;
            let turn = self.turn.filter(|_| may_start && self.in_flight.next_ready().is_some());
            tokio::task::coop::consume_budget().await;
            tokio::select! {
                biased;
                released = self.released.recv() => match released {
                    Some(released) => self.release(&released),
                    None => break,
                },
                Some((id, fault)) = self.backing_off.next() => self.backed_off(id, fault),
                Some(first) = self.running.next() => {
                    // Calls tend to end in waves, and a turn of this loop costs more than one of them.
                    let mut next = Some(first);
                    while let Some((id, outcome)) = next {
                        self.ran(id, outcome);
                        next = self.running.next().now_or_never().flatten();
                    }
                }
                fetch = self.input.next(), if may_fetch => self.take(fetch, position),
                () = controls.must_end.wait_until(true), if !must_end => {}
                () = controls.must_stop.wait_until(true), if !must_stop => {}
                () = partition.wait_while_paused(), if is_paused => {}
                _ = parked.changed(), if is_parked => {}
                () = deadline::sleep_until(turn) => {}
            }
        }
        // The finisher has failed. Calls that are under way still get to end.
        while self.running.next().await.is_some() {}
        Ok(())
    }

    fn has_room(&self) -> bool {
        // After a stateful stage the sink takes events one by one, and a stop has to wait for it.
        let is_sink_behind =
            self.task.partition.options.has_keyed_state() && self.finishing > self.at_once;
        self.held_bytes < self.task.partition.options.buffer_bytes.get() && !is_sink_behind
    }

    fn release(&mut self, &Released { events, bytes, key }: &Released) {
        (self.finishing, self.held_bytes) = (self.finishing - events, self.held_bytes - bytes);
        key.into_iter().for_each(|key| self.in_flight.free(key));
    }

    /// Drops the events that have not started, except those before one that has: the commit could
    /// not pass them, so the later one would repeat. With a limit on events, all that were taken run.
    fn cut_short(&mut self) {
        if self.task.partition.controls.limit.is_none() {
            self.in_flight.truncate(self.started_end);
        }
        self.task.progress.set_started(self.finished_before + self.in_flight.end());
        (self.fetched, self.is_cut_short) = (None, true);
        self.ending.get_or_insert(Ok(()));
    }

    /// Says whether there is room left and no event for it.
    fn start_all(&mut self) -> bool {
        while self.running.len() < self.at_once {
            match self.in_flight.next_ready() {
                Some(id) if self.start(id) => {}
                None if self.admit() => {}
                ready => return ready.is_none() && self.fetched.is_none(),
            }
        }
        false
    }

    fn admit(&mut self) -> bool {
        let (controls, has_room) = (&self.task.partition.controls, self.has_room());
        let Some((batch, indexes, bytes)) = &mut self.fetched else { return false };
        // Taking the last event of a limit starts the drain, so none is taken far ahead.
        let is_ahead = controls.limit.is_some() && self.unstarted > 0;
        if !has_room || is_ahead || !controls.is_allowed_one() {
            return false;
        }
        self.in_flight.push(
            Origin::new(batch, indexes.start),
            self.task.partition.options.concurrency.keeps_key_order(),
            *bytes,
        );
        (self.held_bytes, self.unstarted) = (self.held_bytes + *bytes, self.unstarted + 1);
        indexes.start += 1;
        self.fetched.take_if(|(_, indexes, _)| indexes.start == indexes.end);
        self.task.progress.set_started(self.finished_before + self.in_flight.end());
        true
    }

    /// `false` if it has to wait for its turn.
    fn start(&mut self, id: EventId) -> bool {
        let (task, entry) = (self.task, self.in_flight.get(id));
        let origin = &entry.origin;
        let admission = if origin.attempt == 1 {
            Admission::of(task, &origin.batch, origin.index())
        } else {
            Admission::Run
        };
        if !matches!(admission, Admission::Run) {
            self.unstarted -= 1;
            self.in_flight.take_ready();
            self.in_flight.finish(id, Completion::Refused(admission), true);
            return true;
        }
        if let Some(rate) = &task.partition.member.rate {
            self.turn = self
                .turn
                .map_or_else(|| rate.book(), |turn| (turn > Instant::now()).then_some(turn));
            if self.turn.is_some() {
                return false;
            }
        }
        self.unstarted -= usize::from(origin.attempt == 1);
        entry.started_at = entry.started_at.or(self.clock.tick());
        self.running.push(join(ready(id), self.stages.attempt_in_span(task, origin.clone())));
        self.started_end = self.started_end.max(id + 1);
        self.in_flight.take_ready();
        true
    }

    fn ran(&mut self, id: EventId, outcome: TaskResult<Outputs<T>>) {
        let fault = match outcome {
            Ok(outputs) => {
                let bytes = outputs.events.capacity() * size_of::<Event<T>>();
                self.in_flight.get(id).bytes += bytes;
                self.held_bytes += bytes;
                self.retrying.remove(&id);
                return self.in_flight.finish(id, Completion::Done(outputs), true);
            }
            Err(fault) => fault,
        };
        let (policy, origin) = (FailurePolicy::of(self.task), &self.in_flight.get(id).origin);
        let error = match fault.into_event_error() {
            Ok(error) => error,
            Err(ends_task) => return self.give_up(id, ends_task),
        };
        let Some(retry_at) = policy.plan_retry(origin, &error) else {
            return self.give_up(id, Fault::event(error));
        };
        let position = origin.position();
        let waiting = async move {
            let waited = policy.wait_to_retry(retry_at, &error, &[position]).await;
            waited.map_or_else(Fault::fatal, |()| Fault::event(error))
        };
        self.retrying.insert(id);
        self.backing_off.push(join(ready(id), Box::pin(waiting)));
    }

    fn backed_off(&mut self, id: EventId, fault: Fault) {
        let origin = &mut self.in_flight.get(id).origin;
        if fault.ends_task() || FailurePolicy::of(self.task).gives_up_on(origin) {
            return self.give_up(id, fault);
        }
        *origin = origin.next_attempt();
        self.task.partition.counters.retries.increment(1);
        self.in_flight.make_ready(id);
    }

    /// An event that will park its partition keeps its key until it is skipped.
    fn give_up(&mut self, id: EventId, fault: Fault) {
        let frees_key = !fault.ends_task()
            && FailurePolicy::of(self.task).will_go_past(&self.in_flight.get(id).origin);
        self.retrying.remove(&id);
        self.in_flight.finish(id, Completion::Failed(fault), frees_key);
    }

    fn take(&mut self, fetch: Result<Fetch>, position: u64) {
        match fetch {
            Ok(Fetch::Events { batch, count }) => {
                if let Some(first) = batch.spans().first().filter(|_| self.in_flight.is_empty()) {
                    let _ = self.finished.send(Finished::Move(position, Some(first.timestamp)));
                }
                let bytes = batch.retained_bytes() / count + size_of::<Entry<T>>();
                self.fetched = Some((batch, 0..count, bytes));
                self.clock.read_next();
            }
            Ok(Fetch::Moved) => {}
            ended => self.ending = Some(ended.map(drop)),
        }
    }
}
