//! The operators that a pipeline's stages and sinks become when a task starts.

mod batch;
mod checkpointer;
mod event_time;
mod for_each;
mod idle;
mod keyed;
mod keyed_function;
mod parallel;
mod publish;
mod sink;
mod stateless;
mod window;

pub(crate) use self::batch::{BatchSink, Rerun, RetryClones};
pub(crate) use self::event_time::EventTimeOperator;
pub(crate) use self::for_each::{Finish, ForEach, ForEachOutput};
pub(crate) use self::keyed::{KeyedOperator, KeyedStage};
pub(crate) use self::keyed_function::{KeyedFunction, PerKey, WithStage};
pub(crate) use self::parallel::Parallel;
pub(crate) use self::publish::PublishSink;
pub(crate) use self::sink::Sink;
pub(crate) use self::stateless::{Chain, Filter, FlatMap, Stateless, Then, Transform, TryMap};
pub(crate) use self::window::{Merge, WindowFold};
