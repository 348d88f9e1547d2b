//! The first stage, which decodes.

use std::fmt;

use anabranch_core::Batch;

use super::Pipeline;
use crate::codec::{KEY_BY_CANNOT_DECODE, KEY_BY_PANICKED, StreamCodec};
use crate::event::Origin;
use crate::failure::{Fault, guard, unless_failed};
use crate::operators::{Stateless, Transform};
use crate::runtime::{Flow, Operator, TaskContext};
use crate::{Event, Stages};

/// The start of a [`Pipeline`]: a stream's events, with no stage yet.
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
        track: &'a TaskContext,
        next: N,
    ) -> impl Operator<()> + 'a {
        Stateless { stage: self, track, next }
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
    ) -> impl Future<Output = Flow> + Send {
        unless_failed(
            self.0.decode(event.origin).map(|event| next.push(event)).map_err(Fault::lasting),
        )
    }
}

/// Before any stage.
impl<T: Send + 'static> Pipeline<Source<T>> {
    /// Takes each event's key from its value, in place of the one that it was sent with. That key
    /// then counts for [`Concurrency::per_key`](crate::Concurrency::per_key), for patterns and for
    /// outputs. It costs a second decoding of each event.
    ///
    /// Events are in order only within their partition, so a key's events are in order only if
    /// their producer has sent them to one.
    pub fn key_by<K: AsRef<[u8]>>(
        mut self,
        key: impl Fn(&Event<T>) -> K + Send + Sync + 'static,
    ) -> Self {
        let codec = self.stages.0.clone();
        let rekey = move |batch: &Batch| {
            batch.keyed_by(|index, out| {
                let Ok(event) = codec.decode(Origin::new(batch, index)) else {
                    return Some(KEY_BY_CANNOT_DECODE);
                };
                let writing = guard(|| {
                    out.extend_from_slice(key(&event).as_ref());
                    Ok(())
                });
                writing.err().map(|_| KEY_BY_PANICKED)
            })
        };
        self.options.rekey = Some(Box::new(rekey));
        self
    }
}

impl<T> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}
