//! The first stage of a later step, which decodes what the steps before have sent.

use std::fmt;

use anabranch_core::ErrorKind;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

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
pub struct Repartitioned<T> {
    /// The source's, if no stage had changed the values.
    pub(crate) codec: Option<StreamCodec<T>>,
    /// After a merge, the same for the right side.
    pub(crate) right_codec: Option<ValueCodec<T>>,
}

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
        // The next step could not tell which side's codec a body is for.
        self.right_codec.is_none().then(|| ValueCodec(self.codec.clone()))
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
        let codec = match &self.right_codec {
            Some(right) if is_right(&event.origin) => &right.0,
            _ => &self.codec,
        };
        pass_on(decode_value(&event.origin, codec.as_ref()), event.origin, task, next)
    }
}

/// A value of either input of a join.
///
/// ```
/// let late: anabranch::Side<u64, String> = serde_json::from_str(r#"{"left":7}"#)?;
/// assert_eq!(late, anabranch::Side::Left(7));
/// # serde_json::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side<L, R> {
    /// Of the pipeline that the join was called on.
    Left(L),
    /// Of the input that it was given.
    Right(R),
}

/// The start of the step of a join: the values of both its inputs.
///
/// ```
/// # use anabranch::*;
/// fn priced(trades: Stream<String>, prices: Stream<(String, f64)>) -> Stateful<Sides<String, (String, f64)>, (String, f64), Joined<String, (String, f64)>> {
///     trades.group("priced").join_as_of("by-symbol", prices.input(), |symbol| symbol.to_string(), |price| price.0.clone())
/// }
/// ```
pub struct Sides<L, R>(pub(crate) Option<StreamCodec<L>>, pub(crate) Option<StreamCodec<R>>);

impl<L: DeserializeOwned + Send + 'static, R: DeserializeOwned + Send + 'static> Stages
    for Sides<L, R>
{
    type Item = Side<L, R>;

    fn link<'a, N: Operator<Self::Item> + 'a>(
        &'a self,
        task: &'a TaskContext,
        _: Scope,
        next: N,
    ) -> impl Operator<()> + 'a {
        Stateless { stage: self, task, next }
    }
}

impl<L: DeserializeOwned + Send + 'static, R: DeserializeOwned + Send + 'static> Transform<()>
    for Sides<L, R>
{
    type Output = Side<L, R>;

    #[inline]
    fn apply<N: Operator<Self::Output>>(
        &self,
        Event { origin, .. }: Event<()>,
        task: &TaskContext,
        next: &mut N,
    ) -> impl Future<Output = TaskResult<Outcome>> + Send {
        let decoded = match is_right(&origin) {
            true => decode_value(&origin, self.1.as_ref())
                .map(|(head, value)| (head, Side::Right(value))),
            false => decode_value(&origin, self.0.as_ref())
                .map(|(head, value)| (head, Side::Left(value))),
        };
        pass_on(decoded, origin, task, next)
    }
}

#[inline]
fn is_right(record: &Origin) -> bool {
    Head::decode(record.body()).is_some_and(|(head, _)| head.sender.is_right)
}

#[inline]
fn pass_on<'a, T: 'static, N: Operator<T>>(
    decoded: Result<(Head, T), Failure>,
    record: Origin,
    task: &TaskContext,
    next: &'a mut N,
) -> impl Future<Output = TaskResult<Outcome>> + Send + use<'a, T, N> {
    unless_failed(match decoded {
        Ok((head, value)) => Ok(next.on_event(record.at(head.time).with(value))),
        Err(failure) => Err(refuse(task, &record, failure)),
    })
}

/// `source_codec` is for a value that no stage had changed.
#[inline(always)]
pub(super) fn decode_value<T: DeserializeOwned + 'static>(
    record: &Origin,
    source_codec: Option<&StreamCodec<T>>,
) -> Result<(Head, T), Failure> {
    let (head, value) =
        Head::decode(record.body()).ok_or("it is no record that this release knows")?;
    let decoding = guard(|| match (head.form, source_codec) {
        (Form::MessagePack, _) => Ok(message_pack::decode(value)?),
        (Form::SourceBody, Some(codec)) => Ok(codec.decode_part(value, record.batch.data())?),
        (Form::SourceBody, None) => {
            Err("it is a source event, and a stage now changes those".into())
        }
    });
    Ok((head, decoding?))
}

/// The step before has encoded this value, so the release is at fault and not the event. Dead letters
/// would take in all that is between the steps.
#[cold]
fn refuse(task: &TaskContext, record: &Origin, failure: Failure) -> Fault {
    let error = failure.on_event(ErrorKind::Decode, "decoding", record.offset());
    if task.source.is_set_aside() {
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

impl<L, R> fmt::Debug for Sides<L, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sides").finish_non_exhaustive()
    }
}
