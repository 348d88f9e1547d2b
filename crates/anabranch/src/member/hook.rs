//! Telling users' code that a partition comes or goes.

use std::sync::Arc;

use anabranch_core::{ErrorKind, Result};
use futures_util::future::BoxFuture;

use crate::Failure;
use crate::failure::guard_async;

/// A partition that a member gains or gives up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handover {
    pub(super) partition: u32,
    pub(super) resume_at: u64,
    pub(super) is_exclusive: bool,
}

impl Handover {
    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The offset from which the group goes on. All events below it are committed.
    pub fn resume_at(&self) -> u64 {
        self.resume_at
    }

    /// `false` if work on the partition may overlap with the next member's: because it was taken
    /// away, or because the drain time limit cut off a call, which may still be running.
    pub fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }
}

type Call = dyn Fn(Handover) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Hook {
    name: &'static str,
    call: Arc<Call>,
}

impl Hook {
    pub(crate) fn new<R>(
        name: &'static str,
        hook: impl Fn(Handover) -> R + Send + Sync + 'static,
    ) -> Self
    where
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self { name, call: Arc::new(move |handover| Box::pin(hook(handover))) }
    }

    pub(super) async fn call(self, handover: Handover) -> Result<()> {
        let outcome = guard_async(|| (self.call)(handover)).await;
        outcome
            .map_err(|failure| failure.into_error(ErrorKind::Handler, self.name, "the partition"))
    }
}
