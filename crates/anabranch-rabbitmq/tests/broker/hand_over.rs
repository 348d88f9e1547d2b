//! The broker's own ways of handing a partition over.

use anabranch_core::backend::{Lease, LeaseState, Membership};
use anabranch_testkit::*;
use futures_util::FutureExt;

use crate::rig;

async fn join(rig: &Rig) -> Box<dyn Membership> {
    rig.process().backend.open(rig.name()).await.unwrap().join("g").await.unwrap()
}

async fn lease_on(
    membership: &mut dyn Membership,
    partition: u32,
    others: &mut Vec<Box<dyn Lease>>,
) -> Box<dyn Lease> {
    others.extend(membership.initial_leases());
    loop {
        if let Some(found) = others.iter().position(|lease| lease.partition() == partition) {
            return others.remove(found);
        }
        others.push(membership.next_lease().await.unwrap());
    }
}

async fn revoked(lease: &dyn Lease) {
    lease.state().wait_for(|&state| state == LeaseState::Revoked).await.unwrap();
}

/// RabbitMQ 4.2 activates nobody here.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_partition_comes_back_when_its_successor_has_left_during_the_drain() {
    let (rig, mut held) = (rig(), Vec::new());
    rig.create(2).await;
    let mut stayer = join(&rig).await;
    let lease = lease_on(&mut *stayer, 1, &mut held).await;
    let visitor = rig.open().await.group("g").for_each(Seen::default().handler()).spawn();
    visitor.ready().await.unwrap();
    revoked(&*lease).await;
    visitor.shutdown().await.unwrap();
    // A commit gives the broker time to note that the visitor has gone.
    lease.commit(anabranch_core::Commit { resume_at: 0 }).await.unwrap();
    lease.release().await;

    let again = bounded(lease_on(&mut *stayer, 1, &mut held)).await;
    assert_eq!(*again.state().borrow(), LeaseState::Held);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn the_successor_waits_for_the_drain_however_many_members_join() {
    let (rig, mut held) = (rig(), Vec::new());
    rig.create(6).await;
    let mut first = join(&rig).await;
    let lease = lease_on(&mut *first, 5, &mut held).await;
    lease.commit(anabranch_core::Commit { resume_at: 0 }).await.unwrap();
    let mut later = [join(&rig).await, join(&rig).await];
    revoked(&*lease).await;
    for membership in &mut later {
        assert!(
            membership.initial_leases().is_empty()
                && membership.next_lease().now_or_never().is_none()
        );
    }
    lease.commit(anabranch_core::Commit { resume_at: 3 }).await.unwrap();
    lease.release().await;

    let successor = bounded(lease_on(&mut *later[1], 5, &mut Vec::new())).await;
    assert_eq!(successor.committed().await.unwrap().unwrap().resume_at, 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn members_that_join_at_once_get_even_shares() {
    let (rig, seen) = (rig(), Seen::default());
    rig.create(12).await;
    let (processes, mut streams) = ([(); 3].map(|()| rig.process()), Vec::new());
    for process in &processes {
        streams.push(process.open().await);
    }
    let _members: Vec<_> =
        streams.iter().map(|stream| stream.group("g").for_each(seen.handler()).spawn()).collect();
    let holds_four =
        |process: &Process| process.metric("anabranch_partition_active", &[]) == Some(4.0);
    eventually("four partitions each", async || processes.iter().all(holds_four)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn more_partitions_than_a_connection_has_ids_for_all_work() {
    let rig = rig();
    let stream = rig.create(260).await;
    let producer = stream.producer().await.unwrap();
    for value in 0..260 {
        producer.event(&value).partition(value as u32).send().await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(run_to_end(&stream, "g").await.sorted(), numbers(0..260));
}
