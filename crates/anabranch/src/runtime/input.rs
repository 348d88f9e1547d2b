//! What a supervisor hands to a task.

use std::sync::Arc;

use anabranch_core::Result;

use super::task_context::TaskContext;
use crate::state::Restored;
use crate::stream::{Fetch, Fetcher};

pub(crate) struct TaskInput {
    pub(crate) fetcher: Fetcher,
    pub(crate) task: Arc<TaskContext>,
    /// For a pipeline with state.
    pub(crate) restored: Option<Restored>,
}

impl TaskInput {
    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Fetch> {
        let mut fetch = self.fetcher.next().await?;
        if let (Fetch::Events { batch, .. }, Some(rekey)) =
            (&mut fetch, &self.task.partition.options.rekey)
        {
            *batch = rekey(batch);
        }
        Ok(fetch)
    }

    pub(crate) fn position(&self) -> u64 {
        self.fetcher.position()
    }
}
