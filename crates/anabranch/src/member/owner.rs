//! The task that owns one lease: start, run the pipeline, commit, drain, hand over.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Lease, LeaseState};
use anabranch_core::{Age, Commit, Error, ErrorKind, Result};
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::lag::Lag;
use super::report::{REPORT_INTERVAL, Report};
use super::run::{Member, Status};
use super::{Handover, Hook};
use crate::deadline;
use crate::fetcher::Fetcher;
use crate::metrics::Labels;
use crate::outage::outlast;
use crate::pipeline::{Feed, Progress};

const COMMIT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

struct Owner {
    member: Arc<Member>,
    lease: Box<dyn Lease>,
    partition: u32,
    labels: Labels,
    progress: Arc<Progress>,
    report: Report,
    /// `None` until the start is fixed.
    committed: Option<Commit>,
    /// The task that runs users' code: a hook or the pipeline.
    task: Option<AbortOnDropHandle<Result<()>>>,
    is_gained: bool,
    /// Why the partition is parked.
    failure: Option<Error>,
    commit_at: Instant,
    report_at: Instant,
}

/// Serves a lease until the member stops or the partition moves. What went wrong is returned in the
/// first case, and only logged in the second.
pub(super) async fn own(member: Arc<Member>, lease: Box<dyn Lease>) -> Result<()> {
    let _turn = member.turns[lease.partition() as usize].lock().await;
    let mut owner = Owner::new(Arc::clone(&member), lease);
    owner.set_status(Status::Starting);
    let (progress, mut state) = (Arc::clone(&owner.progress), owner.lease.state());
    let settings = &member.settings;

    let (deadline, is_drained) = {
        let mut serving = pin!(owner.serve().fuse());
        tokio::select! {
            biased;
            () = member.stop.cancelled() => {}
            () = lease_reaches(&mut state, LeaseState::Revoked) => {}
            () = &mut serving => {}
        }
        progress.request_stop();
        let deadline = deadline::after(settings.drain_time_limit);
        let is_drained = serving.is_terminated()
            || tokio::select! {
                () = serving => true,
                () = sleep_until(deadline - settings.commit_reserve()) => false,
                () = lease_reaches(&mut state, LeaseState::Lost) => false,
            };
        (deadline, is_drained)
    };
    let outcome = owner.hand_over(deadline, is_drained).await;
    if member.stop.is_cancelled() { outcome } else { Ok(()) }
}

async fn lease_reaches(state: &mut watch::Receiver<LeaseState>, wanted: LeaseState) {
    if state.wait_for(|&state| state >= wanted).await.is_err() {
        std::future::pending::<()>().await;
    }
}

impl Owner {
    fn new(member: Arc<Member>, lease: Box<dyn Lease>) -> Self {
        let (settings, partition) = (&member.settings, lease.partition());
        let labels = settings.labels().partition(partition);
        Self {
            progress: Arc::new(Progress::new(Arc::clone(&settings.stream), &settings.labels())),
            report: Report::open(&labels),
            committed: None,
            task: None,
            is_gained: false,
            failure: None,
            commit_at: deadline::after(settings.commit_interval),
            report_at: Instant::now(),
            member,
            lease,
            partition,
            labels,
        }
    }

    /// Returns once a stop was requested and the pipeline has drained.
    async fn serve(&mut self) {
        let mut lag = Lag::open(&self.member.settings.stream, self.partition, &self.labels);
        let (started, progress) = (self.start().await, Arc::clone(&self.progress));
        let serving = async {
            let outcome = if self.committed.is_some() { self.work().await } else { started };
            // What fails for want of the lease is no fault of the partition's.
            if let Err(error) = outcome
                && !self.is_lost()
            {
                self.park(error);
            }
            self.tend_until(progress.wait_for_stop()).await;
        };
        tokio::select! {
            biased;
            () = serving => {}
            never = lag.keep_reporting(&progress) => match never {},
        }
    }

