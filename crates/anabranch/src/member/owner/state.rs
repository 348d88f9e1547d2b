//! An owner's part in keeping state: restoring it, and going back to its last checkpoint.

use std::time::Duration;

use anabranch_core::{Error, Result};

use super::Owner;
use crate::Retry;
use crate::member::Settings;
use crate::outage::outlast;
use crate::state::{self, Pointer, Restored};
use crate::track::{Condemned, Setback};

/// Gives a rival time to learn that its lease is gone.
const PAUSE_AFTER_FENCING: Duration = Duration::from_millis(500);

impl Owner {
    /// The checkpoint wins over the commit. `None` if there is no state, or a stop came first.
    pub(super) async fn restore(
        &mut self,
        condemned: Option<Condemned>,
    ) -> Result<Option<Restored>> {
        if self.settings.state.is_none() {
            return Ok(None);
        }
        let (post, start) = (self.post(), self.progress.committable());
        let restoring =
            async move { post.controls.unless_stopped(state::restore(post.clone(), start)).await };
        let Some(mut restored) = self.run_for_answer(restoring).await? else { return Ok(None) };
        self.progress.begin_at(restored.standing.resume_at);
        restored.condemned = condemned;
        Ok(Some(restored))
    }

    /// A group that has given up its state, with exactly-once output, can be redriven again.
    pub(super) async fn allow_redrives(&self) -> Result<()> {
        let (Settings { stream, group, .. }, partition) = (&*self.settings, self.partition);
        let pointer = outlast(|| Pointer::read(stream, group, partition)).await?;
        let Some(mut pointer) = pointer.filter(|pointer| pointer.is_exactly_once) else {
            return Ok(());
        };
        pointer.is_exactly_once = false;
        outlast(|| pointer.write(stream, group, partition)).await
    }

    /// Fails with `halt`, unless another start from the last checkpoint gets past it.
    pub(super) async fn go_back(&mut self, halt: Error) -> Result<Option<Condemned>> {
        let setback = self.controls.setback.lock().take();
        match setback.filter(|_| !self.controls.must_stop.is_on()) {
            None => Err(halt),
            Some(Setback::Panicked(condemned)) => {
                tracing::warn!("{}; going back to the last checkpoint", self.locate(halt));
                Ok(Some(condemned))
            }
            Some(Setback::Fenced) => {
                let pause = Retry::exponential(PAUSE_AFTER_FENCING).delay_after(1);
                self.post().back_off(pause, &halt).await?;
                // Only a member whose lease still answers may claim the state back.
                self.lease.committed().await.map(|_| None)
            }
        }
    }
}
