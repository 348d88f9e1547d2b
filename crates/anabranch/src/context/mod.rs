//! What the parts of a running member share. [`Options`] never change. Live state is in
//! [`MemberContext`], in a [`PartitionContext`] for each lease, and in a [`TaskSource`] for each task.

mod backlog;
mod clocks;
mod concurrency;
mod controls;
mod flag;
mod hook;
mod idleness;
mod links;
mod mark;
mod member;
mod options;
mod partition;
mod progress;
mod rate_limit;
mod setting;
mod source;

pub(crate) use self::backlog::stored_bytes;
pub(crate) use self::clocks::{Clock, SourceClocks};
pub use self::concurrency::Concurrency;
pub(crate) use self::controls::{Controls, EventLimit};
pub(crate) use self::flag::Flag;
pub use self::hook::Handover;
pub(crate) use self::hook::Hook;
pub(crate) use self::idleness::IDLE_INTERVAL;
pub(crate) use self::links::NextStep;
pub(crate) use self::mark::{HeldMark, Mark, Outcome, Recount};
pub(crate) use self::member::{MemberContext, PlanContext};
pub(crate) use self::options::{Options, StateOptions};
pub(crate) use self::partition::{PartitionContext, StateSize};
pub(crate) use self::progress::Progress;
pub(crate) use self::setting::Setting;
pub(crate) use self::source::{SourceKind, TaskSource};
