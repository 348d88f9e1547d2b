//! The error that users' code returns, and how it becomes an [`Error`].

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch_core::{BoxError, Error, ErrorKind, panic_message};

use super::fault::{Fault, describe_event};

/// What a stage or a hook returns when it fails. `?` makes one from any error or text, so
/// a handler returns `Result<T, Failure>`, whatever it calls.
///
/// The event is [retried](crate::Retry), unless it was [rejected](Self::reject). After its last
/// attempt it becomes a dead letter if the group has them, and otherwise parks its partition.
///
/// ```
/// use anabranch::{Event, Failure};
///
/// async fn save(name: Event<String>) -> Result<(), Failure> {
///     if name.contains('/') {
///         return Err(Failure::reject("the name holds a slash")); // not retried
///     }
///     std::fs::write(&*name, "seen")?; // retried
///     Ok(())
/// }
/// ```
pub struct Failure(Box<Details>);

struct Details {
    cause: BoxError,
    kind: FailureKind,
    /// The events of a batch that have failed, if not all have.
    parts: Vec<(usize, Failure)>,
}

#[derive(Clone, Copy, Debug)]
enum FailureKind {
    Failed,
    Rejected,
    Panicked,
}

impl Failure {
    /// A failure that lies in the event itself, so that trying it again cannot help.
    pub fn reject(reason: impl Into<BoxError>) -> Self {
        Self::new(reason.into(), FailureKind::Rejected)
    }

    /// The outcome of a batch of which only these events have failed, by their index in it. Only
    /// they are retried, or set aside. With none, it is `Ok`.
    ///
    /// ```
    /// # use anabranch::{Event, Failure};
    /// async fn insert(rows: Vec<Event<i64>>) -> Result<(), Failure> {
    ///     let negative = rows.iter().enumerate().filter(|(_, row)| row.is_negative());
    ///     Failure::partial(negative.map(|(index, _)| (index, Failure::reject("below zero"))))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If `failed` has any.
    pub fn partial(failed: impl IntoIterator<Item = (usize, impl Into<Self>)>) -> Result<(), Self> {
        let parts: Vec<(_, Self)> =
            failed.into_iter().map(|(index, part)| (index, part.into())).collect();
        let Some((_, first)) = parts.first() else { return Ok(()) };
        let (cause, kind) = (first.to_string().into(), first.0.kind);
        Err(Self(Box::new(Details { cause, kind, parts })))
    }

    fn new(cause: BoxError, kind: FailureKind) -> Self {
        Self(Box::new(Details { cause, kind, parts: Vec::new() }))
    }

    /// A handler that names an event that its batch does not have has failed for good.
    pub(crate) fn within_batch_of(self, events: usize) -> Self {
        match self.parts().iter().find(|(index, _)| *index >= events) {
            Some((index, _)) => {
                Self::reject(format!("it named event {index} of a batch of {events}"))
            }
            None => self,
        }
    }

    pub(crate) fn parts(&self) -> &[(usize, Self)] {
        &self.0.parts
    }

    pub(crate) fn into_parts(self) -> Vec<(usize, Self)> {
        self.0.parts
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.0.kind, FailureKind::Failed)
    }

    #[cold]
    pub(super) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        Self::new(panic_message(payload).into(), FailureKind::Panicked)
    }

    /// Reads "`who` failed on `what`: cause".
    #[cold]
    pub(crate) fn into_error(self, kind: ErrorKind, who: &str, what: impl fmt::Display) -> Error {
        let did = match self.0.kind {
            FailureKind::Failed => "failed on",
            FailureKind::Rejected => "rejected",
            FailureKind::Panicked => "panicked on",
        };
        let error = Error::new(kind, format!("{who} {did} {what}"));
        // A codec that has failed on some bytes will fail on them again.
        let error = error.with_transient(kind == ErrorKind::Handler && self.is_transient());
        // The cause's `Display` is users' code too.
        catch_unwind(AssertUnwindSafe(|| error.clone().caused_by(self.0.cause))).unwrap_or_else(
            |panic| error.caused_by(format!("its error panicked: {}", panic_message(&*panic))),
        )
    }

    /// The fault of the event at `offset`, which `stage` has failed.
    #[cold]
    pub(crate) fn of_stage(self, stage: &str, offset: u64) -> Fault {
        Fault::event(self.on_event(ErrorKind::Handler, stage, offset))
    }

    #[cold]
    pub(crate) fn on_event(self, kind: ErrorKind, who: &str, offset: u64) -> Error {
        self.into_error(kind, who, describe_event(offset)).with_offset(offset)
    }
}

// This is why `Failure` cannot implement `Error`: it would overlap with `From<T> for T`.
impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.into(), FailureKind::Failed)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cause.fmt(f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.cause)
    }
}
