//! Watching for an admin's orders to one partition: to skip, and to redrive.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Result;
use anabranch_core::backend::Note;
use parking_lot::Mutex;

use super::skips::Skips;
use crate::context::{Options, PartitionContext};
use crate::dead_letters::{pending_redrive, redrive_refusal};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct AdminCommands {
    partition: Arc<PartitionContext>,
    /// The value of [`Note::Call`], which changes with each order, as of the last orders that were read.
    followed: Mutex<Option<u64>>,
}

impl AdminCommands {
    pub(super) fn new(partition: &Arc<PartitionContext>) -> Self {
        Self { partition: Arc::clone(partition), followed: Mutex::default() }
    }

    pub(super) async fn keep_looking(&self) -> Infallible {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let outcome = self.look().await;
            if let (Err(error), false) = (&outcome, was_failing) {
                let error = error.clone().context("cannot look for orders to skip or redrive");
                tracing::warn!("{}", self.partition.locate(error));
            }
            was_failing = outcome.is_err();
        }
    }

    pub(super) async fn look(&self) -> Result<()> {
        let partition = &*self.partition;
        let &PartitionContext { ref options, ref controls, index, .. } = partition;
        let call = last_call(options, index).await?;
        if call == *self.followed.lock() {
            return Ok(());
        }
        let (stream, group) = (&*options.stream.backend, &options.group);
        let skips = Skips { stream, group, partition: index }.offsets().await?;
        controls.skip.send_modify(|offsets| offsets.extend(skips));
        let skip_outputs = stream.note(group, index, Note::SkipOutputs).await?;
        controls.skip_outputs_at.send_replace(skip_outputs.and_then(|end| end.checked_sub(1)));
        let letters = partition.member.dead_letter_stream().await?;
        if !pending_redrive(letters, group, index).await?.is_empty() {
            if options.refuses_redrives() {
                tracing::warn!("{}", partition.locate(redrive_refusal()));
            } else {
                controls.must_redrive.set(true);
                controls.must_end.set(true);
            }
        }
        *self.followed.lock() = call;
        Ok(())
    }
}

/// `None` if the group has had no order. A broker cannot remove a deleted group's note, and sets it to 0.
pub(super) async fn last_call(options: &Options, partition: u32) -> Result<Option<u64>> {
    let call = options.stream.backend.note(&options.group, partition, Note::Call).await?;
    Ok(call.filter(|&call| call != 0))
}
