//! `filter_ref` and `for_each_ref`, which see an event before it is decoded.

use std::convert::Infallible;
use std::future::ready;

use crate::codec::check_readable;
use crate::context::Outcome;
use crate::failure::{Fault, TaskResult, guard};
use crate::runtime::{Operator, Scope, TaskContext};
use crate::{Event, EventRef, Failure, Stages};

type RefFilter = Box<dyn Fn(EventRef<'_>) -> bool + Send + Sync>;

#[derive(Default)]
pub(crate) struct RefFilters(pub(crate) Vec<RefFilter>);

impl RefFilters {
    #[inline(always)]
    pub(crate) fn keep(&self, event: EventRef<'_>) -> TaskResult<bool> {
        if self.0.is_empty() { Ok(true) } else { self.ask_all(event) }
    }

    fn ask_all(&self, event: EventRef<'_>) -> TaskResult<bool> {
        // An event that cannot be read is not filtered out. It fails further on, with the cause.
        guard(|| Ok(check_readable(event).is_err() || self.0.iter().all(|keep| keep(event))))
            .map_err(|panic| panic.of_stage("filter_ref", event.offset()))
    }
}

/// All the stages of a pipeline that ends in `for_each_ref`. Its handler is a stage with no output.
pub(crate) struct ForEachRef<F> {
    pub(crate) filters: RefFilters,
    pub(crate) handler: F,
}

impl<F> Stages for ForEachRef<F>
where
    F: Fn(EventRef<'_>) -> Result<(), Failure> + Send + Sync + 'static,
{
    type Item = Infallible;

    fn link<'a, N: Operator<Infallible> + 'a>(
        &'a self,
        task: &'a TaskContext,
        _: Scope,
        next: N,
    ) -> impl Operator<()> + 'a {
        ForEachRefOperator { stage: self, task, next }
    }
}

struct ForEachRefOperator<'a, F, N> {
    stage: &'a ForEachRef<F>,
    task: &'a TaskContext,
    next: N,
}

impl<F: Fn(EventRef<'_>) -> Result<(), Failure>, N> ForEachRefOperator<'_, F, N> {
    #[inline(always)]
    fn handle(&self, event: EventRef<'_>) -> TaskResult<Outcome> {
        if !self.stage.filters.keep(event)? {
            return Ok(Outcome::Filtered);
        }
        check_readable(event).map_err(Fault::event)?;
        self.task.partition.controls.check_not_cut_off()?;
        match guard(|| (self.stage.handler)(event)) {
            Ok(()) => Ok(Outcome::Handled),
            Err(failure) => Err(failure.of_stage("for_each_ref", event.offset())),
        }
    }
}

impl<F, N> Operator<()> for ForEachRefOperator<'_, F, N>
where
    F: Fn(EventRef<'_>) -> Result<(), Failure> + Sync,
    N: Operator<Infallible>,
{
    type Output = Infallible;
    type Next = N;

    #[inline(always)]
    fn next(&mut self) -> &mut N {
        &mut self.next
    }

    #[inline(always)]
    fn on_borrowed(&mut self, event: EventRef<'_>) -> Option<TaskResult<Outcome>> {
        Some(self.handle(event))
    }

    fn on_event(&mut self, event: Event<()>) -> impl Future<Output = TaskResult<Outcome>> + Send {
        ready(self.handle(event.origin.borrow()))
    }
}
