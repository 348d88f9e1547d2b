//! Watching and stopping a member that runs in the background.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};
use tokio::sync::{SetOnce, watch};
use tokio::task::AbortHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::catch_up::{CatchUp, LONGEST_PARKED};
use super::plan::{OpenStep, Plan};
use super::status::{Status, Statuses};
use super::steps::run_steps;
use crate::Health;
use crate::context::{MemberContext, PlanContext};
use crate::output::WriterFactory;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A member that runs in the background. Dropping the handle starts a drain that nobody waits for.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// let member = orders.group("billing").for_each(async |_| Ok(())).spawn();
/// member.ready().await?;
/// member.pause();
/// assert_eq!(member.health().to_string(), "paused");
/// member.resume();
/// member.shutdown().await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "dropping the handle stops the member"]
pub struct Handle {
    milestones: Arc<Milestones>,
    stop: DropGuard,
    plan: Arc<PlanContext>,
    task: AbortHandle,
}

type StatusWatch = watch::Receiver<Statuses>;

#[derive(Default)]
struct Milestones {
    /// The steps, once their streams are open.
    opened: SetOnce<(Vec<Arc<MemberContext>>, Vec<StatusWatch>)>,
    ready: SetOnce<Result<()>>,
    ended: SetOnce<Result<()>>,
}

/// The member's side of the milestones. It reaches both even if its task is dropped.
struct Reporter(Arc<Milestones>);

impl Reporter {
    fn end(&self, outcome: Result<()>) {
        let _ = self.0.ready.set(outcome.clone());
        let _ = self.0.ended.set(outcome);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.end(Err(Error::new(ErrorKind::Closed, "the member's task was cut off")));
    }
}

impl Handle {
    pub(crate) fn spawn(plan: Plan, writer_factory: Arc<dyn WriterFactory>) -> Self {
        let context = Arc::<PlanContext>::default();
        Self::spawn_steps(plan.open(Arc::clone(&context)), context, writer_factory)
    }

    pub(crate) fn spawn_steps(
        opening: impl Future<Output = Result<Vec<OpenStep>>> + Send + 'static,
        plan: Arc<PlanContext>,
        writer_factory: Arc<dyn WriterFactory>,
    ) -> Self {
        let (milestones, stop) = (Arc::<Milestones>::default(), CancellationToken::new());
        let (reporter, stopping) = (Reporter(Arc::clone(&milestones)), stop.clone());
        let task = tokio::spawn(async move {
            let running = async {
                let Some(steps) = stopping.run_until_cancelled(opening).await.transpose()? else {
                    return Ok(());
                };
                let contexts = steps.iter().map(|(context, _)| Arc::clone(context)).collect();
                let (reported, statuses): (Vec<_>, _) =
                    steps.iter().map(|_| watch::channel(Statuses::new())).unzip();
                let _ = reporter.0.opened.set((contexts, statuses));
                let on_ready = |outcome| drop(reporter.0.ready.set(outcome));
                run_steps(
                    steps.into_iter().zip(reported).collect(),
                    writer_factory,
                    &stopping,
                    on_ready,
                )
                .await
            };
            reporter.end(running.await);
        });
        Self { milestones, stop: stop.drop_guard(), plan, task: task.abort_handle() }
    }

    /// None until their streams are open.
    pub(crate) fn steps(&self) -> &[Arc<MemberContext>] {
        self.milestones.opened.get().map_or(&[], |(contexts, _)| contexts)
    }

    fn statuses(&self) -> &[watch::Receiver<Statuses>] {
        self.milestones.opened.get().map_or(&[], |(_, statuses)| statuses)
    }

    /// Waits until the member has joined its group, with or without a partition. A group that
    /// starts at [`Next`](crate::Start::Next) gets every event that is sent after this.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a bad group name or option, or whatever kept
    /// the member from joining or from fixing its start.
    pub async fn ready(&self) -> Result<()> {
        self.milestones.ready.wait().await.clone()
    }

