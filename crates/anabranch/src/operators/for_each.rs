//! `for_each`. Its handler is a stage with no output, so that it runs for many events at once as
//! other stages do.

use std::convert::Infallible;
use std::future::ready;

use futures_util::TryFutureExt;
use tracing::Instrument;

use super::sink::Sink;
use super::stateless::{Stateless, Transform};
use crate::context::{Mark, Outcome};
use crate::failure::{Fault, TaskResult, guard, unless_failed};
use crate::observe::trace;
use crate::runtime::{End, Operator, TaskContext, retry_output};
use crate::{Event, Failure};

pub(crate) struct ForEach<F>(pub(crate) F);

impl<T: Send + 'static, F, R> Transform<T> for ForEach<F>
where
    F: Fn(Event<T>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<(), Failure>> + Send,
{
    type Output = Infallible;

    #[inline]
    fn apply<N: Operator<Infallible>>(
        &self,
        event: Event<T>,
        task: &TaskContext,
        _: &mut N,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let (offset, handler) = (event.offset(), &self.0);
        let allowed = task.partition.controls.check_not_cut_off().map_err(Fault::from);
        unless_failed(allowed.map(|()| {
            let calling = task.call(move || handler(event)).map_ok(|()| Outcome::Handled);
            calling.map_err(move |failure| failure.of_stage("for_each", offset))
        }))
    }
}

/// `for_each` after a stateful stage, where each attempt gets a clone of the output.
pub(crate) struct ForEachOutput<F>(pub(crate) ForEach<F>);

impl<T: Clone + Send + 'static, F, R> Transform<T> for ForEachOutput<F>
where
    F: Fn(Event<T>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<(), Failure>> + Send,
{
    type Output = Infallible;

    fn apply<N: Operator<Infallible>>(
        &self,
        mut output: Event<T>,
        task: &TaskContext,
        _: &mut N,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        retry_output(task, move |attempt| {
            output.origin.attempt = attempt;
            let copy = guard(|| Ok(output.clone()));
            let copy = copy.map_err(|panic| panic.of_stage("clone", output.offset()));
            let span = trace::handle(&task.partition, &output.origin);
            async move {
                let handled = self.0.apply(copy?, task, &mut End).instrument(span.clone()).await;
                handled
                    .inspect(|_| task.progress.note_success())
                    .inspect_err(|fault| trace::note_fault(&span, fault))
            }
        })
    }
}

impl<T: 'static, F: 'static> Sink<T> for ForEachOutput<F>
where
    Self: Transform<T, Output = Infallible>,
{
    fn open<'a>(&'a self, task: &'a TaskContext) -> impl Operator<T> + 'a {
        // A join counts each event that it holds as handled, so here only the handler's own success counts.
        Stateless { stage: self, task, next: FinishOperator { task, handled: None, end: End } }
    }
}

/// The sink after the handler. It gets only marks.
pub(crate) struct Finish;

impl Sink<Infallible> for Finish {
    fn open<'a>(&'a self, task: &'a TaskContext) -> impl Operator<Infallible> + 'a {
        FinishOperator { task, handled: Some(task.progress.mark().handled), end: End }
    }
}

struct FinishOperator<'a> {
    task: &'a TaskContext,
    /// The most that any mark has had. A mark with more ends a run of dead letters. `None` if the handler
    /// ends such runs itself.
    handled: Option<u64>,
    end: End,
}

impl Operator<Infallible> for FinishOperator<'_> {
    type Output = Infallible;
    type Next = End;

    fn next(&mut self) -> &mut End {
        &mut self.end
    }

    async fn on_event(&mut self, event: Event<Infallible>) -> TaskResult<Outcome> {
        match event.into_inner() {}
    }

    #[inline(always)]
    fn on_mark(&mut self, mark: Mark) -> impl Future<Output = TaskResult> + Send {
        if self.handled.is_some_and(|handled| handled < mark.handled) {
            self.handled = Some(mark.handled);
            self.task.progress.note_success();
        }
        self.task.outbox.finish_up_to(mark);
        ready(Ok(()))
    }
}
