//! The life of one lease: start, run tasks while committing and reporting, and hand over.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::backend::{Lease, LeaseState};
use anabranch_core::{Age, Error, ErrorKind, Result};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::admin_commands::AdminCommands;
use super::committer::Committer;
use super::lag::Lag;
use super::later_retries::LaterRetries;
use super::member::Member;
use super::report::Report;
use super::status::Phase;
use super::task_launcher::{Input, TaskLauncher};
use super::user_code::UserCode;
use crate::Handover;
use crate::context::{Controls, Hook, PartitionContext};
use crate::failure::retry;
use crate::observe::log;
use crate::retry_later::rounds_in_use;
use crate::state::SnapshotPointer;
use crate::time::deadline;

struct Supervisor {
    member: Arc<Member>,
    partition: Arc<PartitionContext>,
    // Before the lease, so that it is dropped first: the next owner may be in this process, and its
    // status and gauges must not be overwritten.
    report: Report,
    retries: LaterRetries,
    committer: Committer,
    commands: AdminCommands,
    user_code: UserCode,
    /// `on_gain` has succeeded, so `on_loss` is owed.
    is_gained: AtomicBool,
}

/// Serves a lease until the member stops or the partition moves. What went wrong is returned in the
/// first case, and only logged in the second.
pub(super) async fn supervise(member: Arc<Member>, lease: Box<dyn Lease>) -> Result<()> {
    let _alone = member.partition_locks[lease.partition() as usize].lock().await;
    let controls = Controls::new(member.limit.clone());
    let partition = PartitionContext::new(&member.context, lease.partition(), controls);
    let supervisor = Supervisor {
        member: Arc::clone(&member),
        report: Report::open(&member, &partition),
        retries: LaterRetries::new(&partition),
        committer: Committer::new(&partition, lease),
        commands: AdminCommands::new(&partition),
        user_code: UserCode::new(&partition),
        is_gained: AtomicBool::new(false),
        partition,
    };
    let index = supervisor.partition.index;
    if member.is_ready.load(Ordering::Relaxed) && member.context.clocks.is_some() {
        member.context.plan.has_taken_over.set(true);
    }
    member.context.set_held(index, true);
    let (deadline, is_cut_off) = supervisor.serve_and_drain().await;
    member.context.set_held(index, false);
    let outcome = supervisor.hand_over(deadline, is_cut_off).await;
    if member.stop.is_cancelled() { outcome } else { Ok(()) }
}

impl Supervisor {
    /// Returns the deadline of the hand-over, and whether users' code had to be cut off.
    async fn serve_and_drain(&self) -> (Instant, bool) {
        let (options, mut serving) = (&self.partition.options, pin!(self.serve()));
        tokio::select! {
            biased;
            () = self.member.stop.cancelled() => {}
            () = self.lease_reaches(LeaseState::Revoked) => {}
            () = &mut serving => return (deadline::after(options.drain_time_limit.get()), false),
        }
        let deadline = deadline::after(options.drain_time_limit.get());
        let cut_off_at = deadline - options.commit_reserve();
        self.partition.controls.stop_by(cut_off_at);
        tokio::select! {
            () = &mut serving => {}
            () = sleep_until(cut_off_at) => {}
            () = self.lease_reaches(LeaseState::Lost) => {}
        }
        (deadline, self.user_code.cut_off())
    }

