//! The builders that users call. Stages compose by generics, and a sink makes them a `Step`.

mod builder;
mod key_by;
mod options;
mod sinks;
mod source;
mod stages;
mod stateful;
mod step;
mod timed;

pub use self::builder::Pipeline;
pub use self::source::Source;
pub use self::stateful::Stateful;
pub use self::timed::{Timed, Windowing};
