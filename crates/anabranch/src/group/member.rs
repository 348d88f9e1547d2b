//! A member's task: join, give each lease an owner, and stop them all in the end.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anabranch_core::backend::{Lease, Membership};
use anabranch_core::{Error, ErrorKind, Result, Start};
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::end_offsets::EndOffsets;
use super::{Work, supervisor};
use crate::context::{EventLimit, Options};
use crate::failure::until_available;

/// How often a member that has done its own part looks at the other members' commits.
const GOAL_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a member's owners share.
pub(super) struct Member {
    pub(super) options: Arc<Options>,
    pub(super) work: Work,
    pub(super) goal: Option<EndOffsets>,
    pub(super) limit: Option<Arc<EventLimit>>,
    /// For a start that depends on the moment: what it stood for just before joining.
    starts: Option<Vec<u64>>,
    pub(super) statuses: watch::Sender<Statuses>,
    /// For each partition whose lease was lost, and not gained again: the commit that this cost.
    pub(super) lost_commits: parking_lot::Mutex<BTreeMap<u32, Error>>,
    /// Held by each partition's owner. A lost lease may be granted again before its owner has ended.
    pub(super) turns: Vec<Mutex<()>>,
    pub(super) failed_start: OnceLock<Error>,
    pub(super) stop: CancellationToken,
    /// Lets owners go past the goal's ends. Two members whose ends differ could otherwise each hold
    /// a partition that the other waits for.
    pub(super) go_on: CancellationToken,
}

/// The partitions that a member holds.
pub(super) type Statuses = BTreeMap<u32, Status>;

#[derive(Clone)]
pub(super) enum Status {
    Starting,
    Busy,
    Idle,
    Stuck(Error),
    /// At the goal, and committed.
    Done,
    Parked(Error),
}

impl Status {
    pub(super) fn failure(&self) -> Option<Error> {
        match self {
            Self::Parked(error) => Some(error.clone()),
            _ => None,
        }
    }
}

pub(super) async fn run(
    options: Arc<Options>,
    work: Work,
    stop: CancellationToken,
    statuses: watch::Sender<Statuses>,
    on_ready: impl Fn(Result<()>),
) -> Result<()> {
    let Some(joined) =
        stop.run_until_cancelled(Member::join(options, work, stop.clone(), statuses)).await
    else {
        return Ok(());
    };
    let (member, mut membership) = joined?;
    let mut owners = Owners { member: Arc::clone(&member), tasks: JoinSet::new(), outcome: Ok(()) };
    membership.initial_leases().into_iter().for_each(|lease| owners.spawn(lease));

    let served = tokio::select! {
        () = stop.cancelled() => Ok(()),
        error = owners.keep_taking(&mut *membership) => Err(member.options.name_group(error)),
        reached = async {
            member.wait_until_all(|status| !matches!(status, Status::Starting)).await;
            on_ready(member.failed_start.get().cloned().map_or(Ok(()), Err));
            member.reach_goal().await
        } => reached,
    };
    stop.cancel();
    let outage = member.options.stream.backend.outage();
    // Leaving first lets the others take each partition as soon as it is released.
    drop(membership);
    let drained = owners.finish().await;
    // With the backend in reach, the partitions' new owners have made up for these.
    let lost =
        outage.and_then(|cause| Some(member.lost_commits.lock().pop_first()?.1.caused_by(cause)));
    served.and(drained).and(lost.map_or(Ok(()), Err))
}

impl Member {
    async fn join(
        options: Arc<Options>,
        work: Work,
        stop: CancellationToken,
        statuses: watch::Sender<Statuses>,
    ) -> Result<(Arc<Self>, Box<dyn Membership>)> {
        options.check()?;
        let stream = &options.stream;
        stream.backend.start_retention();
        let joining = async {
            let (goal, starts) = (EndOffsets::fix(&options).await?, fix_starts(&options).await?);
            Ok((goal, starts, stream.backend.join(&options.group).await?))
        };
        let (goal, starts, membership) =
            joining.await.map_err(|error| options.name_group(error))?;
        stream.report_storage();
        let member = Self {
            limit: options.limit.map(|events| Arc::new(EventLimit::new(events, stop.clone()))),
            statuses,
            lost_commits: parking_lot::Mutex::default(),
            turns: (0..stream.partitions()).map(|_| Mutex::new(())).collect(),
            failed_start: OnceLock::new(),
            go_on: CancellationToken::new(),
            options,
            work,
            goal,
            starts,
            stop,
        };
        Ok((Arc::new(member), membership))
    }

