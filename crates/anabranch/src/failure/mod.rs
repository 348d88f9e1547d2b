//! How things fail, and the one loop that tries a failed call again.

mod backoff;
mod fault;
mod guard;
mod retry;
mod user_failure;

pub(crate) use self::backoff::{retry, until_available};
pub(crate) use self::fault::{Fault, FaultKind, PoisonEvent, TaskResult, describe_event};
pub(crate) use self::guard::{guard, guard_async, guard_drop, unless_failed};
pub use self::retry::Retry;
pub use self::user_failure::Failure;
