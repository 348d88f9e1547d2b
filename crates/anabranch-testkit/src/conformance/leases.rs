//! What the backend traits promise of leases, where the runtime would hide a breach.

use anabranch_core::Commit;
use anabranch_core::backend::{Lease, LeaseState, Membership};

use crate::{Rig, eventually};

async fn join(rig: &Rig) -> Box<dyn Membership> {
    rig.process().backend.open(rig.name()).await.unwrap().join("g").await.unwrap()
}

async fn take(membership: &mut dyn Membership, count: usize) -> Vec<Box<dyn Lease>> {
    let mut leases = membership.initial_leases();
    while leases.len() < count {
        leases.push(membership.next_lease().await.unwrap());
    }
    leases
}

pub async fn a_commit_never_moves_back(rig: &Rig) {
    rig.create(1).await;
    let mut membership = join(rig).await;
    let lease = take(&mut *membership, 1).await.remove(0);
    assert_eq!(lease.committed().await.unwrap(), None);
    for (resume_at, stored) in [(0, 0), (20, 20), (10, 20)] {
        lease.commit(Commit { resume_at }).await.unwrap();
        assert_eq!(lease.committed().await.unwrap(), Some(Commit { resume_at: stored }));
    }
}

pub async fn a_revoked_lease_may_commit_and_a_released_one_may_not(rig: &Rig) {
    rig.create(2).await;
    let mut first = join(rig).await;
    let leases = take(&mut *first, 2).await;
    let mut second = join(rig).await;
    let revoked = || leases.iter().find(|lease| *lease.state().borrow() == LeaseState::Revoked);
    eventually("a revocation", async || revoked().is_some()).await;

    let old = revoked().unwrap();
    old.commit(Commit { resume_at: 5 }).await.unwrap();
    old.release().await;
    let new = take(&mut *second, 1).await.remove(0);
    old.commit(Commit { resume_at: 9 }).await.unwrap_err();
    assert_eq!(new.partition(), old.partition());
    assert_eq!(new.committed().await.unwrap(), Some(Commit { resume_at: 5 }));
}
