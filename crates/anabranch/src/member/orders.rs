//! Watching for an operator's orders to one partition.

use std::convert::Infallible;
use std::time::Duration;

use anabranch_core::Result;
use anabranch_core::backend::Note;

use crate::dead_letters::{pending_redrive, redrive_refusal};
use crate::outage::outlast;
use crate::skips::Skips;
use crate::track::{Post, Settings};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Orders {
    post: Post,
    last_call: Option<u64>,
}

impl Orders {
    pub(super) fn new(post: Post) -> Self {
        Self { post, last_call: None }
    }

    pub(super) async fn keep_looking(&mut self) -> Infallible {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let outcome = self.look().await;
            if let (Err(error), false) = (&outcome, was_failing) {
                let error = error.clone().context("cannot look for orders to skip or redrive");
                tracing::warn!("{}", self.post.settings.locate(self.post.partition, error));
            }
            was_failing = outcome.is_err();
        }
    }

    pub(super) async fn look(&mut self) -> Result<()> {
        let Post { ref settings, ref controls, partition } = self.post;
        let call = outlast(|| last_call(settings, partition)).await?;
        if call == self.last_call {
            return Ok(());
        }
        let skips = Skips { stream: &*settings.stream.backend, group: &settings.group, partition };
        let ordered = outlast(|| skips.offsets()).await?;
        controls.skip.send_modify(|offsets| offsets.extend(ordered));
        let letters = settings.letter_box().await?;
        if !outlast(|| pending_redrive(letters, &settings.group, partition)).await?.is_empty() {
            if settings.refuses_redrives() {
                tracing::warn!("{}", settings.locate(partition, redrive_refusal()));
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
pub(super) async fn last_call(settings: &Settings, partition: u32) -> Result<Option<u64>> {
    let call = settings.stream.backend.note(&settings.group, partition, Note::Call).await?;
    Ok(call.filter(|&call| call != 0))
}
