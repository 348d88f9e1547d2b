//! Producers and members under load, while they, the nodes and the links fail at random.
//!
//! The faults follow from a seed, which `ANABRANCH_CHAOS_SEED` changes, but where they land does
//! not. So a run that fails keeps its history and its actors' logs.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod backup;
mod checker;
mod cluster;
mod stage;
mod troupe;
mod viewer;

use std::time::Duration;

use anabranch::Durability;
use anabranch_testkit::broker::Signal;
use anabranch_testkit::{Link, bounded, enter_network_namespace, is_long_run};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::backup::DATA_DIR;
use crate::checker::Backend;
use crate::cluster::Cluster;
use crate::stage::Stage;
use crate::troupe::Blow;

fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(
        std::env::var("ANABRANCH_CHAOS_SEED").map_or(1, |n| n.parse().unwrap()),
    )
}

async fn harm_processes(durability: Durability) {
    let (mut rng, scratch) = (seeded(), tempfile::tempdir().unwrap());
    let url_of = |scratch: &TempDir| format!("file:{}/{DATA_DIR}", scratch.path().display());
    let url = url_of(&scratch);
    let stage =
        Stage::set(scratch, &url, |stream| stream.durability(durability).segment_bytes(16 << 10))
            .await;
    let (faults, faults_per_backup) = if is_long_run() { (1000, 40) } else { (30, 7) };
    let mut backups = Vec::new();
    for fault in 1..=faults {
        if fault % faults_per_backup == 0 {
            backups.push(tokio::spawn(backup::take(url.clone(), stage.history.clone())));
        }
        let blow = match rng.u8(..4) {
            // Long enough for the others to take the member's heartbeat for stale.
            _ if fault % 100 == 0 => Blow::Freeze(Duration::from_secs(6)),
            0 => Blow::Freeze(Duration::from_millis(rng.u64(..600))),
            1 => Blow::Terminate,
            _ => Blow::Kill,
        };
        stage.troupe.strike(blow, &mut rng).await;
        sleep(Duration::from_millis(rng.u64(..300))).await;
    }
    let mut copies = Vec::new();
    for backup in backups {
        copies.push(bounded(backup).await.unwrap());
    }
    let (summary, backup_count) = (stage.finish(Backend::Embedded).await, copies.len());
    for scratch in copies {
        let url = url_of(&scratch);
        Stage::resume(scratch, &url).await.finish(Backend::Embedded).await;
    }
    println!("{durability:?}: {faults} faults, {backup_count} backups; {summary}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_embedded_log_keeps_its_promises_when_synced() {
    harm_processes(Durability::Synced).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_embedded_log_keeps_its_promises_when_buffered() {
    harm_processes(Durability::Buffered).await;
}

#[derive(Clone, Copy)]
enum Fault {
    Process(Blow),
    /// Between all clients and one node, for a while.
    Link(Link),
    KillNode,
    RollingRestart,
}

/// Twice the heartbeat is when a connection counts as lost, so some of these end before, some after.
fn a_round_of_faults(rng: &mut fastrand::Rng) -> Vec<Fault> {
    let freezes = [rng.u64(..1500), rng.u64(3000..6000)].map(Duration::from_millis);
    let blows =
        [Blow::Kill, Blow::Kill, Blow::Terminate].into_iter().chain(freezes.map(Blow::Freeze));
    let links = [Link::Down, Link::Silent, Link::OneWay].map(Fault::Link);
    let mut faults =
        Vec::from_iter(blows.map(Fault::Process).chain(links).chain([Fault::KillNode]));
    rng.shuffle(&mut faults);
    faults
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_cluster_of_its_own_keeps_its_promises() {
    if !enter_network_namespace() {
        return;
    }
    let (mut rng, mut cluster, mut faults) = (seeded(), Cluster::start().await, Vec::new());
    let scratch = tempfile::tempdir().unwrap();
    let stage = Stage::set(scratch, &cluster.url(), |stream| stream.replicas(3)).await;
    for round in 0..if is_long_run() { 15 } else { 1 } {
        faults.extend(a_round_of_faults(&mut rng));
        faults.extend((round % 5 == 2).then_some(Fault::RollingRestart));
    }
    for &fault in &faults {
        let (node, outage) = (rng.usize(..3), Duration::from_millis(rng.u64(..5000)));
        match fault {
            Fault::Process(blow) => stage.troupe.strike(blow, &mut rng).await,
            Fault::Link(link) => cluster.break_link(node, link, outage),
            Fault::KillNode => cluster.end_node(node, Signal::Kill, outage).await,
            Fault::RollingRestart => {
                for node in 0..3 {
                    cluster.end_node(node, Signal::Stop, Duration::ZERO).await;
                }
            }
        }
        sleep(Duration::from_millis(rng.u64(..4000))).await;
    }
    cluster.heal().await;
    println!("RabbitMQ: {} faults; {}", faults.len(), stage.finish(Backend::RabbitMq).await);
}
