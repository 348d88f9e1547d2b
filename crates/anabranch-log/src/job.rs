//! File work, kept off the async runtime's workers where it can block.

use std::pin::Pin;
use std::task::{Context, Poll};

use anabranch_core::{BoxError, Error, ErrorKind, Result};
use tokio::sync::oneshot;

use crate::work_queue::WorkQueue;

/// Work that has started. It runs to its end even if this is dropped.
pub(crate) enum Job<T> {
    Running(oneshot::Receiver<Result<T>>),
    Done(std::future::Ready<Result<T>>),
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn in_queue(
        queue: &WorkQueue,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        Self::Running(queue.add(work))
    }

    /// Work that cannot block is done on the spot, which keeps tests on a paused clock exact.
    pub(crate) fn on_the_spot(outcome: Result<T>) -> Self {
        Self::Done(std::future::ready(outcome))
    }
}

impl<T> Future for Job<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match self.get_mut() {
            Self::Done(outcome) => Pin::new(outcome).poll(context),
            Self::Running(answer) => {
                Pin::new(answer).poll(context).map(|answer| answer.map_err(cut_off)?)
            }
        }
    }
}

pub(crate) fn cut_off(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Closed, "file work was cut off").caused_by(cause).with_may_be_stored(true)
}
