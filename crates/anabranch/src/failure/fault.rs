//! What an operator returns when it cannot go on.

use anabranch_core::{Error, Result};

pub(crate) type TaskResult<T = ()> = Result<T, Fault>;

/// A fault only ever travels up the chain of operators, as a return value.
#[derive(Clone)]
pub enum Fault {
    /// This attempt at the current event has failed. The failure policy decides what follows.
    Event(Error),
    /// Users' code has panicked while it could change the state, which may be half changed now.
    Poison(PoisonEvent),
    /// No event is to blame, and the task ends.
    Fatal(Error),
}

/// An event that made a stateful stage panic. After the rollback it fails without being applied.
#[derive(Clone)]
pub struct PoisonEvent {
    pub(crate) position: u64,
    pub(crate) error: Error,
}

impl Fault {
    /// The error of a failed event. Any other fault is passed on.
    pub(crate) fn into_event_error(self) -> TaskResult<Error> {
        match self {
            Self::Event(error) => Ok(error),
            ends_task => Err(ends_task),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

pub(crate) fn describe_event(offset: u64) -> String {
    format!("the event at offset {offset}")
}
