//! What the parts of a running member share: its options, and its live state for each partition.

mod concurrency;
mod controls;
mod flag;
mod hook;
mod options;
mod partition;
mod progress;
mod rate_limit;

pub use self::concurrency::Concurrency;
pub(crate) use self::controls::{Controls, EventLimit, PoisonEvent, Rollback};
pub(crate) use self::flag::Flag;
pub use self::hook::Handover;
pub(crate) use self::hook::Hook;
pub(crate) use self::options::{Options, StateOptions};
pub(crate) use self::partition::PartitionContext;
pub(crate) use self::progress::{HeldPoint, Mark, Point, Progress};
pub(crate) use self::rate_limit::RateLimit;