    async fn work(&mut self) -> Result<()> {
        self.set_status(Status::Running);
        if let Some(hook) = self.member.settings.on_gain.clone() {
            self.run_task(hook.call(self.handover())).await?;
        }
        self.is_gained = true;

        let end = self.member.goal.as_ref().and_then(|goal| goal.end_of(self.partition));
        self.run_pipeline(end).await?;
        if self.progress.must_stop() {
            return Ok(());
        }
        self.commit_by(deadline::after(self.member.settings.drain_time_limit)).await?;
        self.set_status(Status::Done);
        if end.is_some() {
            let (progress, go_on) = (Arc::clone(&self.progress), self.member.go_on.clone());
            self.tend_until(go_on.run_until_cancelled(progress.wait_for_stop())).await;
            self.run_pipeline(None).await?;
        }
        Ok(())
    }

    /// A first owner commits its start before any delivery. Otherwise the next, after a crash,
    /// would fix a later one and skip what came in between.
    async fn start(&mut self) -> Result<()> {
        let commit = match self.lease.committed().await? {
            Some(commit) => commit,
            None => {
                let resume_at = tokio::select! {
                    biased;
                    start = outlast(|| self.member.start_of(self.partition)) => start?,
                    () = self.progress.wait_for_stop() => return Ok(()),
                };
                let commit = Commit { resume_at };
                self.lease
                    .commit(commit)
                    .await
                    .map_err(|error| error.context("cannot commit the start"))?;
                commit
            }
        };
        self.member.lost_commits.lock().remove(&self.partition);
        self.progress.begin_at(commit.resume_at);
        self.note_commit(commit);
        Ok(())
    }

    async fn run_pipeline(&mut self, end: Option<u64>) -> Result<()> {
        if self.progress.must_stop() {
            return Ok(());
        }
        let (settings, position) = (&self.member.settings, self.progress.resume_at());
        let fetcher = Fetcher {
            stream: Arc::clone(&settings.stream),
            partition: self.partition,
            reader: self.lease.reader(position).await?,
            position,
            end,
            stops: settings.stops,
            labels: self.labels.clone(),
        };
        let (progress, allowance) = (Arc::clone(&self.progress), self.member.allowance.clone());
        self.run_task((self.member.work)(Feed { fetcher, progress, allowance })).await
    }