    /// Where a partition with no commit starts.
    pub(super) async fn start_of(&self, partition: u32) -> Result<u64> {
        match self.starts.as_ref().and_then(|starts| starts.get(partition as usize)) {
            Some(&offset) => Ok(offset),
            None => self.options.stream.backend.resolve(partition, self.options.start).await,
        }
    }

    async fn wait_until_all(&self, holds: impl Fn(&Status) -> bool) {
        let mut statuses = self.statuses.subscribe();
        let _ = statuses.wait_for(|statuses| statuses.values().all(&holds)).await;
    }

    async fn reach_goal(&self) -> Result<()> {
        let Some(goal) = &self.goal else { return std::future::pending().await };
        loop {
            self.wait_until_all(|status| matches!(status, Status::Done | Status::Parked(_))).await;
            if self.is_reached(goal).await? {
                return Ok(());
            }
            self.go_on.cancel();
            tokio::time::sleep(GOAL_POLL_INTERVAL).await;
        }
    }

    /// A parked partition is an error at once. Members that each had one would otherwise wait for
    /// each other for ever.
    async fn is_reached(&self, goal: &EndOffsets) -> Result<bool> {
        self.statuses.borrow().values().find_map(Status::failure).map_or(Ok(()), Err)?;
        for partition in 0..self.options.stream.partitions() {
            let status = self.statuses.borrow().get(&partition).cloned();
            match status {
                Some(Status::Done) => {}
                Some(_) => return Ok(false),
                None => {
                    match until_available(|| goal.is_reached_elsewhere(&self.options, partition))
                        .await
                    {
                        Ok(true) => {}
                        Ok(false) => return Ok(false),
                        Err(error) => return Err(self.options.locate(partition, error)),
                    }
                }
            }
        }
        Ok(true)
    }
}

async fn fix_starts(options: &Options) -> Result<Option<Vec<u64>>> {
    if matches!(options.start, Start::First | Start::Offset(_)) {
        return Ok(None);
    }
    let mut starts = Vec::new();
    for partition in 0..options.stream.partitions() {
        starts.push(options.stream.resolve(partition, options.start).await?);
    }
    Ok(Some(starts))
}

struct Owners {
    member: Arc<Member>,
    tasks: JoinSet<Result<()>>,
    /// The first failure.
    outcome: Result<()>,
}

impl Owners {
    fn spawn(&mut self, lease: Box<dyn Lease>) {
        self.member.statuses.send_modify(|statuses| {
            statuses.insert(lease.partition(), Status::Starting);
        });
        self.tasks.spawn(supervisor::own(Arc::clone(&self.member), lease));
    }

    /// Returns only with the error that has ended the membership.
    async fn keep_taking(&mut self, membership: &mut dyn Membership) -> Error {
        loop {
            tokio::select! {
                lease = membership.next_lease() => match lease {
                    Ok(lease) => self.spawn(lease),
                    Err(error) => return error,
                },
                Some(ended) = self.tasks.join_next() => self.note(ended),
            }
        }
    }

    fn note(&mut self, ended: Result<Result<()>, JoinError>) {
        let outcome = ended.unwrap_or_else(|cause| {
            self.member.stop.cancel();
            Err(Error::new(ErrorKind::Closed, "a partition's task was cut off").caused_by(cause))
        });
        if self.outcome.is_ok() {
            self.outcome = outcome;
        }
    }

    async fn finish(mut self) -> Result<()> {
        while let Some(ended) = self.tasks.join_next().await {
            self.note(ended);
        }
        self.outcome
    }
}
