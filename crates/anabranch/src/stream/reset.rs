//! Moving a group's commits by hand.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::backend::{Lease, Membership, Note};
use anabranch_core::{Commit, Error, ErrorKind, Result, Start};
use futures_util::future::join_all;

use super::SharedStream;
use crate::companion::Companion;
use crate::state::Pointer;

/// With no other member, only the wait for an owner that has died can delay a lease.
const LONGEST_WAIT_FOR_LEASE: Duration = Duration::from_secs(10);

/// A reset of a group; see [`Stream::reset_group`](crate::Stream::reset_group).
#[must_use = "call preview() or apply()"]
pub struct Reset {
    stream: Arc<SharedStream>,
    group: String,
    to: Start,
    partition: Option<u32>,
}

/// What a [`Reset`] does to one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionReset {
    partition: u32,
    from: Option<u64>,
    to: u64,
    discards_state: bool,
}

impl PartitionReset {
    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The offset at which the group would have resumed, if it had a commit.
    pub fn from(&self) -> Option<u64> {
        self.from
    }

    /// The offset at which it resumes instead.
    pub fn to(&self) -> u64 {
        self.to
    }

    /// Whether the group has keyed state or open windows there. They are discarded.
    pub fn discards_state(&self) -> bool {
        self.discards_state
    }
}

impl Reset {
    pub(super) fn new(stream: &Arc<SharedStream>, group: String, to: Start) -> Self {
        Self { stream: Arc::clone(stream), group, to, partition: None }
    }

    /// Resets only this partition.
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// What [`apply`](Self::apply) would do now. It changes nothing, and members may be running.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if there is no such group, and
    /// [`InvalidInput`](ErrorKind::InvalidInput) for an offset past a partition's end.
    pub async fn preview(&self) -> Result<Vec<PartitionReset>> {
        let stream = &self.stream;
        stream.check_group(&self.group).await?;
        self.partition
            .iter()
            .try_for_each(|&only| stream.backend.layout().check_partition(only))?;
        let mut moves = Vec::new();
        for partition in self.partition.map_or(0..stream.partitions(), |only| only..only + 1) {
            moves.push(self.plan(partition).await.map_err(stream.locate(partition))?);
        }
        Ok(moves)
    }

    /// Moves the commits, and discards the partitions' state. An exactly-once pipeline then publishes
    /// the outputs of whatever it reads, also if it has published them before.
    ///
    /// # Errors
    ///
    /// [`InUse`](ErrorKind::InUse) while the group has a member, and as for
    /// [`preview`](Self::preview).
    pub async fn apply(self) -> Result<Vec<PartitionReset>> {
        self.preview().await?;
        if self.stream.backend.has_members(&self.group).await? {
            return Err(self.in_use());
        }
        let mut membership = self.stream.backend.join(&self.group).await?;
        let mut leases = BTreeMap::new();
        let outcome = async {
            self.take_all(&mut *membership, &mut leases).await?;
            let moves = self.preview().await?;
            let letters = Companion::DeadLetters.open(&self.stream, &self.group).await?;
            for planned in &moves {
                let writing = self.write(&*leases[&planned.partition], letters.as_deref(), planned);
                writing.await.map_err(self.stream.locate(planned.partition))?;
            }
            Ok(moves)
        };
        let outcome = outcome.await;
        drop(membership);
        join_all(leases.values().map(|lease| lease.release())).await;
        outcome
    }

    async fn plan(&self, partition: u32) -> Result<PartitionReset> {
        let backend = &self.stream.backend;
        let to =
            backend.resolve(partition, self.to).await?.max(backend.first_offset(partition).await?);
        let end = backend.bounds(partition).await?.end;
        if matches!(self.to, Start::Offset(wanted) if wanted > end) {
            return Err(Error::invalid(format!("offset {to} is past its end, {end}")));
        }
        let from = backend.committed(&self.group, partition).await?.map(|commit| commit.resume_at);
        let discards_state = Pointer::read(&self.stream, &self.group, partition).await?.is_some();
        Ok(PartitionReset { partition, from, to, discards_state })
    }

    async fn take_all(
        &self,
        membership: &mut dyn Membership,
        leases: &mut BTreeMap<u32, Box<dyn Lease>>,
    ) -> Result<()> {
        leases.extend(
            membership.initial_leases().into_iter().map(|lease| (lease.partition(), lease)),
        );
        while leases.len() < self.stream.partitions() as usize {
            let waiting = tokio::time::timeout(LONGEST_WAIT_FOR_LEASE, membership.next_lease());
            let lease = waiting.await.map_err(|_| self.in_use())??;
            leases.insert(lease.partition(), lease);
        }
        Ok(())
    }

    /// The generation goes first. Under the old one, a replay's outputs would be dropped as duplicates.
    async fn write(
        &self,
        lease: &dyn Lease,
        letters: Option<&SharedStream>,
        &PartitionReset { partition, to, discards_state, .. }: &PartitionReset,
    ) -> Result<()> {
        let (backend, group) = (&self.stream.backend, &self.group);
        for stream in letters.into_iter().chain([&*self.stream]) {
            stream
                .backend
                .set_note(group, partition, Note::Generation, Note::random_value())
                .await?;
        }
        if backend.note(group, partition, Note::Skip).await?.is_some() {
            backend.set_note(group, partition, Note::Skip, 0).await?;
        }
        if discards_state {
            Pointer::clear(&self.stream, group, partition).await?;
        }
        lease.reset(Commit { resume_at: to }).await
    }

    fn in_use(&self) -> Error {
        let (group, stream) = (&self.group, self.stream.name());
        Error::new(
            ErrorKind::InUse,
            format!("group {group:?} of stream {stream:?} has members; stop them first"),
        )
    }
}

impl fmt::Debug for Reset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reset")
            .field("group", &self.group)
            .field("to", &self.to)
            .finish_non_exhaustive()
    }
}