    /// Waits until the group has committed all that its stream holds now, and has handled the dead
    /// letters that were redriven, in all its steps. The member runs on.
    ///
    /// It goes by the commits, so it does not wait for what
    /// [`resume_from`](crate::Pipeline::resume_from) repeats from before those.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(orders: Stream<u64>, member: Handle) -> Result<()> {
    /// orders.redrive("billing").await?;
    /// member.caught_up().await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The failure of one of this member's partitions that stays parked, or
    /// [`Closed`](ErrorKind::Closed) if the member ends first. Also as for [`wait`](Self::wait).
    pub async fn caught_up(&self) -> Result<()> {
        self.ready().await?;
        let (mut catch_up, mut parked_for) =
            (CatchUp::with_now(self.steps()).await?, Duration::ZERO);
        loop {
            // Read first, since a member commits as it ends.
            let ended = self.milestones.ended.get().cloned();
            let first = self.steps().first();
            if first.is_some() && catch_up.is_done().await? {
                return Ok(());
            }
            if let Some(outcome) = ended {
                let early = Error::new(ErrorKind::Closed, "the member ended before it caught up");
                return outcome.and(Err(first
                    .iter()
                    .fold(early, |early, step| step.options.name_group(early))));
            }
            match self.health() {
                Health::Parked(error) if parked_for > LONGEST_PARKED => return Err(error),
                Health::Parked(_) => parked_for += POLL_INTERVAL,
                _ => parked_for = Duration::ZERO,
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Whether the member can do its work now. Of its partitions' states in all steps, this is the worst.
    pub fn health(&self) -> Health {
        let statuses = Vec::from_iter(self.statuses().iter().map(watch::Receiver::borrow));
        let statuses = || statuses.iter().flat_map(|step| step.values());
        let stuck = |status: &&Status| matches!(status.health, Health::Stuck(_));
        if self.milestones.ended.initialized() {
            Health::Stopped
        } else if let Some(error) = statuses().find_map(Status::failure) {
            Health::Parked(error)
        } else if let Some(error) = self.steps().iter().find_map(|step| step.outage()) {
            Health::Disconnected(error)
        } else if self.plan.paused.is_on() {
            Health::Paused
        } else if let Some(status) = statuses().find(stuck) {
            status.health.clone()
        } else if statuses().all(|status| matches!(status.health, Health::Idle)) {
            Health::Idle
        } else {
            Health::Up
        }
    }

    /// Starts no more events or retries until [`resume`](Self::resume). Those under way finish and
    /// are committed. The member keeps its partitions, and hands them over as usual.
    pub fn pause(&self) {
        self.plan.paused.set(true);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.plan.paused.set(false);
    }

    /// Drops the member's tasks where they stand, and waits until they are gone.
    pub(crate) async fn kill(self) {
        self.task.abort();
        for mut statuses in self.statuses().iter().cloned() {
            while statuses.changed().await.is_ok() {}
        }
        // The supervisors have gone, and their tasks follow.
        tokio::task::yield_now().await;
    }

    /// Waits until the member stops by itself: at an end that it was given, or because its stream
    /// was deleted. It is cancel-safe.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(orders: Stream<u64>) -> Result<()> {
    /// let sampling = orders.group("sample").limit(100).for_each(async |_| Ok(())).spawn();
    /// sampling.wait().await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`ready`](Self::ready). Also the failure of a partition that was parked at the stop,
    /// a last commit that failed, or [`TimedOut`](ErrorKind::TimedOut) if the drain cut work off.
    pub async fn wait(&self) -> Result<()> {
        self.milestones.ended.wait().await.clone()
    }

    /// Finishes the events that have started, commits, and leaves the group.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait).
    pub async fn shutdown(self) -> Result<()> {
        self.stop.token().cancel();
        self.wait().await
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("health", &self.health()).finish_non_exhaustive()
    }
}
