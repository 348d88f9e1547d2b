//! The first stage, which decodes.

use std::fmt;
use std::future::ready;

use futures_util::future::Either;

use crate::codec::StreamCodec;
use crate::context::Outcome;
use crate::failure::{Fault, TaskResult};
use crate::operators::{RefFilters, Stateless, Transform};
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
pub struct Source<T>(pub(crate) Decoding<T>);

pub(crate) struct Decoding<T> {
    pub(crate) codec: StreamCodec<T>,
    pub(crate) filters: RefFilters,
}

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
        Some(ValueCodec(Some(self.0.codec.clone())))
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
        let decoded = match self.0.filters.keep(event.origin.borrow()) {
            Ok(true) => self.0.codec.decode(event.origin).map_err(|error| Err(Fault::event(error))),
            Ok(false) => Err(Ok(Outcome::Filtered)),
            Err(fault) => Err(Err(fault)),
        };
        match decoded {
            Ok(event) => Either::Left(next.on_event(event)),
            Err(ended) => Either::Right(ready(ended)),
        }
    }
}

impl<T> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}
