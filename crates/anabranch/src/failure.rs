//! How users' code fails, and how that becomes an [`Error`].

use std::any::Any;
use std::fmt;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch_core::{BoxError, Error, ErrorKind};
use futures_util::FutureExt;
use futures_util::future::Either;

/// What a stage or a hook returns when it fails. `?` makes one from any error or text.
///
/// A failure parks the event's partition: nothing at or after the event is committed, and the
/// other partitions go on.
pub struct Failure(Box<Details>);

struct Details {
    cause: BoxError,
    manner: Manner,
}

#[derive(Clone, Copy, Debug)]
enum Manner {
    Failed,
    Rejected,
    Panicked,
}

impl Failure {
    /// A failure that lies in the event itself, so that trying it again cannot help.
    pub fn reject(reason: impl Into<BoxError>) -> Self {
        Self(Box::new(Details { cause: reason.into(), manner: Manner::Rejected }))
    }

    #[cold]
    fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self(Box::new(Details { cause: text.into(), manner: Manner::Panicked }))
    }

    /// Reads "`who` failed on `what`: cause".
    #[cold]
    pub(crate) fn into_error(self, kind: ErrorKind, who: &str, what: impl fmt::Display) -> Error {
        let did = match self.0.manner {
            Manner::Failed => "failed on",
            Manner::Rejected => "rejected",
            Manner::Panicked => "panicked on",
        };
        Error::new(kind, format!("{who} {did} {what}")).caused_by(self.0.cause)
    }

    #[cold]
    pub(crate) fn of_event(self, kind: ErrorKind, who: &str, offset: u64) -> Error {
        self.into_error(kind, who, format_args!("the event at offset {offset}")).with_offset(offset)
    }

    #[cold]
    pub(crate) fn of_stage(self, stage: &str, offset: u64) -> Error {
        self.of_event(ErrorKind::Handler, stage, offset)
    }
}

// This is why `Failure` cannot implement `Error`: it would overlap with `From<T> for T`.
impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(Box::new(Details { cause: error.into(), manner: Manner::Failed }))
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
pub(crate) fn guard_async<T, F>(
    call: impl FnOnce() -> F,
) -> impl Future<Output = Result<T, Failure>>
where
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
