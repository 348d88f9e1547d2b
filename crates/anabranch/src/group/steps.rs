//! Running all steps of a member side by side. Each is a member of the group on its own stream.
//!
//! They end in order, at a stop and at the end of a run, so that no step waits for room in the stream
//! of one that has gone.

use std::sync::Arc;

use anabranch_core::Result;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::{SetOnce, watch};
use tokio_util::sync::CancellationToken;

use super::member::Launch;
use super::membership::run_member;
use super::plan::OpenStep;
use super::status::Statuses;
use crate::output::WriterFactory;

pub(super) async fn run_steps(
    steps: Vec<(OpenStep, watch::Sender<Statuses>)>,
    writer_factory: Arc<dyn WriterFactory>,
    stop: &CancellationToken,
    on_ready: impl FnOnce(Result<()>),
) -> Result<()> {
    let stops = &Vec::from_iter(steps.iter().map(|_| CancellationToken::new()));
    let readiness = &Vec::from_iter(steps.iter().map(|_| SetOnce::<Result<()>>::new()));
    // For each step that has ended: whether it and all before it have finished their input.
    let endings = &Vec::from_iter(steps.iter().map(|_| Arc::new(SetOnce::<bool>::new())));
    let writer_factory = &writer_factory;
    let contexts = &Vec::from_iter(steps.iter().map(|((context, _), _)| Arc::clone(context)));
    let stop_all_but_later_than = |index: usize| {
        let name = &contexts[index].options.step;
        for (other, stop) in contexts.iter().zip(stops) {
            if !other.options.links.upstream.iter().any(|earlier| earlier.name == *name) {
                stop.cancel();
            }
        }
    };

    let run_step = async |index: usize, ((context, step), statuses): (OpenStep, _)| {
        let feeders = &context.options.links.feeders;
        let feeders = Vec::from_iter(feeders.iter().map(|&feeder| Arc::clone(&endings[feeder])));
        let launch = Launch {
            context: Arc::clone(&context),
            step,
            writer_factory: Arc::clone(writer_factory),
            stop: stops[index].clone(),
            statuses,
            feeders: feeders.clone(),
        };
        let stop_in_turn = async {
            stop.cancelled().await;
            join_all(feeders.iter().map(|feeder| feeder.wait())).await;
            stops[index].cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = stop_in_turn => outcome,
            outcome = run_member(launch, |outcome| drop(readiness[index].set(outcome))) => outcome,
        };
        let _ = readiness[index].set(outcome.clone());
        let has_finished = outcome.is_ok() && context.has_finished.is_on();
        if outcome.is_err() {
            // In a run with an end, the later steps still finish what they have been sent.
            stop_all_but_later_than(index);
            if !context.options.has_end() {
                stop.cancel();
            }
        } else if !has_finished && feeders.is_empty() {
            // It has reached a limit or was stopped, and the other inputs would wait for it.
            let inputs =
                contexts.iter().zip(stops).filter(|(other, _)| !other.options.is_later_step());
            inputs.for_each(|(_, stop)| stop.cancel());
        }
        let _ = endings[index]
            .set(has_finished && feeders.iter().all(|feeder| feeder.get() == Some(&true)));
        outcome
    };
    let running =
        join_all(steps.into_iter().enumerate().map(|(index, step)| run_step(index, step)));
    let reporting = async {
        let ready = try_join_all(readiness.iter().map(|one| async { one.wait().await.clone() }));
        on_ready(ready.await.map(drop));
    };
    let (outcomes, ()) = tokio::join!(running, reporting);
    // A step that has failed can cut off the drain of the one before, which is not the cause.
    outcomes.into_iter().rev().collect()
}
