//! An owner's part in keeping state: restoring it, and going back to its last checkpoint.

use std::time::Duration;

use anabranch_core::{Error, Result};

use super::Supervisor;
use crate::Retry;
use crate::context::{Options, PoisonEvent, Rollback};
use crate::failure::until_available;
use crate::state::{Restored, SnapshotPointer, restore};

/// Gives a rival time to learn that its lease is gone.
const PAUSE_AFTER_FENCING: Duration = Duration::from_millis(500);

impl Supervisor {
    /// The checkpoint wins over the commit. `None` if there is no state, or a stop came first.
    pub(super) async fn restore(
        &mut self,
        condemned: Option<PoisonEvent>,
    ) -> Result<Option<Restored>> {
        if self.options.state.is_none() {
            return Ok(None);
        }
        let (context, start) = (self.context(), self.progress.committable());
        let restoring =
            async move { context.controls.unless_stopped(restore(context.clone(), start)).await };
        let Some(mut restored) = self.run_for_answer(restoring).await? else { return Ok(None) };
        self.progress.begin_at(restored.position.resume_at);
        restored.condemned = condemned;
        Ok(Some(restored))
    }

    /// A group that has given up its state, with exactly-once output, can be redriven again.
    pub(super) async fn allow_redrives(&self) -> Result<()> {
        let (Options { stream, group, .. }, partition) = (&*self.options, self.partition);
        let pointer = until_available(|| SnapshotPointer::read(stream, group, partition)).await?;
        let Some(mut pointer) = pointer.filter(|pointer| pointer.is_exactly_once) else {
            return Ok(());
        };
        pointer.is_exactly_once = false;
        until_available(|| pointer.write(stream, group, partition)).await
    }

    /// Fails with `halt`, unless another start from the last checkpoint gets past it.
    pub(super) async fn go_back(&mut self, halt: Error) -> Result<Option<PoisonEvent>> {
        let setback = self.controls.setback.lock().take();
        match setback.filter(|_| !self.controls.must_stop.is_on()) {
            None => Err(halt),
            Some(Rollback::Panicked(condemned)) => {
                tracing::warn!("{}; going back to the last checkpoint", self.locate(halt));
                Ok(Some(condemned))
            }
            Some(Rollback::Fenced) => {
                let pause = Retry::exponential(PAUSE_AFTER_FENCING).delay_after(1);
                self.context().back_off(pause, &halt).await?;
                // Only a member whose lease still answers may claim the state back.
                self.lease.committed().await.map(|_| None)
            }
        }
    }
}
