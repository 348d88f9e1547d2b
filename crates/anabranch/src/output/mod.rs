//! Outputs and dead letters on their way to storage, and what makes outputs exactly-once.

mod outbox;
mod partition_writer;
mod pattern;
mod replay_guard;
mod restored_outputs;
mod restored_source;
mod router;
mod sequences;

pub(crate) use self::outbox::{Destination, Outbox};
pub(crate) use self::partition_writer::PartitionWriter;
pub use self::pattern::Pattern;
pub(crate) use self::replay_guard::ReplayGuard;
pub(crate) use self::restored_source::check_source_has;
pub use self::router::Router;
pub(crate) use self::router::Unroutable;
