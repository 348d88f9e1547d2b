//! Partition order: a plain loop that fetches, and pushes events and marks down one chain.

use std::pin::pin;

use anabranch_core::Batch;
use tokio::time::Instant;

use super::admission::Admission;
use super::input::TaskInput;
use super::operator::{Flow, Flush, Operator, Outcome, sleep_until};
use super::task_context::TaskContext;
use crate::context::{Mark, RateLimit};
use crate::event::Origin;
use crate::failure::Fault;
use crate::stream::Fetch;
use crate::time::ClockSampler;

pub(crate) async fn drive<N: Operator<()>>(
    mut feed: TaskInput,
    track: &TaskContext,
    next: N,
) -> Flow {
    let mut run = Run { track, next, mark: track.progress.point().mark, pace: ClockSampler::new() };
    let pushed = run.push_all(&mut feed).await;
    // What is still held came before any event that halted above, so its failure counts first.
    run.next.flush(Flush::All).await.and(pushed)
}

/// Deals with an event that is not to run.
pub(crate) async fn pass_over<T>(
    screen: Admission,
    origin: Origin,
    track: &TaskContext,
    next: &mut impl Operator<T>,
) -> Flow {
    match screen {
        Admission::Skipped => return next.recover(origin, Fault::skipped()).await,
        Admission::Expired => track.count_expired(),
        Admission::AlreadyHandled => {}
        Admission::Filtered | Admission::Run => return Ok(()),
    }
    next.note(Outcome::Counted);
    Ok(())
}

struct Run<'a, N> {
    track: &'a TaskContext,
    next: N,
    /// The point after the last event that was pushed.
    mark: Mark,
    pace: ClockSampler,
}

impl<N: Operator<()>> Run<'_, N> {
    async fn push_all(&mut self, feed: &mut TaskInput) -> Flow {
        loop {
            let Some(fetch) = self.wait_for(feed.next()).await? else { return Ok(()) };
            let fetch = fetch?;
            if let Fetch::Events { batch, count } = &fetch {
                self.push_events(batch, *count).await?;
            } else {
                self.mark.move_to(feed.position(), None);
                self.next.mark(&self.mark);
            }
            if let Fetch::End = fetch {
                return Ok(());
            }
        }
    }

    /// Lets held events go as they fall due meanwhile. `None` if the pipeline must end first.
    async fn wait_for<T>(&mut self, event: impl Future<Output = T>) -> Flow<Option<T>> {
        let mut event = pin!(event);
        loop {
            self.next.flush(Flush::Due).await?;
            tokio::select! {
                biased;
                () = self.track.controls.must_end.wait_until(true) => return Ok(None),
                () = sleep_until(self.next.due_at()) => {}
                outcome = &mut event => return Ok(Some(outcome)),
            }
        }
    }

    /// It returns early only when the pipeline must end, so no event is ever passed over.
    async fn push_events(&mut self, batch: &Batch, count: usize) -> Flow {
        let (track, options) = (self.track, &*self.track.options);
        self.mark.move_to(self.mark.resume_at, batch.spans().first().map(|span| span.timestamp));
        self.next.mark(&self.mark);
        self.pace.read_next();
        let is_plain = !track.screens(batch) && options.rate.is_none();
        for index in 0..count {
            let mut started_at = self.pace.tick();
            if started_at.is_some_and(|now| self.pace.ends_turn(now)) {
                started_at = Some(Box::pin(self.give_way()).await?);
            }
            let mut screen = Admission::Run;
            if !is_plain || options.paused.is_on() {
                screen = self.clear(batch, index).await?;
                started_at = started_at.map(|_| Instant::now());
            }
            if !track.controls.may_take_one() {
                break;
            }
            track.progress.set_started(self.mark.events + 1);
            if screen != Admission::Run {
                pass_over(screen, Origin::new(batch, index), track, &mut self.next).await?;
            } else if let Err(fault) = self.next.push(Origin::new(batch, index).with(())).await {
                self.next.recover(Origin::new(batch, index), fault.unless_halt()?).await?;
            }
            // A local stays in registers. Copying fields that were just stored would stall.
            let mut mark = self.mark;
            mark.step_over(batch, index, started_at);
            self.next.mark(&mark);
            self.mark = mark;
        }
        Ok(())
    }

    /// Screens an event, and waits until it may start or the pipeline must end.
    async fn clear(&mut self, batch: &Batch, index: usize) -> Flow<Admission> {
        let (track, mut has_turn) = (self.track, false);
        loop {
            if track.is_paused() {
                Box::pin(self.wait_for(track.wait_while_paused())).await?;
            }
            let screen = track.screen(batch, index);
            let rate =
                track.options.rate.as_ref().filter(|_| screen == Admission::Run && !has_turn);
            let Some(turn) = rate.and_then(RateLimit::book) else { return Ok(screen) };
            Box::pin(self.wait_for(tokio::time::sleep_until(turn))).await?;
            has_turn = true;
        }
    }

    /// Lets other tasks run, and held events go if they are due.
    async fn give_way(&mut self) -> Flow<Instant> {
        if self.next.due_at().is_some_and(|due_at| due_at <= Instant::now()) {
            self.next.flush(Flush::Due).await?;
        }
        tokio::task::yield_now().await;
        Ok(Instant::now())
    }
}
