//! How users' code fails, and how that becomes an [`Error`].

mod backoff;
mod retry;

use std::any::Any;
use std::fmt;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch_core::{BoxError, Error, ErrorKind, Result};
use futures_util::FutureExt;
use futures_util::future::Either;

pub(crate) use self::backoff::until_available;
pub use self::retry::Retry;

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
    manner: FailureKind,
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
        let (cause, manner) = (first.to_string().into(), first.0.manner);
        Err(Self(Box::new(Details { cause, manner, parts })))
    }

    fn new(cause: BoxError, manner: FailureKind) -> Self {
        Self(Box::new(Details { cause, manner, parts: Vec::new() }))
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

    pub(crate) fn may_pass(&self) -> bool {
        matches!(self.0.manner, FailureKind::Failed)
    }

    #[cold]
    fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(text.into(), FailureKind::Panicked)
    }

    /// Reads "`who` failed on `what`: cause".
    #[cold]
    pub(crate) fn into_error(self, kind: ErrorKind, who: &str, what: impl fmt::Display) -> Error {
        let did = match self.0.manner {
            FailureKind::Failed => "failed on",
            FailureKind::Rejected => "rejected",
            FailureKind::Panicked => "panicked on",
        };
        Error::new(kind, format!("{who} {did} {what}")).caused_by(self.0.cause)
    }

    #[cold]
    pub(crate) fn into_fault(
        self,
        kind: ErrorKind,
        who: &str,
        what: impl fmt::Display,
        offset: u64,
    ) -> Fault {
        let sort = if self.may_pass() { Sort::Passing } else { Sort::Lasting };
        Fault { error: self.into_error(kind, who, what).with_offset(offset), sort }
    }

    #[cold]
    pub(crate) fn of_event(self, kind: ErrorKind, who: &str, offset: u64) -> Fault {
        self.into_fault(kind, who, format_args!("the event at offset {offset}"), offset)
    }

    #[cold]
    pub(crate) fn of_stage(self, stage: &str, offset: u64) -> Fault {
        self.of_event(ErrorKind::Handler, stage, offset)
    }
}

/// Why an event did not get through a pipeline.
#[derive(Clone)]
pub struct Fault {
    pub(crate) error: Error,
    sort: Sort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Passing,
    /// Another attempt cannot help.
    Lasting,
    /// It is no fault of the event's, and the pipeline ends.
    Halt,
}

impl Fault {
    pub(crate) fn lasting(error: Error) -> Self {
        Self { error, sort: Sort::Lasting }
    }

    pub(crate) fn skipped() -> Self {
        Self::lasting(Error::new(ErrorKind::Handler, "it was skipped on request"))
    }

    pub(crate) fn may_pass(&self) -> bool {
        self.sort == Sort::Passing
    }

    pub(crate) fn is_halt(&self) -> bool {
        self.sort == Sort::Halt
    }

    pub(crate) fn unless_halt(self) -> Result<Self, Self> {
        if self.is_halt() { Err(self) } else { Ok(self) }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, sort: Sort::Halt }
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
        write!(f, "{:?}: {}", self.0.manner, self.0.cause)
    }
}

/// Runs users' code, and turns a panic into a failure.
#[inline]
pub(crate) fn guard<T>(call: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(Failure::from_panic(&*panic)))
}

/// [`guard`] for a call that returns a future: either may panic. The call is made at once.
#[inline]
pub(crate) fn guard_async<T, F, C>(call: C) -> impl Future<Output = Result<T, Failure>>
where
    C: FnOnce() -> F,
    F: Future<Output = Result<T, Failure>>,
{
    let running = guard(|| Ok(call())).map(|running| {
        let caught = AssertUnwindSafe(running).catch_unwind();
        caught.map(|outcome| outcome.unwrap_or_else(|panic| Err(Failure::from_panic(&*panic))))
    });
    unless_failed(running)
}

/// Awaits `started`, or passes its error on. An `async` block would do the same, but would keep the
/// event in its state, and copying that state is a large part of what an event costs.
#[inline]
pub(crate) fn unless_failed<T, E, F>(started: Result<F, E>) -> impl Future<Output = Result<T, E>>
where
    F: Future<Output = Result<T, E>>,
{
    match started {
        Ok(running) => Either::Left(running),
        Err(error) => Either::Right(ready(error).map(Err)),
    }
}
