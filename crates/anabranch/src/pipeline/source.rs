//! The head of a pipeline: it fetches, decodes, and pushes events and marks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::{Batch, Result};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::flow::{Downstream, Flush, Mark, Sample, Stages};
use super::pace::Pace;
use super::progress::Progress;
use crate::codec::StreamCodec;
use crate::fetcher::{Fetch, Fetcher};

/// One partition, as its owner hands it to a pipeline.
pub struct Feed {
    pub(crate) fetcher: Fetcher,
    pub(crate) progress: Arc<Progress>,
    pub(crate) allowance: Option<Arc<Allowance>>,
}

/// How many more events a member may take, over all its partitions.
pub(crate) struct Allowance {
    left: AtomicU64,
    stop_member: CancellationToken,
}

impl Allowance {
    pub(crate) fn new(events: u64, stop_member: CancellationToken) -> Self {
        if events == 0 {
            stop_member.cancel();
        }
        Self { left: AtomicU64::new(events), stop_member }
    }

    fn take_one(&self) -> bool {
        let order = Ordering::Relaxed;
        let before = self.left.fetch_update(order, order, |left| left.checked_sub(1));
        if before == Ok(1) {
            self.stop_member.cancel();
        }
        before.is_ok()
    }
}

pub(crate) struct Source<T>(pub(super) StreamCodec<T>);

impl<T: Send + 'static> Stages for Source<T> {
    type Item = T;

    async fn drive<N: Downstream<T>>(&self, feed: Feed, next: N) -> Result<()> {
        let counts = feed.progress.counts();
        let (resume_at, events) = (feed.fetcher.position, counts.handled + counts.filtered);
        let mark = Mark { resume_at, events, ..Mark::default() };
        let mut run = Run { codec: &self.0, feed, next, mark, pace: Pace::new() };
        let pushed = run.push_all().await;
        // What is still held came before any event that failed above, so its failure counts first.
        run.next.flush(Flush::All).await.and(pushed)
    }
}

struct Run<'a, T, N> {
    codec: &'a StreamCodec<T>,
    feed: Feed,
    next: N,
    /// The point after the last event that was pushed.
    mark: Mark,
    pace: Pace,
}

impl<T: Send + 'static, N: Downstream<T>> Run<'_, T, N> {
    async fn push_all(&mut self) -> Result<()> {
        loop {
            let fetch = tokio::select! {
                biased;
                () = self.feed.progress.wait_for_stop() => return Ok(()),
                () = sleep_until(self.next.due_at()) => None,
                fetch = self.feed.fetcher.next() => Some(fetch?),
            };
            match fetch {
                None => {}
                Some(Fetch::Events { batch, count }) => self.push_events(&batch, count).await?,
                Some(Fetch::Skipped) => self.move_to(self.feed.fetcher.position),
                Some(Fetch::End) => {
                    self.move_to(self.feed.fetcher.position);
                    return Ok(());
                }
            }
            self.next.flush(Flush::Due).await?;
        }
    }

    fn move_to(&mut self, offset: u64) {
        self.mark.resume_at = offset;
        self.next.mark(self.mark);
    }

    /// It returns early only when the pipeline must stop, so no event is ever passed over.
    async fn push_events(&mut self, batch: &Batch, count: usize) -> Result<()> {
        let spans = batch.spans();
        self.mark.next_stored_at = spans.first().map(|span| span.timestamp);
        self.next.mark(self.mark);
        self.pace.read_next();
        for (index, span) in spans[..count].iter().enumerate() {
            let mut started_at = self.pace.tick();
            if started_at.is_some_and(|now| self.pace.ends_turn(now)) {
                started_at = Some(self.give_way().await?);
            }
            if !self.may_start_one() {
                break;
            }
            self.feed.progress.set_started(self.mark.events + 1);
            let pushing = self.next.push(self.codec.decode(batch, index)?);
            pushing.await?;

            self.mark.resume_at = span.offset + 1;
            self.mark.events += 1;
            self.mark.next_stored_at = spans.get(index + 1).map(|span| span.timestamp);
            let sample =
                started_at.map(|started_at| Sample { started_at, stored_at: span.timestamp });
            self.next.mark(Mark { sample, ..self.mark });
        }
        Ok(())
    }

    #[inline]
    fn may_start_one(&self) -> bool {
        let Feed { progress, allowance, .. } = &self.feed;
        if progress.must_stop() {
            return false;
        }
        let is_allowed = allowance.as_deref().is_none_or(Allowance::take_one);
        if !is_allowed {
            progress.request_stop();
        }
        is_allowed
    }

    /// Lets other tasks run, and held events go if they are due.
    async fn give_way(&mut self) -> Result<Instant> {
        if self.next.due_at().is_some_and(|due_at| due_at <= Instant::now()) {
            self.next.flush(Flush::Due).await?;
        }
        tokio::task::yield_now().await;
        Ok(Instant::now())
    }
}

async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}
