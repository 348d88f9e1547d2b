//! The task that owns one lease: start, run the pipeline, commit, drain, hand over.

mod state;
mod work;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Lease, LeaseState, Note};
use anabranch_core::{Age, BoxError, Commit, Error, ErrorKind, Result};
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::lag::Lag;
use super::orders::Orders;
use super::report::{REPORT_INTERVAL, Report};
use super::run::{Member, Status};
use super::{Handover, Hook, Settings};
use crate::deadline;
use crate::metrics::Labels;
use crate::track::{Controls, Post, Progress, Track};

const COMMIT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

struct Owner {
    member: Arc<Member>,
    settings: Arc<Settings>,
    lease: Box<dyn Lease>,
    partition: u32,
    labels: Labels,
    controls: Arc<Controls>,
    progress: Arc<Progress>,
    /// `None` until the hooks have run.
    track: Option<Arc<Track>>,
    redrive: Option<Redrive>,
    report: Report,
    /// `None` until the start is fixed.
    committed: Option<Commit>,
    /// The task that runs users' code: a hook or the pipeline.
    task: Option<AbortOnDropHandle<Result<()>>>,
    is_gained: bool,
    /// It has reached the goal, and may have gone on since.
    is_done: bool,
    /// Why the partition is parked.
    failure: Option<Error>,
    commit_at: Instant,
    report_at: Instant,
}

struct Redrive {
    track: Arc<Track>,
    committed: u64,
}

/// Serves a lease until the member stops or the partition moves. What went wrong is returned in the
/// first case, and only logged in the second.
pub(super) async fn own(member: Arc<Member>, lease: Box<dyn Lease>) -> Result<()> {
    let _turn = member.turns[lease.partition() as usize].lock().await;
    let mut owner = Owner::new(Arc::clone(&member), lease);
    owner.set_status(Status::Starting);
    let (controls, mut state) = (Arc::clone(&owner.controls), owner.lease.state());
    let settings = &member.settings;

    let (deadline, is_drained) = {
        let mut serving = pin!(owner.serve().fuse());
        tokio::select! {
            biased;
            () = member.stop.cancelled() => {}
            () = lease_reaches(&mut state, LeaseState::Revoked) => {}
            () = &mut serving => {}
        }
        let deadline = deadline::after(settings.drain_time_limit);
        let cut_off_at = deadline - settings.commit_reserve();
        controls.stop_by(cut_off_at);
        let is_drained = serving.is_terminated()
            || tokio::select! {
                () = serving => true,
                () = sleep_until(cut_off_at) => false,
                () = lease_reaches(&mut state, LeaseState::Lost) => false,
            };
        (deadline, is_drained)
    };
    let outcome = owner.hand_over(deadline, is_drained).await;
    if member.stop.is_cancelled() { outcome } else { Ok(()) }
}

