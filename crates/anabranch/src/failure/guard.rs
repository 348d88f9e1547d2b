//! Calling users' code so that a panic becomes a [`Failure`].

use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt;
use futures_util::future::Either;

use super::user_failure::Failure;

/// Runs users' code, and turns a panic into a failure.
#[inline]
pub(crate) fn guard<T>(call: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(Failure::from_panic(&*panic)))
}

/// A value's `Drop` is users' code too.
#[inline]
pub(crate) fn guard_drop<T>(value: T) -> Result<(), Failure> {
    guard(|| {
        drop(value);
        Ok(())
    })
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
