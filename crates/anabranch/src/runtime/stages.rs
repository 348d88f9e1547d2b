//! The stages of a pipeline as its builder holds them, before a task turns them into operators.

use super::operator::Operator;
use super::task_context::TaskContext;
use crate::codec::StreamCodec;

/// The stages of a [`Pipeline`](crate::Pipeline) so far. Only this crate implements it.
///
/// Name it to share stages between pipelines:
///
/// ```
/// use anabranch::{Pipeline, Stages};
///
/// fn paid(orders: Pipeline<impl Stages<Item = u64>>) -> Pipeline<impl Stages<Item = u64>> {
///     orders.filter(|cents| **cents > 0)
/// }
/// ```
pub trait Stages: Send + Sync + 'static {
    /// The type of the values that come out.
    type Item: Send + 'static;

    /// Puts this stage's operators, and those of all stages before it, in front of `next`. The chain
    /// takes events that are still to be decoded.
    #[doc(hidden)]
    fn link<'a, N: Operator<Self::Item> + 'a>(
        &'a self,
        task: &'a TaskContext,
        scope: Scope,
        next: N,
    ) -> impl Operator<()> + 'a;

    /// How the values were decoded, if they are still as they were stored.
    #[doc(hidden)]
    fn codec(&self) -> Option<ValueCodec<Self::Item>> {
        None
    }
}

/// The source stream's codec, unless an earlier step has changed the values.
pub struct ValueCodec<T>(pub(crate) Option<StreamCodec<T>>);

/// What a chain of operators is linked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// All of a task's events. An operator that holds events deals with their failures itself.
    Task,
    /// One attempt at one event. Every failure goes back to the caller.
    Attempt,
}