    /// Runs users' code in a task of its own, and commits and reports meanwhile.
    async fn run_task(
        &mut self,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(work)));
        while let Some(task) = &mut self.task {
            match timeout_at(self.commit_at.min(self.report_at), task).await {
                Err(_) => self.tend().await,
                Ok(ended) => {
                    self.task = None;
                    let cut_off = Error::new(ErrorKind::Handler, "the pipeline's task ended early");
                    ended.map_err(|cause| cut_off.caused_by(cause))??;
                }
            }
        }
        Ok(())
    }

    async fn tend_until(&mut self, event: impl Future) {
        let mut event = pin!(event);
        while timeout_at(self.commit_at.min(self.report_at), &mut event).await.is_err() {
            self.tend().await;
        }
    }

    /// Does whichever is due of committing and reporting.
    async fn tend(&mut self) {
        if self.commit_at <= Instant::now() {
            if let Err(error) = self.commit().await {
                tracing::warn!("{}; the next commit covers it", self.locate(error));
            }
            self.commit_at = deadline::after(self.member.settings.commit_interval);
        }
        if self.report_at <= Instant::now() {
            self.report.counts(&self.progress, self.task.is_some());
            self.report_at = deadline::after(REPORT_INTERVAL);
        }
    }

    async fn commit(&mut self) -> Result<()> {
        let commit = Commit { resume_at: self.progress.resume_at() };
        if self.committed.is_some_and(|committed| committed < commit) {
            if self.is_lost() {
                return Err(Error::new(ErrorKind::Unavailable, "cannot commit: the lease is lost"));
            }
            self.lease.commit(commit).await.map_err(|error| error.context("cannot commit"))?;
            self.note_commit(commit);
        }
        Ok(())
    }

    /// Keeps trying to commit until `deadline`, since no later commit will cover this one.
    async fn commit_by(&mut self, deadline: Instant) -> Result<()> {
        loop {
            let Ok(outcome) = timeout_at(deadline, self.commit()).await else {
                return Err(Error::new(
                    ErrorKind::TimedOut,
                    "cannot commit: no answer came in time",
                ));
            };
            if outcome.is_ok()
                || self.is_lost()
                || deadline <= deadline::after(COMMIT_RETRY_INTERVAL)
            {
                return outcome;
            }
            sleep(COMMIT_RETRY_INTERVAL).await;
        }
    }

    fn note_commit(&mut self, commit: Commit) {
        self.committed = Some(commit);
        self.report.commit(commit);
    }

    fn park(&mut self, error: Error) {
        let error = self.locate(error);
        tracing::error!("{error}; the partition is parked");
        if self.committed.is_none() {
            self.member.failed_start.get_or_init(|| error.clone());
        }
        self.failure = Some(error.clone());
        self.report.park();
        self.set_status(Status::Parked(error));
        // The events before the failure are committed at once.
        self.commit_at = Instant::now();
    }

    async fn hand_over(mut self, deadline: Instant, is_drained: bool) -> Result<()> {
        let is_cut_off = !is_drained && self.task.is_some();
        let margin = self.member.settings.commit_reserve() / 4;
        if let Some(task) = self.task.take() {
            // A handler should be gone before the next owner starts, unless it blocks its thread.
            self.progress.cut_off();
            task.abort();
            let _ = timeout_at(deadline.min(deadline::after(margin)), task).await;
        }
        let mut outcome = self.commit_by(deadline - margin).await;
        if self.is_lost() {
            let lost = outcome.clone().err().map(|error| (self.partition, self.locate(error)));
            self.member.lost_commits.lock().extend(lost);
        } else if is_cut_off {
            outcome = outcome.and(Err(self.cut_off()));
        }
        let outcome = outcome.map_err(|error| self.locate(error));
        if let Err(error) = &outcome {
            tracing::warn!("{error}; the next owner repeats what is not committed");
        }
        if let Some(hook) = self.member.settings.on_loss.clone().filter(|_| self.is_gained) {
            self.call_loss_hook(hook, deadline).await;
        }

        // The next owner may be in this process, so its status and gauges must not be overwritten.
        self.report.counts(&self.progress, false);
        let Self { member, lease, partition, report, failure, .. } = self;
        drop(report);
        member.statuses.send_modify(|statuses| {
            statuses.remove(&partition);
        });
        let _ = timeout_at(deadline, lease.release()).await;
        failure.map_or(outcome, Err)
    }

    async fn call_loss_hook(&self, hook: Hook, deadline: Instant) {
        let calling = AbortOnDropHandle::new(tokio::spawn(hook.call(self.handover())));
        let error = match timeout_at(deadline, calling).await {
            Ok(Ok(Ok(()))) => return,
            Ok(Ok(Err(error))) => error,
            _ => Error::new(ErrorKind::TimedOut, "on_loss was cut off by the drain time limit"),
        };
        tracing::warn!("{}", self.locate(error));
    }

    fn cut_off(&self) -> Error {
        let limit = Age::from(self.member.settings.drain_time_limit);
        let offset = self.progress.resume_at();
        let message =
            format!("the drain time limit of {limit} cut off the work from offset {offset}");
        Error::new(ErrorKind::TimedOut, message).with_offset(offset)
    }

    fn handover(&self) -> Handover {
        let resume_at = self.committed.map_or(0, |commit| commit.resume_at);
        Handover {
            partition: self.partition,
            resume_at,
            is_exclusive: !self.is_lost() && !self.progress.is_cut_off(),
        }
    }

    fn is_lost(&self) -> bool {
        *self.lease.state().borrow() == LeaseState::Lost
    }

    fn set_status(&self, status: Status) {
        self.member.statuses.send_modify(|statuses| {
            statuses.insert(self.partition, status);
        });
    }

    fn locate(&self, error: Error) -> Error {
        self.member.settings.locate(self.partition, error)
    }
}
