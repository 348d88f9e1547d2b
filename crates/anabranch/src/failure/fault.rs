//! What an operator returns when it cannot go on.

use anabranch_core::{Error, Result};

pub(crate) type TaskResult<T = ()> = Result<T, Fault>;

/// A fault only ever travels up the chain of operators, as a return value. It is boxed so that every
/// hook's result fits in two registers: copying a larger one slowed each event by a tenth.
#[derive(Clone)]
pub struct Fault(Box<FaultKind>);

#[derive(Clone)]
pub(crate) enum FaultKind {
    /// This attempt at the current event has failed. The failure policy decides what follows.
    Event(Error),
    /// Users' code has panicked while it could change the state, which may be half changed now.
    Poison(PoisonEvent),
    /// No event is to blame, and the task ends.
    Fatal(Error),
}

/// An event that made a stateful stage panic. After the rollback it fails without being applied.
#[derive(Clone)]
pub(crate) struct PoisonEvent {
    /// For a held event or a timer, a hash that no position can equal.
    pub(crate) position: u64,
    pub(crate) error: Error,
}

impl Fault {
    pub(crate) fn event(error: Error) -> Self {
        Self(Box::new(FaultKind::Event(error)))
    }

    pub(crate) fn poison(position: u64, error: Error) -> Self {
        Self(Box::new(FaultKind::Poison(PoisonEvent { position, error })))
    }

    pub(crate) fn fatal(error: Error) -> Self {
        Self(Box::new(FaultKind::Fatal(error)))
    }

    pub(crate) fn ends_task(&self) -> bool {
        !matches!(*self.0, FaultKind::Event(_))
    }

    pub(crate) fn kind(&self) -> &FaultKind {
        &self.0
    }

    /// The error of a failed event. Any other fault is passed on.
    pub(crate) fn into_event_error(self) -> TaskResult<Error> {
        match *self.0 {
            FaultKind::Event(error) => Ok(error),
            _ => Err(self),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::fatal(error)
    }
}

pub(crate) fn describe_event(offset: u64) -> String {
    format!("the event at offset {offset}")
}
