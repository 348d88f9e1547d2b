//! A member's place on one partition.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};

use super::controls::Controls;
use super::options::Options;
use crate::Retry;
use crate::time::deadline;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct PartitionContext {
    pub(crate) options: Arc<Options>,
    pub(crate) controls: Arc<Controls>,
    pub(crate) partition: u32,
}

impl PartitionContext {
    /// Warns of a failure that is no event's, and waits before the next try. It fails with `error`
    /// if a stop leaves no time for that.
    pub(crate) async fn back_off(&self, pause: Duration, error: &Error) -> Result<()> {
        if self.controls.note_trouble(error) {
            tracing::warn!("{}; trying again", self.options.locate(self.partition, error.clone()));
        }
        self.controls.sleep_until(deadline::after(pause), error).await
    }

    /// Tries a write again while the disk is full or the broker is away.
    pub(crate) async fn keep_writing<F>(&self, write: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let (retry, mut attempt) = (Retry::default().max_delay(LONGEST_PAUSE), 0_u32);
        while let Err(error) = write().await {
            if !matches!(
                error.kind(),
                ErrorKind::DiskFull | ErrorKind::TimedOut | ErrorKind::Unavailable
            ) {
                return Err(error);
            }
            attempt = attempt.saturating_add(1);
            self.back_off(retry.delay_after(attempt), &error).await?;
        }
        Ok(())
    }
}
