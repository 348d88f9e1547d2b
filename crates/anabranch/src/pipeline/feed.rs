//! One track, as its owner hands it to a pipeline.

use std::sync::Arc;

use anabranch_core::Result;

use super::attempt::Attempt;
use super::end::End;
use super::flow::Stages;
use super::sinks::Sink;
use super::{concurrent, ordered};
use crate::fetcher::{Fetch, Fetcher};
use crate::state::Restored;
use crate::track::Track;

pub(crate) struct Feed {
    pub(crate) fetcher: Fetcher,
    pub(crate) track: Arc<Track>,
    /// For a pipeline with state.
    pub(crate) restored: Option<Restored>,
}

impl Feed {
    /// Runs until the feed ends, the owner says so, or the track halts.
    pub(super) async fn run<S: Stages, K: Sink<S::Item>>(
        self,
        stages: Arc<S>,
        sink: K,
    ) -> Result<()> {
        let track = Arc::clone(&self.track);
        let end =
            End::new(Arc::clone(&track), Arc::clone(&stages) as Arc<dyn Attempt<S::Item>>, sink);
        let driving = async {
            match track.settings.concurrency.at_once() {
                None => ordered::drive(self, &track, stages.link(&track, end)).await,
                Some(at_once) => concurrent::drive(self, &track, &*stages, at_once, end).await,
            }
        };
        tokio::select! {
            biased;
            outcome = driving => outcome.map_err(|halt| halt.error),
            error = track.outbox.keep_storing(&track) => Err(error),
        }
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Fetch> {
        let mut fetch = self.fetcher.next().await?;
        if let (Fetch::Events { batch, .. }, Some(rekey)) = (&mut fetch, &self.track.settings.rekey)
        {
            *batch = rekey(batch);
        }
        Ok(fetch)
    }

    pub(super) fn position(&self) -> u64 {
        self.fetcher.position
    }
}
