//! The first stage of a later step, which decodes what the repartition has sent.

use std::fmt;

use anabranch_core::ErrorKind;
use serde::de::DeserializeOwned;

use super::stateless::{Stateless, Transform};
use crate::codec::step_record::{Form, Head};
use crate::codec::{StreamCodec, message_pack};
use crate::context::Outcome;
use crate::event::Origin;
use crate::failure::{Fault, TaskResult, guard, unless_failed};
use crate::runtime::{Operator, Scope, TaskContext, ValueCodec};
use crate::{Event, Failure, Stages};

/// The start of a step after [`repartition`](crate::Pipeline::repartition): its values under their
/// new keys, with no stage yet.
///
/// ```
/// use anabranch::{Pipeline, Repartitioned, Stream};
///
/// fn by_product(orders: &Stream<(String, u64)>) -> Pipeline<Repartitioned<(String, u64)>> {
///     orders.group("stock").repartition("by-product", |order| order.0.clone())
/// }
/// ```
pub struct Repartitioned<T>(pub(crate) Option<StreamCodec<T>>);

impl<T: DeserializeOwned + Send + 'static> Stages for Repartitioned<T> {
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
        Some(ValueCodec(self.0.clone()))
    }
}

impl<T: DeserializeOwned + Send + 'static> Transform<()> for Repartitioned<T> {
    type Output = T;

    #[inline]
    fn apply<N: Operator<T>>(
        &self,
        event: Event<()>,
        task: &TaskContext,
        next: &mut N,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let origin = event.origin;
        unless_failed(match decode_value(&origin, self.0.as_ref()) {
            Ok((head, value)) => Ok(next.on_event(origin.at(head.time).with(value))),
            Err(failure) => Err(refuse(task, &origin, failure)),
        })
    }
}

/// `source_codec` is for a value that no stage had changed.
#[inline]
pub(super) fn decode_value<T: DeserializeOwned + 'static>(
    record: &Origin,
    source_codec: Option<&StreamCodec<T>>,
) -> Result<(Head, T), Failure> {
    let (head, value) =
        Head::decode(record.body()).ok_or("it is no record that this release knows")?;
    guard(|| match (head.form, source_codec) {
        (Form::MessagePack, _) => Ok((head, message_pack::decode(value)?)),
        (Form::SourceBody, Some(codec)) => {
            Ok((head, codec.decode_part(value, record.batch.data())?))
        }
        (Form::SourceBody, None) => {
            Err("it is a source event, and a stage now changes those".into())
        }
    })
}

/// The step before has encoded this value, so the release is at fault and not the event. Dead letters
/// would take in all that is between the steps.
#[cold]
fn refuse(task: &TaskContext, record: &Origin, failure: Failure) -> Fault {
    let error = failure.on_event(ErrorKind::Decode, "decoding", record.offset());
    if task.source.is_redrive() {
        return Fault::event(error);
    }
    Fault::fatal(task.name_source(record, error).context(
        "if the repartitioned type has changed, run the last release until this step has no lag, let \
         the new type read the old one, or reset the group",
    ))
}

impl<T> fmt::Debug for Repartitioned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repartitioned").finish_non_exhaustive()
    }
}
