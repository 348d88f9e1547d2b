//! One event at a time: a plain loop that fetches, and pushes events and marks down the chain.

use std::future::poll_fn;
use std::pin::pin;

use anabranch_core::Batch;
use tokio::time::Instant;

use super::admission::Admission;
use super::attempt::{Attempt, NoStages};
use super::input::TaskInput;
use super::operator::Operator;
use super::recover::recover;
use super::task_context::TaskContext;
use crate::context::Mark;
use crate::event::Origin;
use crate::event_ref::EventRef;
use crate::failure::TaskResult;
use crate::stream::Fetch;
use crate::time::{ClockSampler, deadline};

pub(super) async fn run(
    mut input: TaskInput,
    task: &TaskContext,
    chain: impl Operator<()>,
) -> TaskResult {
    let mut run = Run { task, chain, mark: task.progress.mark(), clock: ClockSampler::new() };
    let fetched = loop {
        match run.wait_for(input.next()).await? {
            None => break Ok(()),
            Some(Err(error)) => break Err(error),
            Some(Ok(Fetch::Events { batch, count })) => run.push_events(&batch, count).await?,
            Some(Ok(fetch)) => {
                run.mark = run.mark.moved_to(input.position(), None);
                run.chain.on_mark(run.mark).await?;
                if let Fetch::End = fetch {
                    break Ok(());
                }
            }
        }
    };
    run.chain.on_snapshot(true).await?;
    Ok(fetched?)
}

struct Run<'a, N> {
    task: &'a TaskContext,
    chain: N,
    /// The point after the last event that was pushed.
    mark: Mark,
    clock: ClockSampler,
}

impl<N: Operator<()>> Run<'_, N> {
    /// Serves the operators' timers meanwhile. `None` if the task must end first.
    async fn wait_for<T>(&mut self, event: impl Future<Output = T>) -> TaskResult<Option<T>> {
        let mut event = pin!(event);
        loop {
            self.chain.on_timer().await?;
            let mut has_waited = false;
            let polling = poll_fn(|context| {
                let polled = event.as_mut().poll(context);
                has_waited |= polled.is_pending();
                polled
            });
            let outcome = tokio::select! {
                biased;
                () = self.task.partition.controls.must_end.wait_until(true) => return Ok(None),
                () = deadline::sleep_until(self.chain.next_timer()) => None,
                outcome = polling => Some(outcome),
            };
            // A wait has let other tasks run.
            if has_waited {
                self.clock.begin_turn();
            }
            if outcome.is_some() {
                return Ok(outcome);
            }
        }
    }

    /// It returns early only when the task must end, so no event is ever passed over.
    async fn push_events(&mut self, batch: &Batch, count: usize) -> TaskResult {
        let (task, member) = (self.task, &*self.task.partition.member);
        let controls = &task.partition.controls;
        let first_stored_at = batch.spans().first().map(|span| span.timestamp);
        self.mark = self.mark.moved_to(self.mark.resume_at, first_stored_at);
        self.chain.on_mark(self.mark).await?;
        let began_at = Instant::now();
        self.chain.prefetch(batch);
        self.clock.read_next();
        let all_run =
            Admission::is_granted_to_all(task, batch) && member.rate.is_none() && !task.is_traced;
        for index in 0..count {
            let mut started_at = self.clock.tick();
            if started_at.is_some_and(|now| self.clock.is_turn_over_at(now)) {
                started_at = Some(Box::pin(self.give_way()).await?);
            }
            let mut admission = None;
            if !all_run || member.plan.paused.is_on() {
                admission = self.admit(batch, index).await?;
                started_at = started_at.map(|_| Instant::now());
            }
            if !controls.may_take_one() {
                break;
            }
            task.progress.set_started(self.mark.events + 1);
            let attempted = match admission {
                None => match self.chain.on_borrowed(EventRef { batch, index, attempt: 1 }) {
                    Some(attempted) => attempted,
                    None => self.chain.on_event(Origin::new(batch, index).with(())).await,
                },
                Some(Admission::Run) => {
                    let stages: &dyn Attempt<()> = &NoStages;
                    stages.feed(task, Origin::new(batch, index), &mut self.chain).await
                }
                Some(refusal) => refusal.pass_over(task, &mut self.chain).await,
            };
            let outcome = match attempted {
                Ok(outcome) => outcome,
                Err(fault) => {
                    let origin = Origin::new(batch, index);
                    recover(task, &NoStages, &mut self.chain, origin, fault).await?
                }
            };
            // A local stays in registers. Copying fields that were just stored would stall.
            let mark = self.mark.after(batch, index, outcome, started_at);
            // Only the chain reads a sample, so the mark that is kept does without that copy.
            self.mark = Mark { sample: None, ..mark };
            self.chain.on_mark(mark).await?;
        }
        // End the turn here if it would end within the next batch, whose events and state would then drop out
        // of the CPU's cache before they are used.
        let now = Instant::now();
        if self.clock.is_turn_over_at(now + (now - began_at)) {
            Box::pin(self.give_way()).await?;
        }
        Ok(())
    }

    /// Waits until the event may start or the task must end. `None` lets it take the quickest way,
    /// which has no span.
    async fn admit(&mut self, batch: &Batch, index: usize) -> TaskResult<Option<Admission>> {
        let (task, mut rate) = (self.task, self.task.partition.member.rate.as_ref());
        loop {
            if task.partition.is_paused() {
                Box::pin(self.wait_for(task.partition.wait_while_paused())).await?;
            }
            match Admission::of(task, batch, index) {
                Admission::Run => {}
                refusal => return Ok(Some(refusal)),
            }
            // A pause, a skip or the expiry may come during this wait, so the loop looks again.
            let Some((rate, turn)) = rate.take().and_then(|rate| Some((rate, rate.book()?))) else {
                return Ok(task.is_traced.then_some(Admission::Run));
            };
            if Box::pin(self.wait_for(tokio::time::sleep_until(turn))).await?.is_none() {
                rate.give_back(turn);
            }
        }
    }

    /// Serves a timer that is due, and lets other tokio tasks run.
    async fn give_way(&mut self) -> TaskResult<Instant> {
        if self.chain.next_timer().is_some_and(|due_at| due_at <= Instant::now()) {
            self.chain.on_timer().await?;
        }
        tokio::task::yield_now().await;
        Ok(self.clock.begin_turn())
    }
}
