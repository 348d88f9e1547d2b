//! Running stages and a sink over a feed, in order or many events at once.

use std::sync::Arc;

use anabranch_core::Result;

use super::attempt::Attempt;
use super::end::End;
use super::input::TaskInput;
use super::operator::Stages;
use super::{concurrent, ordered};
use crate::operators::Sink;

impl TaskInput {
    /// Runs until the feed ends, the owner says so, or the track halts.
    pub(crate) async fn run<S: Stages, K: Sink<S::Item>>(
        self,
        stages: Arc<S>,
        sink: K,
    ) -> Result<()> {
        let track = Arc::clone(&self.track);
        let end =
            End::new(Arc::clone(&track), Arc::clone(&stages) as Arc<dyn Attempt<S::Item>>, sink);
        let driving = async {
            match track.options.concurrency.at_once() {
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
}
