//! Taking the outputs of finished attempts on to the state and the sink, in the order of the source.

use std::time::Duration;

use anabranch_core::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::in_flight::{Completion, Entry, KeyHash};
use crate::context::Mark;
use crate::failure::TaskResult;
use crate::runtime::attempt::Attempt;
use crate::runtime::operator::Operator;
use crate::runtime::recover::recover;
use crate::runtime::task_context::TaskContext;
use crate::time::{ClockSampler, deadline};

/// Events that are at hand go before a timer, so that they join its batch, but only for this long.
const LONGEST_TIMER_DELAY: Duration = Duration::from_millis(100);

/// From the scheduler to the finisher, in the order of the source.
pub(super) enum Finished<T> {
    Event(Entry<T>),
    /// To an offset, with when the next event was stored if that is known.
    Move(u64, Option<Timestamp>),
}

/// From the finisher to the scheduler: what it has let go of.
#[derive(Default)]
pub(super) struct Released {
    pub(super) events: usize,
    pub(super) bytes: usize,
    pub(super) key: Option<KeyHash>,
}

/// If it fails, dropping `releases` tells the scheduler.
pub(super) async fn run<T: Send + 'static>(
    task: &TaskContext,
    stages: &dyn Attempt<T>,
    mut tail: impl Operator<T>,
    mut finished: UnboundedReceiver<Finished<T>>,
    releases: UnboundedSender<Released>,
) -> TaskResult {
    let (mut mark, mut freed) = (task.progress.mark(), Released::default());
    let mut clock = ClockSampler::new();
    tail.on_timer().await?;
    loop {
        let next = tokio::select! {
            biased;
            next = finished.recv() => next,
            () = deadline::sleep_until(tail.next_timer()), if finished.is_empty() => {
                tail.on_timer().await?;
                continue;
            }
        };
        match next {
            None => return tail.on_snapshot(true).await,
            Some(Finished::Move(offset, next_stored_at)) => {
                mark = mark.moved_to(offset, next_stored_at);
            }
            Some(Finished::Event(entry)) => {
                let key = entry.key;
                (freed.events, freed.bytes) = (freed.events + 1, freed.bytes + entry.bytes);
                mark = finish(task, stages, &mut tail, mark, entry).await?;
                if key.is_some() {
                    let _ = releases.send(Released { key, ..Released::default() });
                }
            }
        }
        tail.on_mark(mark).await?;
        if freed.events > 0 && finished.is_empty() {
            let _ = releases.send(std::mem::take(&mut freed));
        }
        if let Some(now) = clock.tick()
            && tail.next_timer().is_some_and(|due_at| due_at + LONGEST_TIMER_DELAY <= now)
        {
            tail.on_timer().await?;
        }
    }
}

/// Returns the mark after the event.
async fn finish<T: Send + 'static>(
    task: &TaskContext,
    stages: &dyn Attempt<T>,
    tail: &mut impl Operator<T>,
    mark: Mark,
    Entry { origin, completion, started_at, .. }: Entry<T>,
) -> TaskResult<Mark> {
    let attempted = match completion {
        Some(Completion::Done(outputs)) => outputs.feed(tail).await,
        Some(Completion::Refused(refusal)) => refusal.pass_over(task, tail).await,
        Some(Completion::Failed(fault)) if !fault.ends_task() => Err(fault),
        // The tail is sound, and what it holds came earlier.
        Some(Completion::Failed(fatal)) => return tail.on_snapshot(true).await.and(Err(fatal)),
        None => return Ok(mark),
    };
    let outcome = match attempted {
        Ok(outcome) => outcome,
        Err(fault) => recover(task, stages, tail, origin.clone(), fault).await?,
    };
    Ok(mark.after(&origin.batch, origin.index(), outcome, started_at))
}
