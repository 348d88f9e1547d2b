//! Settling the events that a batch handler has failed. They are retried together. If a whole batch
//! fails for good, each of its events is tried alone, so that one poison event costs no other.

use anabranch_core::{ErrorKind, Result};
use futures_util::future::BoxFuture;

use super::Batching;
use crate::context::Point;
use crate::event::Origin;
use crate::failure::Fault;
use crate::runtime::{Attempt, Flow, TaskContext};
use crate::{Event, Failure};

const STAGE: &str = "for_each_batch";

pub(crate) struct Failed {
    pub(crate) origin: Origin,
    fault: Fault,
    /// The handler did not say which event is at fault.
    is_shared: bool,
}

pub(crate) struct Mender<'a, T, F> {
    pub(crate) batching: &'a Batching<F>,
    pub(crate) track: &'a TaskContext,
    pub(crate) stages: &'a dyn Attempt<T>,
    /// The point before the batch.
    pub(crate) passed: Point,
    pub(crate) unhandled: u64,
    /// Some event of the batch has got through.
    pub(crate) has_success: bool,
}

impl<T: Send + 'static, F, R> Mender<'_, T, F>
where
    F: Fn(Vec<Event<T>>) -> R + Send + Sync,
    R: Future<Output = Result<(), Failure>> + Send,
{
    pub(crate) async fn call(&mut self, events: Vec<Event<T>>) -> Flow<Option<Failure>> {
        if events.is_empty() {
            return Ok(None);
        }
        self.track.controls.check_not_cut_off()?;
        let (count, handler) = (events.len(), &self.batching.handler);
        let failure = self.track.call(move || handler(events)).await.err();
        if failure.as_ref().is_none_or(|failure| (1..count).contains(&failure.parts().len())) {
            self.track.note_success();
            self.has_success = true;
        }
        Ok(failure)
    }

    /// `origins` has one entry for each event that the handler got.
    pub(crate) fn blame(&self, mut origins: Vec<Origin>, failure: Failure) -> Vec<Failed> {
        let failure = failure.within_batch_of(origins.len());
        let alone = |origin: &Origin, failure: Failure| Failed {
            fault: failure.of_stage(STAGE, origin.offset()),
            origin: origin.clone(),
            is_shared: false,
        };
        if !failure.parts().is_empty() {
            return in_order(
                failure
                    .into_parts()
                    .into_iter()
                    .map(|(index, part)| alone(&origins[index], part))
                    .collect(),
            );
        }
        origins.dedup_by(|next, origin| next.is_same_event(origin));
        let [first, .., last] = &origins[..] else {
            return origins.first().map(|only| alone(only, failure)).into_iter().collect();
        };
        let batch = format_args!("the events at offsets {} to {}", first.offset(), last.offset());
        let fault = failure.into_fault(ErrorKind::Handler, STAGE, batch, first.offset());
        origins
            .into_iter()
            .map(|origin| Failed { origin, fault: fault.clone(), is_shared: true })
            .collect()
    }

    /// All else in the batch is done, and so is all before it.
    pub(crate) fn mend(&mut self, mut failed: Vec<Failed>) -> BoxFuture<'_, Flow> {
        let track = self.track;
        let will_retry = move |one: &Failed| track.will_retry(&one.origin, &one.fault);
        let is_suspect = move |one: &Failed| one.is_shared && !track.gives_up_on(&one.origin);
        Box::pin(async move {
            while !failed.iter().any(|one| is_suspect(one) && !will_retry(one)) {
                let retry_at = failed
                    .iter()
                    .find_map(|one| Some((track.retry_at(&one.origin, &one.fault)?, one)));
                let Some((retry_at, Failed { fault, .. })) = retry_at else {
                    return self.conclude(failed).await;
                };
                let waiting: Vec<_> = failed
                    .iter()
                    .filter(|one| will_retry(one))
                    .map(|one| one.origin.position())
                    .collect();
                self.finish_before(&failed[0].origin);
                track
                    .wait_to_retry(retry_at, &fault.error, |position| waiting.contains(&position))
                    .await?;
                let again = failed.extract_if(.., |one| will_retry(one)).collect();
                failed.extend(self.try_again(again).await?);
                failed = in_order(failed);
            }
            for one in failed {
                let left =
                    if is_suspect(&one) { self.try_again(vec![one]).await? } else { vec![one] };
                self.mend(left).await?;
            }
            Ok(())
        })
    }

    /// Nothing is handed over after an event that has failed again, unless the handler chooses so.
    async fn try_again(&mut self, again: Vec<Failed>) -> Flow<Vec<Failed>> {
        let (mut again, mut outputs, mut failed) = (again.into_iter(), Vec::new(), Vec::new());
        while let Some(Failed { origin, .. }) = again.next() {
            self.track.wait_for_turn().await;
            let origin = self.track.again(&origin);
            match self.stages.attempt(self.track, origin.clone()).await {
                Ok(more) => outputs.extend(more.events),
                Err(fault) => {
                    failed.push(Failed { origin, fault: fault.unless_halt()?, is_shared: false });
                    failed.extend(&mut again);
                }
            }
        }
        let mut outputs = outputs.into_iter();
        while outputs.len() > 0 {
            let batch: Vec<_> = outputs.by_ref().take(self.batching.max_events).collect();
            let mut origins: Vec<_> = batch.iter().map(|event| event.origin.clone()).collect();
            let Some(failure) = self.call(batch).await? else { continue };
            if failure.parts().is_empty() {
                origins.extend(outputs.by_ref().map(|event| event.origin));
            }
            failed.extend(self.blame(origins, failure));
        }
        Ok(in_order(failed))
    }

    async fn conclude(&mut self, failed: Vec<Failed>) -> Flow {
        let mut next_in_row = None;
        for Failed { origin, fault, .. } in failed {
            if self.has_success
                && next_in_row.replace(origin.index + 1).is_some_and(|next| next < origin.index)
            {
                self.track.note_success();
            }
            self.finish_before(&origin);
            self.track.conclude(&origin, fault).await?;
            self.unhandled += 1;
        }
        Ok(())
    }

    /// Lets the commit come up to an event that may take long.
    fn finish_before(&self, origin: &Origin) {
        let mut point = self.passed;
        point.mark.move_to(origin.position(), Some(origin.span().timestamp));
        self.track.finish_up_to(&point);
    }
}

/// By position, and each event once.
fn in_order(mut failed: Vec<Failed>) -> Vec<Failed> {
    failed.sort_by_key(|one| one.origin.position());
    failed.dedup_by_key(|one| one.origin.position());
    failed
}
