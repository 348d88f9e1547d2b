//! Watching for an operator's orders to one partition.

use std::convert::Infallible;
use std::time::Duration;

use anabranch_core::Result;
use anabranch_core::backend::Note;

use super::skips::Skips;
use crate::context::{Options, PartitionContext};
use crate::dead_letters::{pending_redrive, redrive_refusal};
use crate::failure::until_available;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct AdminCommands {
    context: PartitionContext,
    last_call: Option<u64>,
}

impl AdminCommands {
    pub(super) fn new(context: PartitionContext) -> Self {
        Self { context, last_call: None }
    }

    pub(super) async fn keep_looking(&mut self) -> Infallible {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let outcome = self.look().await;
            if let (Err(error), false) = (&outcome, was_failing) {
                let error = error.clone().context("cannot look for orders to skip or redrive");
                tracing::warn!("{}", self.context.options.locate(self.context.partition, error));
            }
            was_failing = outcome.is_err();
        }
    }

    pub(super) async fn look(&mut self) -> Result<()> {
        let PartitionContext { ref options, ref controls, partition } = self.context;
        let call = until_available(|| last_call(options, partition)).await?;
        if call == self.last_call {
            return Ok(());
        }
        let skips = Skips { stream: &*options.stream.backend, group: &options.group, partition };
        let ordered = until_available(|| skips.offsets()).await?;
        controls.skip.send_modify(|offsets| offsets.extend(ordered));
        let letters = options.dead_letter_stream().await?;
        if !until_available(|| pending_redrive(letters, &options.group, partition))
            .await?
            .is_empty()
        {
            if options.refuses_redrives() {
                tracing::warn!("{}", options.locate(partition, redrive_refusal()));
            } else {
                controls.must_redrive.set(true);
                controls.must_end.set(true);
            }
        }
        self.last_call = call;
        Ok(())
    }
}

/// `None` if the group has had no order. A broker cannot remove a deleted group's note, and sets it to 0.
pub(super) async fn last_call(options: &Options, partition: u32) -> Result<Option<u64>> {
    let call = options.stream.backend.note(&options.group, partition, Note::Call).await?;
    Ok(call.filter(|&call| call != 0))
}
