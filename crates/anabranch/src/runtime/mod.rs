//! The task that runs a pipeline on one partition. It fetches events, schedules them through the
//! operators, and deals with their failures.

mod admission;
mod attempt;
mod clock_queue;
mod concurrent;
mod failure_policy;
mod input;
mod operator;
mod ordered;
mod output_failures;
mod pacer;
mod recover;
mod set_aside;
mod stage_times;
mod stages;
mod task;
mod task_context;

pub(crate) use self::attempt::Attempt;
pub(crate) use self::failure_policy::FailurePolicy;
pub(crate) use self::input::TaskInput;
pub(crate) use self::operator::{End, Operator};
pub(crate) use self::output_failures::{conclude_in_state, conclude_outputs, retry_output};
pub(crate) use self::recover::recover;
pub use self::stages::Stages;
pub(crate) use self::stages::{Scope, ValueCodec};
pub(crate) use self::task::{Step, TaskEnd, run_task};
pub(crate) use self::task_context::TaskContext;