fn ended_early(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Handler, "the pipeline's task ended early").caused_by(cause)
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
            settings: Arc::clone(settings),
            controls: Arc::new(Controls::new(member.allowance.clone())),
            progress: Arc::new(Progress::new(settings, partition)),
            track: None,
            redrive: None,
            report: Report::open(&labels),
            committed: None,
            task: None,
            is_gained: false,
            is_done: false,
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
        let (controls, progress) = (Arc::clone(&self.controls), Arc::clone(&self.progress));
        let mut lag = Lag::open(&self.settings.stream, self.partition, &self.labels);
        let mut orders = Orders::new(self.post());
        let mut started = self.start().await;
        if started.is_ok() {
            started = self.controls.unless_stopped(orders.look()).await.map(drop);
        }
        let serving = async {
            let outcome = if started.is_ok() && self.committed.is_some() {
                self.work().await
            } else {
                started
            };
            // What fails for want of the lease is no fault of the partition's.
            if let Err(error) = outcome
                && !self.is_lost()
            {
                self.park(error);
            }
            self.tend_until(controls.must_stop.wait_until(true)).await;
        };
        tokio::select! {
            biased;
            () = serving => {}
            never = lag.keep_reporting(&progress) => match never {},
            never = orders.keep_looking() => match never {},
        }
    }

    /// Runs users' code in a task of its own, and commits and reports meanwhile.
    async fn run_task(
        &mut self,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        let mut parked = self.controls.parked.subscribe();
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(work)));
        while let Some(task) = &mut self.task {
            tokio::select! {
                biased;
                ended = task => {
                    self.task = None;
                    ended.map_err(ended_early)??;
                }
                _ = parked.changed() => {
                    let failure = parked.borrow_and_update().clone();
                    match failure {
                        Some(error) => self.park(error),
                        None => self.unpark(),
                    }
                }
                () = sleep_until(self.commit_at.min(self.report_at)) => self.tend().await,
            }
        }
        // A skip may have been the last thing that the pipeline did.
        self.unpark();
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
            self.commit_at = deadline::after(self.settings.commit_interval);
        }
        if self.report_at <= Instant::now() {
            self.report(self.task.is_some());
            self.report_at = deadline::after(REPORT_INTERVAL);
        }
    }

    fn report(&mut self, is_running: bool) {
        self.progress.report_counts();
        let progress =
            self.redrive.as_ref().map_or(&self.progress, |redrive| &redrive.track.progress);
        self.report.counts(progress, is_running);
        let status = match self.report.activity(
            &self.settings,
            &self.controls,
            progress,
            self.track.is_none(),
        ) {
            Status::Stuck(error) => Status::Stuck(self.locate(error)),
            status => status,
        };
        // Nobody waits for these, so nobody is woken.
        self.member.statuses.send_if_modified(|statuses| {
            if let Some(known @ (Status::Busy | Status::Idle | Status::Stuck(_))) =
                statuses.get_mut(&self.partition)
            {
                *known = status;
            }
            false
        });
    }

    async fn commit(&mut self) -> Result<()> {
        let commit = Commit { resume_at: self.progress.committable() };
        if self.committed.is_some_and(|committed| committed < commit) {
            let committing = async {
                self.prepare_commit(self.track.as_deref()).await?;
                self.lease.commit(commit).await
            };
            committing.await.map_err(|error| error.context("cannot commit"))?;
            self.note_commit(commit);
        }
        self.commit_redrive().await.map_err(|error| error.context("cannot commit a redrive"))
    }

    async fn commit_redrive(&mut self) -> Result<()> {
        let Some(Redrive { track, committed }) = &self.redrive else { return Ok(()) };
        let position = track.progress.committable();
        if position > *committed {
            self.prepare_commit(Some(track)).await?;
            track
                .source
                .backend
                .set_note(&self.settings.group, self.partition, Note::Redriven, position)
                .await?;
            self.redrive = Some(Redrive { track: Arc::clone(track), committed: position });
        }
        Ok(())
    }

    /// Outputs must outlast a loss of power if the commit that covers them does.
    async fn prepare_commit(&self, track: Option<&Track>) -> Result<()> {
        if let Some(track) = track {
            track.outbox.sync().await?;
        }
        if self.is_lost() {
            Err(Error::new(ErrorKind::Unavailable, "the lease is lost"))
        } else {
            Ok(())
        }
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
        if self.failure.is_none() && !self.controls.must_stop.is_on() {
            tracing::error!("{error}; the partition is parked");
        }
        if self.committed.is_none() {
            self.member.failed_start.get_or_init(|| error.clone());
        }
        self.failure = Some(error.clone());
        self.report.set_parked(true);
        self.set_status(Status::Parked(error));
        // The events before the failure are committed at once.
        self.commit_at = Instant::now();
    }

    fn unpark(&mut self) {
        if self.failure.take().is_some() {
            self.report.set_parked(false);
            self.set_status(if self.is_done { Status::Done } else { Status::Busy });
        }
    }

    async fn hand_over(mut self, deadline: Instant, is_drained: bool) -> Result<()> {
        let is_cut_off = !is_drained && self.task.is_some();
        let margin = self.settings.commit_reserve() / 4;
        if let Some(task) = self.task.take() {
            // A handler should be gone before the next owner starts, unless it blocks its thread.
            self.controls.is_cut_off.set(true);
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
        if let Some(hook) = self.settings.on_loss.clone().filter(|_| self.is_gained) {
            self.call_loss_hook(hook, deadline).await;
        }

        // The next owner may be in this process, so its status and gauges must not be overwritten.
        self.report(false);
        let Self { member, lease, partition, report, failure, .. } = self;
        drop(report);
        member.statuses.send_modify(|statuses| {
            statuses.remove(&partition);
        });
        let _ = timeout_at(deadline, lease.release()).await;
        failure.map_or(outcome, Err)
    }

    async fn call_loss_hook(&self, hook: Hook<()>, deadline: Instant) {
        let calling = AbortOnDropHandle::new(tokio::spawn(hook.call(self.handover())));
        let error = match timeout_at(deadline, calling).await {
            Ok(Ok(Ok(()))) => return,
            Ok(Ok(Err(error))) => error,
            _ => Error::new(ErrorKind::TimedOut, "on_loss was cut off by the drain time limit"),
        };
        tracing::warn!("{}", self.locate(error));
    }

    fn cut_off(&self) -> Error {
        let limit = Age::from(self.settings.drain_time_limit);
        let offset = self.progress.committable();
        let message =
            format!("the drain time limit of {limit} cut off the work from offset {offset}");
        Error::new(ErrorKind::TimedOut, message).with_offset(offset)
    }

    fn handover(&self) -> Handover {
        let resume_at = self.committed.map_or(0, |commit| commit.resume_at);
        Handover {
            partition: self.partition,
            resume_at,
            is_exclusive: !self.is_lost() && !self.controls.is_cut_off.is_on(),
        }
    }

    fn post(&self) -> Post {
        let (settings, controls) = (Arc::clone(&self.settings), Arc::clone(&self.controls));
        Post { settings, controls, partition: self.partition }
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
        self.settings.locate(self.partition, error)
    }
}
