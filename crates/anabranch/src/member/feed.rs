//! One track, as its owner hands it to a pipeline.

use std::sync::Arc;

use anabranch_core::Result;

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
    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Fetch> {
        let mut fetch = self.fetcher.next().await?;
        if let (Fetch::Events { batch, .. }, Some(rekey)) = (&mut fetch, &self.track.settings.rekey)
        {
            *batch = rekey(batch);
        }
        Ok(fetch)
    }

    pub(crate) fn position(&self) -> u64 {
        self.fetcher.position()
    }
}
