//! The task that runs one partition's pipeline: it fetches events, schedules them through the
//! operators, and deals with their failures.

mod admission;
mod attempt;
mod concurrent;
mod end;
mod failure_policy;
mod input;
mod operator;
mod ordered;
mod task;
mod task_context;

pub(crate) use self::attempt::Attempt;
pub(crate) use self::input::TaskInput;
pub use self::operator::Stages;
pub(crate) use self::operator::{Flow, Flush, Operator, Outcome};
pub(crate) use self::task_context::TaskContext;
