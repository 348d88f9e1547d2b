//! `for_each` and `for_each_batch` after a stateful stage. Its events cannot run again, so a retry
//! gets a clone of the output.

use std::sync::Arc;

use anabranch_core::{ErrorKind, Result};
use tokio::time::Instant;

use super::batch::Batching;
use super::sink::Sink;
use crate::context::{HeldPoint, Point};
use crate::failure::Fault;
use crate::runtime::{Flow, Outcome, TaskContext};
use crate::time::deadline;
use crate::{Event, Failure};

/// Waits for the next attempt, if there is to be one. Dead letters do not end these retries.
async fn rest(track: &TaskContext, fault: Fault, attempts: u32) -> Flow {
    let retry = track.options.retry;
    if !fault.may_pass() || !retry.allows_another(attempts, false) {
        return Err(fault);
    }
    track.context().back_off(retry.delay_after(attempts), &fault.error).await?;
    track.wait_for_turn().await;
    Ok(())
}

pub(crate) struct CallEach<F> {
    pub(crate) handler: Arc<F>,
    pub(crate) track: Arc<TaskContext>,
}

impl<U: Clone + Send + 'static, F, R> Sink<U> for CallEach<F>
where
    F: Fn(Event<U>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<(), Failure>> + Send,
{
    async fn push(&mut self, mut output: Event<U>) -> Flow<bool> {
        let (track, handler) = (&*self.track, &*self.handler);
        output.origin.attempt = 1;
        loop {
            track.controls.check_not_cut_off()?;
            let copy = output.clone();
            let Err(failure) = track.call(move || handler(copy)).await else { return Ok(true) };
            rest(track, failure.of_stage("for_each", output.offset()), output.attempt()).await?;
            output.origin = track.again(&output.origin);
        }
    }

    #[inline]
    fn mark(&mut self, point: &Point, _: Outcome) {
        self.track.finish_up_to(point);
    }
}

pub(crate) struct CallInBatches<U, F> {
    batching: Arc<Batching<F>>,
    track: Arc<TaskContext>,
    held: Option<Held<U>>,
}

struct Held<U> {
    outputs: Vec<Event<U>>,
    bytes: usize,
    due_at: Instant,
    point: HeldPoint,
}

impl<U, F> CallInBatches<U, F> {
    pub(crate) fn new(batching: Arc<Batching<F>>, track: Arc<TaskContext>) -> Self {
        Self { batching, track, held: None }
    }
}

impl<U: Clone + Send + 'static, F, R> Sink<U> for CallInBatches<U, F>
where
    F: Fn(Vec<Event<U>>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<(), Failure>> + Send,
{
    async fn push(&mut self, mut output: Event<U>) -> Flow<bool> {
        let held = self.held.get_or_insert_with(|| Held {
            outputs: Vec::new(),
            bytes: 0,
            due_at: deadline::after(self.batching.max_wait),
            point: HeldPoint::default(),
        });
        let fetch = &output.origin.batch;
        if !held.outputs.last().is_some_and(|last| last.origin.batch.is_same(fetch)) {
            held.bytes += fetch.retained_bytes();
        }
        output.origin.attempt = 1;
        held.bytes += size_of::<Event<U>>();
        held.outputs.push(output);
        if self.batching.is_full(held.outputs.len(), held.bytes, &self.track) {
            self.deliver().await?;
        }
        Ok(true)
    }

    fn mark(&mut self, point: &Point, _: Outcome) {
        let Some(held) = &mut self.held else { return self.track.finish_up_to(point) };
        held.point.hold(point);
    }

    async fn deliver(&mut self) -> Flow {
        let Some(Held { mut outputs, point, .. }) = self.held.take() else {
            return Ok(());
        };
        let (track, handler) = (&*self.track, &self.batching.handler);
        while let Some((offset, attempts)) =
            outputs.first().map(|one| (one.offset(), one.attempt()))
        {
            track.controls.check_not_cut_off()?;
            let copies = outputs.clone();
            let Err(failure) = track.call(move || handler(copies)).await else { break };
            let cause = narrow(&mut outputs, failure);
            let batch = format!("the outputs from offset {offset}");
            let fault = cause.into_fault(ErrorKind::Handler, "for_each_batch", batch, offset);
            rest(track, fault, attempts).await?;
            outputs.iter_mut().for_each(|output| output.origin = track.again(&output.origin));
        }
        point.release(&track.progress).inspect(|point| track.finish_up_to(point));
        Ok(())
    }

    fn due_at(&self) -> Option<Instant> {
        self.held.as_ref().map(|held| held.due_at)
    }
}

/// Keeps the outputs that have failed, and returns the gravest cause.
fn narrow<U>(outputs: &mut Vec<Event<U>>, failure: Failure) -> Failure {
    let failure = failure.within_batch_of(outputs.len());
    let mut has_failed = vec![failure.parts().is_empty(); outputs.len()];
    failure.parts().iter().for_each(|&(index, _)| has_failed[index] = true);
    let mut has_failed = has_failed.into_iter();
    outputs.retain(|_| has_failed.next() == Some(true));
    match failure.parts().iter().position(|(_, part)| !part.may_pass()) {
        Some(lasting) => failure.into_parts().swap_remove(lasting).1,
        None => failure,
    }
}
