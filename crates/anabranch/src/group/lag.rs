//! The lag metrics of a partition that a member holds. Finding a partition's end can take long on
//! a busy broker, so nothing else waits for it.

use std::convert::Infallible;
use std::sync::Arc;

use anabranch_core::Timestamp;
use metrics::Gauge;

use super::report::REPORT_INTERVAL;
use crate::context::{PartitionContext, Progress};
use crate::observe::Labels;
use crate::observe::metrics::catalog;
use crate::stream::SharedStream;

pub(super) struct Lag {
    stream: Arc<SharedStream>,
    partition: u32,
    events: Gauge,
    seconds: Gauge,
    /// A position whose event the pipeline had not fetched, and when that event was stored.
    looked_up: Option<(u64, Timestamp)>,
}

impl Lag {
    pub(super) fn open(stream: &Arc<SharedStream>, partition: u32, labels: &Labels) -> Self {
        let [events, seconds] =
            [catalog::LAG_EVENTS, catalog::LAG_SECONDS].map(|name| labels.gauge(name));
        Self { stream: Arc::clone(stream), partition, events, seconds, looked_up: None }
    }

    pub(super) async fn keep_reporting(
        &mut self,
        progress: &Progress,
        context: &PartitionContext,
    ) -> Infallible {
        loop {
            if self.report(progress).await != Some(0) {
                context.idleness.note_work();
            }
            context.idleness.sleep(REPORT_INTERVAL).await;
        }
    }

    /// Returns the lag in events. Whatever is wrong with the partition, the pipeline meets it too and says so.
    async fn report(&mut self, progress: &Progress) -> Option<u64> {
        let (stream, partition) = (&self.stream, self.partition);
        let bounds = stream.bounds(partition).await.ok()?;
        let (position, fetched_at) = (progress.resume_at(), progress.oldest_unfinished());
        let events = bounds.lag_from(position);
        self.events.set(events as f64);
        let stored_at = match (fetched_at, self.looked_up) {
            _ if events == 0 => {
                self.seconds.set(0);
                return Some(0);
            }
            (Some(stored_at), _) => stored_at,
            (None, Some((of, stored_at))) if of == position => stored_at,
            (None, _) => {
                // An event that cannot be read is at least as old as this moment.
                let (_, stored_at) = self.looked_up.insert((position, stream.now()));
                if let Ok(Some(found)) = stream.next_timestamp(partition, position, bounds).await {
                    *stored_at = found;
                }
                *stored_at
            }
        };
        self.seconds.set(stream.now().since(stored_at));
        Some(events)
    }
}

impl Drop for Lag {
    /// The next owner reports from here on, perhaps from another process.
    fn drop(&mut self) {
        self.events.set(0);
        self.seconds.set(0);
    }
}
