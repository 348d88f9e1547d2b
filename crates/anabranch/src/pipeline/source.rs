//! The first stage, which decodes.

use std::fmt;

use crate::codec::StreamCodec;
use crate::context::Outcome;
use crate::failure::{Fault, TaskResult, unless_failed};
use crate::operators::{Stateless, Transform};
use crate::runtime::{Operator, Scope, TaskContext, ValueCodec};
use crate::{Event, Stages};

/// The start of a [`Pipeline`](crate::Pipeline): a stream's events, with no stage yet.
///
/// ```
/// use anabranch::{Pipeline, Source, Stream};
///
/// fn by_customer(orders: &Stream<(String, u64)>) -> Pipeline<Source<(String, u64)>> {
///     orders.group("billing").key_by(|order| order.0.clone())
/// }
/// ```
pub struct Source<T>(pub(crate) StreamCodec<T>);

impl<T: Send + 'static> Stages for Source<T> {
    type Item = T;

    fn link<'a, N: Operator<T> + 'a>(
        &'a self,
        task: &'a TaskContext,
        _: Scope,
        next: N,
    ) -> impl Operator<()> + 'a {
        Stateless { stage: self, task, next }
    }

    fn codec(&self) -> Option<ValueCodec<T>> {
        Some(ValueCodec(Some(self.0.clone())))
    }
}

impl<T: Send + 'static> Transform<()> for Source<T> {
    type Output = T;

    #[inline]
    fn apply<N: Operator<T>>(
        &self,
        event: Event<()>,
        _: &TaskContext,
        next: &mut N,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        unless_failed(
            self.0.decode(event.origin).map(|event| next.on_event(event)).map_err(Fault::event),
        )
    }
}

impl<T> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}
