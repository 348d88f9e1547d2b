//! The operators that a pipeline's stages and sinks become when a task starts.

mod batch;
mod calls;
mod keyed;
mod keyed_function;
mod parallel;
mod publish;
mod sink;
mod stateless;
mod window;

pub(crate) use self::batch::{BatchSink, Batching};
pub(crate) use self::calls::{CallEach, CallInBatches};
pub(crate) use self::keyed::StateSink;
pub(crate) use self::keyed_function::{Emit, Followed, Keyed, KeyedFunction};
pub(crate) use self::parallel::Parallel;
pub(crate) use self::publish::PublishSink;
pub(crate) use self::sink::{NoSink, Sink};
pub(crate) use self::stateless::{
    Chain, Filter, FlatMap, ForEach, Stateless, Then, Transform, TryMap,
};
pub(crate) use self::window::{Merge, WindowFold};
