//! One of the broker's streams, as a partition.

mod bounds;
mod delivery;
mod reader;
mod writer;

use std::sync::Arc;

use anabranch_core::backend::Note;
use anabranch_core::{Commit, Error, Result};
use parking_lot::Mutex;

use self::bounds::KnownBounds;
use crate::address::Address;
use crate::connection::{Connection, Role, Slot, unavailable};
use crate::names;
use crate::offsets::Offsets;
use crate::retry::Attempts;
use crate::topology::Topology;
use crate::wire::Position;

pub(crate) struct Partition {
    pub(crate) topology: Arc<Topology>,
    pub(crate) index: u32,
    known_bounds: Mutex<Option<KnownBounds>>,
}

impl Partition {
    pub(crate) fn new(topology: &Arc<Topology>, index: u32) -> Arc<Self> {
        Arc::new(Self { topology: Arc::clone(topology), index, known_bounds: Mutex::default() })
    }

    /// The name of the broker's stream.
    pub(crate) fn name(&self) -> &str {
        &self.topology.partitions[self.index as usize]
    }

    pub(crate) async fn committed(&self, group: &str) -> Result<Option<Commit>> {
        let asking = || async {
            Offsets::new(&*self.connect(Role::Control).await?, self.name()).committed(group).await
        };
        self.topology.patiently(asking).await
    }

    /// The generation goes first. With the old one, a new group's outputs would be dropped.
    pub(crate) async fn delete_group(&self, group: &str) -> Result<()> {
        for note in Note::of_a_source() {
            let name = names::group_note(group, note);
            if self.note(&name).await?.is_some() {
                let fresh = if note == Note::Generation { Note::random_value() } else { 0 };
                self.keep_note(&name, fresh).await?;
            }
        }
        let deleting = || async {
            Offsets::new(&*self.connect(Role::Control).await?, self.name())
                .delete_commit(group)
                .await
        };
        self.topology.patiently(deleting).await
    }

    pub(crate) async fn note(&self, name: &str) -> Result<Option<u64>> {
        let asking = || async {
            Offsets::new(&*self.connect(Role::Control).await?, self.name()).note(name).await
        };
        self.topology.patiently(asking).await
    }

    pub(crate) async fn keep_note(&self, name: &str, value: u64) -> Result<()> {
        let storing = || async {
            Offsets::new(&*self.connect(Role::Control).await?, self.name())
                .keep_note(name, value)
                .await
        };
        self.topology.patiently(storing).await
    }

    /// To the leader if it can be reached, since only it knows at once what is confirmed. Any node
    /// forwards events, and any replica serves readers.
    pub(crate) async fn connect(&self, role: Role) -> Result<Arc<Connection>> {
        let (cluster, placement) =
            (&self.topology.cluster, self.topology.placement(self.index).await?);
        let leader = placement.leader.as_ref().ok_or_else(|| self.leaderless())?;
        let holders = || std::iter::once(leader).chain(&placement.replicas);
        let (mut failure, mut detour, mut unidentified) = (None, None, None);
        for node in holders() {
            match cluster.connect(role, node).await {
                Ok(found)
                    if role == Role::Publish || holders().any(|node| *node == found.terms.node) =>
                {
                    return Ok(found);
                }
                Ok(found) if cluster.is_unidentified(&found) => {
                    unidentified = unidentified.or(Some(found));
                }
                Ok(elsewhere) => detour = Some(elsewhere.terms.address.clone()),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        // Such a node may well have a replica, and refuses a subscription if it has none.
        unidentified.ok_or_else(|| failure.unwrap_or_else(|| self.out_of_reach(leader, detour)))
    }

    /// A lock is a single active consumer that reads nothing. The slot holds it from its activation
    /// until it is dropped.
    pub(crate) async fn queue_for_lock(&self, name: &str) -> Result<Slot> {
        let slot = self.reserve(Role::Control).await?;
        let properties = [("single-active-consumer", "true"), ("name", name)];
        slot.subscribe(Position::Next, false, &properties).await.map(|()| slot)
    }

    pub(crate) async fn reserve(&self, role: Role) -> Result<Slot> {
        loop {
            // Another partition may have taken the connection's last slot.
            if let Some(slot) = self.connect(role).await?.reserve(self.name()) {
                return Ok(slot);
            }
        }
    }

    /// Pauses before a task's next try, or ends the task with an error.
    pub(crate) async fn retry(&self, attempts: &mut Attempts<'_>, error: Error) -> Result<()> {
        self.topology.doubt();
        attempts.failed(error).await
    }

    fn leaderless(&self) -> Error {
        unavailable(format!(
            "{:?} has no leader; a majority of its replicas must be up",
            self.name()
        ))
    }

    fn out_of_reach(&self, leader: &Address, detour: Option<Address>) -> Error {
        let detour = detour
            .map_or_else(String::new, |address| format!(", and {address} leads to no replica"));
        let message =
            format!("{:?} is on the node {leader}, which is out of reach{detour}", self.name());
        self.topology
            .cluster
            .why_unreachable(leader)
            .into_iter()
            .fold(unavailable(message), Error::caused_by)
    }
}
