//! The task that owns one lease: it supervises the pipeline and reports on it, until the lease ends.

mod commit;
mod hand_over;
mod state;
mod work;

use std::pin::pin;
use std::sync::Arc;

use anabranch_core::backend::{Lease, LeaseState};
use anabranch_core::{BoxError, Commit, Error, ErrorKind, Result};
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::admin_commands::AdminCommands;
use super::lag::Lag;
use super::member::{Member, Status};
use super::report::{REPORT_INTERVAL, Report};
use crate::context::{Controls, Options, PartitionContext, Progress};
use crate::observe::Labels;
use crate::runtime::TaskContext;
use crate::time::deadline;

struct Supervisor {
    member: Arc<Member>,
    options: Arc<Options>,
    lease: Box<dyn Lease>,
    partition: u32,
    labels: Labels,
    controls: Arc<Controls>,
    progress: Arc<Progress>,
    /// `None` until the hooks have run.
    track: Option<Arc<TaskContext>>,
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
    track: Arc<TaskContext>,
    committed: u64,
}

/// Serves a lease until the member stops or the partition moves. What went wrong is returned in the
/// first case, and only logged in the second.
pub(super) async fn own(member: Arc<Member>, lease: Box<dyn Lease>) -> Result<()> {
    let _turn = member.turns[lease.partition() as usize].lock().await;
    let mut owner = Supervisor::new(Arc::clone(&member), lease);
    owner.set_status(Status::Starting);
    let (controls, mut state) = (Arc::clone(&owner.controls), owner.lease.state());
    let options = &member.options;

    let (deadline, is_drained) = {
        let mut serving = pin!(owner.serve().fuse());
        tokio::select! {
            biased;
            () = member.stop.cancelled() => {}
            () = lease_reaches(&mut state, LeaseState::Revoked) => {}
            () = &mut serving => {}
        }
        let deadline = deadline::after(options.drain_time_limit);
        let cut_off_at = deadline - options.commit_reserve();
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

impl Supervisor {
    fn new(member: Arc<Member>, lease: Box<dyn Lease>) -> Self {
        let (options, partition) = (&member.options, lease.partition());
        let labels = options.labels().partition(partition);
        Self {
            options: Arc::clone(options),
            controls: Arc::new(Controls::new(member.limit.clone())),
            progress: Arc::new(Progress::new(options, partition)),
            track: None,
            redrive: None,
            report: Report::open(&labels),
            committed: None,
            task: None,
            is_gained: false,
            is_done: false,
            failure: None,
            commit_at: deadline::after(options.commit_interval),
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
        let mut lag = Lag::open(&self.options.stream, self.partition, &self.labels);
        let mut orders = AdminCommands::new(self.context());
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
            match self.commit().await {
                Ok(()) => self.note_published(false).await,
                Err(error) => tracing::warn!("{}; the next commit covers it", self.locate(error)),
            }
            self.commit_at = deadline::after(self.options.commit_interval);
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
            &self.options,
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

    fn context(&self) -> PartitionContext {
        let (options, controls) = (Arc::clone(&self.options), Arc::clone(&self.controls));
        PartitionContext { options, controls, partition: self.partition }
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
        self.options.locate(self.partition, error)
    }
}
