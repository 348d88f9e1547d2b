//! The stages that deal with one event and hold nothing.

use std::convert::Infallible;
use std::future::ready;

use anabranch_core::Result;
use futures_util::TryFutureExt;
use futures_util::future::Either;
use tokio::time::Instant;

use crate::context::Mark;
use crate::event::Origin;
use crate::failure::{Fault, guard, unless_failed};
use crate::runtime::{Flow, Flush, Operator, Outcome, TaskContext};
use crate::{Event, Failure, Stages};

pub(crate) trait Transform<T>: Send + Sync + 'static {
    type Output: Send + 'static;

    /// Pushes all outputs of `event` into `next`.
    fn apply<N: Operator<Self::Output>>(
        &self,
        event: Event<T>,
        track: &TaskContext,
        next: &mut N,
    ) -> impl Future<Output = Flow> + Send;
}

pub(crate) struct Chain<S, P> {
    pub(crate) upstream: S,
    pub(crate) stage: P,
}

impl<S: Stages, P: Transform<S::Item>> Stages for Chain<S, P> {
    type Item = P::Output;

    fn link<'a, N: Operator<Self::Item> + 'a>(
        &'a self,
        track: &'a TaskContext,
        next: N,
    ) -> impl Operator<()> + 'a {
        self.upstream.link(track, Stateless { stage: &self.stage, track, next })
    }
}

pub(crate) struct Stateless<'a, P, N> {
    pub(crate) stage: &'a P,
    pub(crate) track: &'a TaskContext,
    pub(crate) next: N,
}

impl<T, P: Transform<T>, N: Operator<P::Output>> Operator<T> for Stateless<'_, P, N> {
    #[inline]
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Flow> + Send {
        self.stage.apply(event, self.track, &mut self.next)
    }

    #[inline]
    fn note(&mut self, outcome: Outcome) {
        self.next.note(outcome);
    }

    fn recover(&mut self, origin: Origin, fault: Fault) -> impl Future<Output = Flow> + Send {
        self.next.recover(origin, fault)
    }

    #[inline(always)]
    fn mark(&mut self, mark: &Mark) {
        self.next.mark(mark);
    }

    fn flush(&mut self, flush: Flush) -> impl Future<Output = Flow> + Send {
        self.next.flush(flush)
    }

    fn due_at(&self) -> Option<Instant> {
        self.next.due_at()
    }
}

pub(crate) struct TryMap<F> {
    pub(crate) name: &'static str,
    pub(crate) call: F,
}

impl<F> TryMap<F> {
    #[inline]
    pub(crate) fn map<T, U>(&self, event: Event<T>) -> (Origin, Flow<U>)
    where
        F: Fn(Event<T>) -> Result<U, Failure>,
    {
        let origin = event.origin.clone();
        let mapped = guard(|| (self.call)(event))
            .map_err(|failure| failure.of_stage(self.name, origin.offset()));
        (origin, mapped)
    }
}

impl<T: Send, U: Send + 'static, F> Transform<T> for TryMap<F>
where
    F: Fn(Event<T>) -> Result<U, Failure> + Send + Sync + 'static,
{
    type Output = U;

    #[inline]
    fn apply<N: Operator<U>>(
        &self,
        event: Event<T>,
        _: &TaskContext,
        next: &mut N,
    ) -> impl Future<Output = Flow> + Send {
        let (origin, mapped) = self.map(event);
        unless_failed(mapped.map(|value| next.push(origin.with(value))))
    }
}

pub(crate) struct Filter<F>(pub(crate) F);

impl<T: Send + 'static, F> Transform<T> for Filter<F>
where
    F: Fn(&Event<T>) -> bool + Send + Sync + 'static,
{
    type Output = T;

    #[inline]
    fn apply<N: Operator<T>>(
        &self,
        event: Event<T>,
        _: &TaskContext,
        next: &mut N,
    ) -> impl Future<Output = Flow> + Send {
        match guard(|| Ok((self.0)(&event))) {
            Ok(true) => Either::Left(next.push(event)),
            Ok(false) => Either::Right(ready(Ok(()))),
            Err(failure) => Either::Right(ready(Err(failure.of_stage("filter", event.offset())))),
        }
    }
}

pub(crate) struct FlatMap<F>(pub(crate) F);

impl<T: Send, I, F> Transform<T> for FlatMap<F>
where
    F: Fn(Event<T>) -> I + Send + Sync + 'static,
    I: IntoIterator<Item: Send + 'static, IntoIter: Send>,
{
    type Output = I::Item;

    async fn apply<N: Operator<I::Item>>(
        &self,
        event: Event<T>,
        _: &TaskContext,
        next: &mut N,
    ) -> Flow {
        let origin = event.origin.clone();
        let failed = |failure: Failure| failure.of_stage("flat_map", origin.offset());
        let mut values = guard(|| Ok((self.0)(event).into_iter())).map_err(failed)?;
        while let Some(value) = guard(|| Ok(values.next())).map_err(failed)? {
            next.push(origin.clone().with(value)).await?;
        }
        Ok(())
    }
}

pub(crate) struct Then<F>(pub(crate) F);

impl<T: Send, U: Send + 'static, F, R> Transform<T> for Then<F>
where
    F: Fn(Event<T>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<U, Failure>> + Send,
{
    type Output = U;

    async fn apply<N: Operator<U>>(
        &self,
        event: Event<T>,
        track: &TaskContext,
        next: &mut N,
    ) -> Flow {
        track.controls.check_not_cut_off()?;
        let origin = event.origin.clone();
        match track.call(|| (self.0)(event)).await {
            Ok(value) => next.push(origin.with(value)).await,
            Err(failure) => Err(failure.of_stage("the `then` stage", origin.offset())),
        }
    }
}

/// `for_each` is a stage with no output, so that it runs for many events at once as others do.
pub(crate) struct ForEach<F>(pub(crate) F);

impl<T: Send, F, R> Transform<T> for ForEach<F>
where
    F: Fn(Event<T>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<(), Failure>> + Send,
{
    type Output = Infallible;

    #[inline]
    fn apply<N: Operator<Infallible>>(
        &self,
        event: Event<T>,
        track: &TaskContext,
        next: &mut N,
    ) -> impl Future<Output = Flow> + Send {
        let (offset, handler) = (event.offset(), &self.0);
        next.note(Outcome::Handled);
        unless_failed(track.controls.check_not_cut_off().map_err(Fault::from).map(|()| {
            track
                .call(move || handler(event))
                .map_err(move |failure| failure.of_stage("for_each", offset))
        }))
    }
}
