//! The stages that deal with one event and hold nothing.

use std::future::ready;

use anabranch_core::Result;
use futures_util::future::Either;
use tokio::time::Instant;

use super::Feed;
use super::flow::{Downstream, Flush, Mark, Stages};
use crate::failure::{guard, guard_async, unless_failed};
use crate::{Event, Failure};

pub(super) trait Step<T>: Send + Sync + 'static {
    type Output: Send + 'static;

    /// Pushes all outputs of `event` into `next`.
    fn apply<N: Downstream<Self::Output>>(
        &self,
        event: Event<T>,
        next: &mut N,
    ) -> impl Future<Output = Result<()>> + Send;
}

pub(super) struct Chain<S, P> {
    pub(super) upstream: S,
    pub(super) step: P,
}

impl<S: Stages, P: Step<S::Item>> Stages for Chain<S, P> {
    type Item = P::Output;

    fn drive<N: Downstream<Self::Item>>(
        &self,
        feed: Feed,
        next: N,
    ) -> impl Future<Output = Result<()>> + Send {
        self.upstream.drive(feed, Link { step: &self.step, next })
    }
}

struct Link<'a, P, N> {
    step: &'a P,
    next: N,
}

impl<T, P: Step<T>, N: Downstream<P::Output>> Downstream<T> for Link<'_, P, N> {
    #[inline]
    fn push(&mut self, event: Event<T>) -> impl Future<Output = Result<()>> + Send {
        self.step.apply(event, &mut self.next)
    }

    #[inline]
    fn mark(&mut self, mark: Mark) {
        self.next.mark(mark);
    }

    fn flush(&mut self, flush: Flush) -> impl Future<Output = Result<()>> + Send {
        self.next.flush(flush)
    }

    fn due_at(&self) -> Option<Instant> {
        self.next.due_at()
    }
}

pub(super) struct TryMap<F> {
    pub(super) name: &'static str,
    pub(super) call: F,
}

impl<F> TryMap<F> {
    #[inline]
    pub(super) fn map<T, U>(&self, event: Event<T>) -> Result<Event<U>>
    where
        F: Fn(Event<T>) -> Result<U, Failure>,
    {
        let origin = event.origin.clone();
        match guard(|| (self.call)(event)) {
            Ok(value) => Ok(origin.with(value)),
            Err(failure) => Err(failure.of_stage(self.name, origin.span().offset)),
        }
    }
}

impl<T: Send, U: Send + 'static, F> Step<T> for TryMap<F>
where
    F: Fn(Event<T>) -> Result<U, Failure> + Send + Sync + 'static,
{
    type Output = U;

    #[inline]
    fn apply<N: Downstream<U>>(
        &self,
        event: Event<T>,
        next: &mut N,
    ) -> impl Future<Output = Result<()>> + Send {
        unless_failed(self.map(event).map(|output| next.push(output)))
    }
}

pub(super) struct Filter<F>(pub(super) F);

impl<T: Send + 'static, F> Step<T> for Filter<F>
where
    F: Fn(&Event<T>) -> bool + Send + Sync + 'static,
{
    type Output = T;

    #[inline]
    fn apply<N: Downstream<T>>(
        &self,
        event: Event<T>,
        next: &mut N,
    ) -> impl Future<Output = Result<()>> + Send {
        match guard(|| Ok((self.0)(&event))) {
            Ok(true) => Either::Left(next.push(event)),
            Ok(false) => Either::Right(ready(Ok(()))),
            Err(failure) => Either::Right(ready(Err(failure.of_stage("filter", event.offset())))),
        }
    }
}

pub(super) struct FlatMap<F>(pub(super) F);

impl<T: Send, I, F> Step<T> for FlatMap<F>
where
    F: Fn(Event<T>) -> I + Send + Sync + 'static,
    I: IntoIterator<Item: Send + 'static, IntoIter: Send>,
{
    type Output = I::Item;

    async fn apply<N: Downstream<I::Item>>(&self, event: Event<T>, next: &mut N) -> Result<()> {
        let origin = event.origin.clone();
        let failed = |failure: Failure| failure.of_stage("flat_map", origin.span().offset);
        let mut values = guard(|| Ok((self.0)(event).into_iter())).map_err(failed)?;
        while let Some(value) = guard(|| Ok(values.next())).map_err(failed)? {
            next.push(origin.clone().with(value)).await?;
        }
        Ok(())
    }
}

pub(super) struct Then<F>(pub(super) F);

impl<T: Send, U: Send + 'static, F, R> Step<T> for Then<F>
where
    F: Fn(Event<T>) -> R + Send + Sync + 'static,
    R: Future<Output = Result<U, Failure>> + Send,
{
    type Output = U;

    async fn apply<N: Downstream<U>>(&self, event: Event<T>, next: &mut N) -> Result<()> {
        let origin = event.origin.clone();
        match guard_async(|| (self.0)(event)).await {
            Ok(value) => next.push(origin.with(value)).await,
            Err(failure) => Err(failure.of_stage("then", origin.span().offset)),
        }
    }
}