    async fn lease_reaches(&self, wanted: LeaseState) {
        if self.committer.lease.state().wait_for(|&state| state >= wanted).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Returns once a stop was requested and the work has drained.
    async fn serve(&self) {
        let (partition, progress) = (&self.partition, &self.committer.progress);
        let mut lag = Lag::open(&partition.options.stream, partition.index, &partition.labels);
        let working = async {
            // What fails for want of the lease is no fault of the partition's.
            if let Err(error) = self.work().await
                && !self.committer.is_lease_lost()
            {
                if self.committer.committed().is_none() {
                    self.member.failed_start.get_or_init(|| partition.locate(error.clone()));
                }
                partition.parked.send_replace(Some(error));
            }
            partition.controls.must_stop.wait_until(true).await;
        };
        let reporting_lag = async {
            self.committer.has_begun.wait_until(true).await;
            lag.keep_reporting(progress, partition).await
        };
        tokio::select! {
            biased;
            () = self.committer.commit_during(working) => {}
            never = self.report.keep_reporting(progress) => match never {},
            never = reporting_lag => match never {},
            never = self.commands.keep_looking() => match never {},
        }
    }

    async fn work(&self) -> Result<()> {
        let Self { member, partition, committer, report, retries, user_code, .. } = self;
        let tasks = TaskLauncher { member, partition, committer, report, user_code };
        let controls = &partition.controls;
        tasks.with_restarts(|| self.start()).await?;
        if committer.committed().is_none() {
            return Ok(());
        }
        member.lost_commits.lock().remove(&partition.index);
        report.set_phase(Phase::Running);
        self.call_gain_hooks().await?;

        let mut end = member.ends.as_ref().and_then(|ends| ends.end_of(partition.index));
        while !controls.must_stop.is_on() {
            controls.must_end.set(false);
            if controls.must_redrive.is_on() {
                controls.must_redrive.set(false);
                tasks.run_until_drained(Input::DeadLetters).await?;
                continue;
            }
            let choosing = retries.next_round(committer.progress.resume_at());
            if let Some(round) = controls.unless_stopped(choosing).await?.flatten() {
                retries.run(tasks, round).await?;
                continue;
            }
            tokio::select! {
                biased;
                ran = tasks.run_until_drained(Input::Events(end)) => ran?,
                never = retries.interrupt_when_due(&committer.progress) => match never {},
            }
            if controls.must_end.is_on() {
                continue;
            }
            let overdue =
                controls.unless_stopped(retries.due_by(member.context.started_at.0)).await?;
            if overdue.is_none_or(|rounds| !rounds.is_empty()) {
                continue;
            }
            committer.commit_by(deadline::after(partition.options.drain_time_limit.get())).await?;
            report.set_phase(Phase::Done);
            if end.take().is_none() {
                break;
            }
            tokio::select! {
                () = member.context.plan.may_pass_ends.wait_until(true) => {}
                () = controls.must_stop.wait_until(true) => {}
            }
        }
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        let (options, index) = (&self.partition.options, self.partition.index);
        let start = self.partition.retry(|| self.member.start_of(index));
        self.committer.begin(start, !self.member.is_ready.load(Ordering::Relaxed)).await?;
        let preparing = async {
            if options.state.is_none() && options.dead_letters.is_some() {
                SnapshotPointer::allow_redrives(&options.stream, &options.group, index).await?;
            }
            self.partition
                .set_retry_rounds(rounds_in_use(&options.stream, &options.group, index).await?);
            self.commands.look().await
        };
        self.partition.controls.unless_stopped(preparing).await.map(drop)
    }

    async fn call_gain_hooks(&self) -> Result<()> {
        let (partition, options) = (&self.partition, &self.partition.options);
        if let Some(hook) = &options.on_gain {
            self.call_with_retries(hook).await?;
        }
        self.is_gained.store(true, Ordering::Relaxed);
        if let Some(hook) = &options.resume_from {
            let start = self.call_with_retries(hook).await?;
            let resolving =
                partition.retry(|| options.stream.backend.resolve(partition.index, start));
            let offset = partition.controls.unless_stopped(resolving).await?;
            offset.inspect(|&offset| self.committer.progress.begin_at(offset));
        }
        Ok(())
    }

    async fn call_with_retries<T: Send + 'static>(&self, hook: &Hook<T>) -> Result<T> {
        let (hook, handover, partition) =
            (hook.clone(), self.handover(), Arc::clone(&self.partition));
        let calling = async move {
            let call = |_| hook.clone().call(handover.clone());
            let wait = |delay, cause| partition.back_off(delay, cause);
            retry(partition.options.retry_without_rounds(), call, wait).await
        };
        self.user_code.run(calling).await?
    }

    /// Commits, tells users' code, and releases the lease.
    async fn hand_over(self, deadline: Instant, is_cut_off: bool) -> Result<()> {
        let (partition, committer) = (&self.partition, &self.committer);
        let margin = partition.options.commit_reserve() / 4;
        // A handler should be gone before the next owner starts, unless it blocks its thread.
        let gone_by = deadline.min(deadline::after(margin));
        let _ = timeout_at(gone_by, self.user_code.wait_until_gone()).await;
        let mut outcome = committer.commit_by(deadline - margin).await;
        if outcome.is_ok() {
            let note_by = (deadline - margin).min(deadline::after(margin));
            let _ = timeout_at(note_by, committer.note_published(true)).await;
            if partition.options.has_end() {
                let _ = timeout_at(note_by, self.retries.warn_of_waiting()).await;
            }
        }
        if committer.is_lease_lost() {
            let lost =
                outcome.clone().err().map(|error| (partition.index, partition.locate(error)));
            self.member.lost_commits.lock().extend(lost);
        } else if is_cut_off {
            outcome = outcome.and(Err(self.describe_cut_off()));
        }
        let outcome = outcome.map_err(|error| partition.locate(error));
        if let Err(error) = &outcome {
            log!(warn, error, "{error}; the next owner repeats what is not committed");
        }
        if let Err(error) = self.call_loss_hook(deadline).await {
            partition.warn(error);
        }
        drop((self.report, self.retries));
        let _ = timeout_at(deadline, committer.lease.release()).await;
        let parked = partition.parked.borrow().clone();
        parked.map_or(outcome, |error| Err(partition.locate(error)))
    }

    async fn call_loss_hook(&self, deadline: Instant) -> Result<()> {
        let is_owed = self.is_gained.load(Ordering::Relaxed);
        let Some(hook) = self.partition.options.on_loss.clone().filter(|_| is_owed) else {
            return Ok(());
        };
        let late =
            |_| Error::new(ErrorKind::TimedOut, "on_loss was cut off by the drain time limit");
        timeout_at(deadline, self.user_code.run(hook.call(self.handover())))
            .await
            .map_err(late)??
    }

    fn describe_cut_off(&self) -> Error {
        let limit = Age::from(self.partition.options.drain_time_limit.get());
        let offset = self.committer.progress.committable();
        let message =
            format!("the drain time limit of {limit} cut off the work from offset {offset}");
        Error::new(ErrorKind::TimedOut, message).with_offset(offset)
    }

    fn handover(&self) -> Handover {
        let is_cut_off = self.partition.controls.is_cut_off.is_on();
        Handover {
            partition: self.partition.index,
            resume_at: self.committer.committed().map_or(0, |commit| commit.resume_at),
            is_exclusive: !self.committer.is_lease_lost() && !is_cut_off,
        }
    }
}
