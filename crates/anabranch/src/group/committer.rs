//! From a task's progress to the group's commit.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Lease, LeaseState, Note};
use anabranch_core::{Commit, Error, ErrorKind, Result};
use metrics::Gauge;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::Retry;
use crate::context::{Flag, PartitionContext, Progress};
use crate::failure::retry;
use crate::observe::log;
use crate::observe::metrics::catalog;
use crate::runtime::TaskContext;
use crate::time::deadline;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const END_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Committer {
    pub(super) lease: Box<dyn Lease>,
    /// On the group's own stream. A redrive has its own.
    pub(super) progress: Arc<Progress>,
    /// Until then, `progress` does not say where the group is.
    pub(super) has_begun: Flag,
    partition: Arc<PartitionContext>,
    /// `None` until the start is fixed.
    committed: Mutex<Option<Commit>>,
    gauge: Gauge,
    /// The lock is held through each commit.
    followed: tokio::sync::Mutex<Option<Followed>>,
}

/// The task whose outputs have to be durable before a commit.
struct Followed {
    task: Arc<TaskContext>,
    /// In a redrive: how far that is noted as done.
    redriven: Option<u64>,
}

impl Committer {
    pub(super) fn new(partition: &Arc<PartitionContext>, lease: Box<dyn Lease>) -> Self {
        Self {
            lease,
            progress: Arc::new(Progress::new(&partition.options, partition.index)),
            partition: Arc::clone(partition),
            has_begun: Flag::default(),
            committed: Mutex::default(),
            gauge: partition.labels.gauge(catalog::COMMITTED_OFFSET),
            followed: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn committed(&self) -> Option<Commit> {
        *self.committed.lock()
    }

    pub(super) fn is_lease_lost(&self) -> bool {
        *self.lease.state().borrow() == LeaseState::Lost
    }

    /// Begins at the group's commit. If there is none, `start` is committed before any event runs.
    /// Otherwise the next owner, after a crash, would fix a later start and skip what came between.
    ///
    /// While the member `is_starting`, a failure of that commit is final, so that `ready` reports it.
    pub(super) async fn begin(
        &self,
        start: impl Future<Output = Result<u64>>,
        is_starting: bool,
    ) -> Result<()> {
        let commit = match self.lease.committed().await? {
            Some(commit) => commit,
            None => {
                let stoppable = self.partition.controls.unless_stopped(start);
                let Some(resume_at) = stoppable.await? else { return Ok(()) };
                let committed = self.lease.commit(Commit { resume_at }).await;
                committed.map_err(|error| {
                    let is_transient = error.is_transient() && !is_starting;
                    error.with_transient(is_transient).context("cannot commit the start")
                })?;
                Commit { resume_at }
            }
        };
        self.progress.begin_at(commit.resume_at);
        self.note_commit(commit);
        self.has_begun.set(true);
        Ok(())
    }

    /// The last task must have been [let go](Self::let_go).
    pub(super) async fn follow(&self, task: &Arc<TaskContext>, redriven: Option<u64>) {
        *self.followed.lock().await = Some(Followed { task: Arc::clone(task), redriven });
    }

    /// Makes the work of a task that has ended durable, so that the next task can build on it.
    pub(super) async fn let_go(&self) -> Result<()> {
        let mut followed = self.followed.lock().await;
        if let Some(last) = &mut *followed {
            last.task.outbox.writers.sync().await?;
            self.commit_redrive(last).await?;
        }
        *followed = None;
        Ok(())
    }

    /// Commits at each interval, and at once when the partition parks or another waits for that, until `work` is done.
    pub(super) async fn commit_during(&self, work: impl Future<Output = ()>) {
        let (done, mut parked) = (CancellationToken::new(), self.partition.parked.subscribe());
        let options = &self.partition.options;
        let committing = async {
            loop {
                tokio::select! {
                    biased;
                    () = done.cancelled() => break,
                    _ = parked.changed() => {}
                    () = self.partition.commit_wanted.notified() => {}
                    () = self.end_is_reached() => {}
                    () = self.interval_passes() => {}
                }
                match self.commit().await {
                    Ok(()) => self.note_published(false).await,
                    Err(error) => {
                        self.partition.plan_retry(
                            options.commit_interval.get(),
                            &error,
                            "the next commit covers it",
                        );
                    }
                }
            }
        };
        // A commit that is under way gets to end, so that it cannot land after a later one.
        let working = async {
            work.await;
            done.cancel();
        };
        tokio::join!(biased; working, committing);
    }

    async fn interval_passes(&self) {
        let (partition, resume_at) = (&self.partition, self.progress.resume_at());
        // A commit that has failed, or waits for a checkpoint, is work too.
        if self.committed().is_none_or(|commit| commit.resume_at < resume_at) {
            partition.idleness.note_work();
        }
        partition.idleness.sleep(deadline::bounded(partition.options.commit_interval.get())).await;
    }

    /// For a task that outlasts its input. With state, its checkpoint asks for the commit instead.
    async fn end_is_reached(&self) {
        let (partition, options) = (&self.partition, &self.partition.options);
        if !options.outlasts_input() || options.state.is_some() {
            return std::future::pending().await;
        }
        loop {
            sleep(END_POLL_INTERVAL).await;
            let uncommitted =
                self.committed().map(|commit| commit.resume_at + 1..=self.progress.committable());
            if partition
                .member
                .end_of(partition.index)
                .zip(uncommitted)
                .is_some_and(|(end, offsets)| offsets.contains(&end))
            {
                return;
            }
        }
    }

    /// Keeps trying until `deadline`, whatever the error, since no later commit will cover this one.
    pub(super) async fn commit_by(&self, deadline: Instant) -> Result<()> {
        let attempt = |_| async {
            let committed = self.commit().await;
            let can_retry = !self.is_lease_lost() && deadline::after(RETRY_INTERVAL) < deadline;
            committed.map_err(|error| error.with_transient(can_retry))
        };
        let wait = |delay, _| async move {
            sleep(delay).await;
            Ok(())
        };
        let late = |_| Error::new(ErrorKind::TimedOut, "cannot commit: no answer came in time");
        timeout_at(deadline, retry(Retry::fixed(RETRY_INTERVAL), attempt, wait))
            .await
            .map_err(late)?
    }

    /// The note only helps a later owner to warn, so its failure stops nothing.
    pub(super) async fn note_published(&self, is_last: bool) {
        if let Some(Followed { task, redriven: None }) = &*self.followed.lock().await
            && let Some(check) = task.replay.output_check.as_ref().filter(|_| !self.is_lease_lost())
            && let Err(error) = check.note_published(is_last).await
        {
            let error = self.partition.locate(error.context("cannot note how far the outputs are"));
            log!(debug, error, "{error}");
        }
    }

    async fn commit(&self) -> Result<()> {
        let mut followed = self.followed.lock().await;
        let commit = Commit { resume_at: self.progress.committable() };
        if self.committed().is_some_and(|committed| committed < commit) {
            let committing = async {
                self.prepare(followed.as_ref()).await?;
                self.lease.commit(commit).await
            };
            committing.await.map_err(|error| error.context("cannot commit"))?;
            self.note_commit(commit);
        }
        let Some(followed) = &mut *followed else { return Ok(()) };
        self.commit_redrive(followed).await
    }

    async fn commit_redrive(&self, followed: &mut Followed) -> Result<()> {
        let position = followed.task.progress.committable();
        if followed.redriven.is_some_and(|redriven| redriven < position) {
            let committing = async {
                self.prepare(Some(followed)).await?;
                followed.task.source.set_note(Note::Redriven, position).await
            };
            committing.await.map_err(|error| error.context("cannot commit a redrive"))?;
            followed.redriven = Some(position);
        }
        Ok(())
    }

    /// Outputs must outlast a loss of power if the commit that covers them does.
    async fn prepare(&self, followed: Option<&Followed>) -> Result<()> {
        if let Some(Followed { task, .. }) = followed {
            task.outbox.writers.sync().await?;
        }
        if self.is_lease_lost() {
            return Err(Error::new(ErrorKind::Unavailable, "the lease is lost"));
        }
        Ok(())
    }

    fn note_commit(&self, commit: Commit) {
        *self.committed.lock() = Some(commit);
        self.gauge.set(commit.resume_at as f64 - 1.0);
    }
}
