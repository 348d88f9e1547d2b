//! Holding all of a group's partitions, so that no member can while the group is changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Lease, Membership};
use anabranch_core::{Error, ErrorKind, Result};
use futures_util::future::join_all;

use crate::stream::{OtherSteps, SharedStream, StoredPlan};

/// With no other member, only the wait for an owner that has died can delay a lease.
const LONGEST_WAIT_FOR_LEASE: Duration = Duration::from_secs(10);

pub(crate) struct GroupLock {
    membership: Box<dyn Membership>,
    pub(crate) leases: BTreeMap<u32, Box<dyn Lease>>,
}

impl GroupLock {
    /// It disturbs no member: if there is one, it fails.
    pub(crate) async fn begin(stream: &Arc<SharedStream>, group: &str) -> Result<Self> {
        let in_use = || in_use(stream, group);
        if stream.backend.has_members(group).await? {
            return Err(in_use());
        }
        let mut membership = stream.backend.join(group).await?;
        let leases =
            membership.initial_leases().into_iter().map(|lease| (lease.partition(), lease));
        let mut lock = Self { leases: leases.collect(), membership };
        while lock.leases.len() < stream.partitions() as usize {
            let waiting =
                tokio::time::timeout(LONGEST_WAIT_FOR_LEASE, lock.membership.next_lease());
            match waiting.await.unwrap_or_else(|_| Err(in_use())) {
                Ok(lease) => drop(lock.leases.insert(lease.partition(), lease)),
                Err(error) => return lock.end(Err(error)).await,
            }
        }
        Ok(lock)
    }

    /// As [`begin`](Self::begin) on the first step, if no other step has a member either.
    pub(crate) async fn begin_with_steps(plan: StoredPlan<'_>) -> Result<(Self, OtherSteps<'_>)> {
        let others = OtherSteps::find(plan).await?;
        if others.have_members().await? {
            return Err(in_use(plan.source, plan.group));
        }
        Ok((Self::begin(plan.source, plan.group).await?, others))
    }

    pub(crate) async fn end<T>(self, outcome: Result<T>) -> Result<T> {
        drop(self.membership);
        join_all(self.leases.values().map(|lease| lease.release())).await;
        outcome
    }
}

fn in_use(stream: &SharedStream, group: &str) -> Error {
    let message =
        format!("group {group:?} of stream {:?} has members; stop them first", stream.name());
    Error::new(ErrorKind::InUse, message)
}
