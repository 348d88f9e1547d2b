//! Moving a group's commits by hand.

use std::fmt;
use std::sync::Arc;

use anabranch_core::backend::{Lease, Note};
use anabranch_core::{Commit, Error, Result, Start};

use super::group_lock::GroupLock;
use crate::state::SnapshotPointer;
use crate::stream::{Companion, SharedStream, StoredPlan};

/// A reset of a group; see [`Stream::reset_group`](crate::Stream::reset_group).
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// use anabranch::Start;
///
/// # orders.group("billing").for_each(async |_| Ok(())).run_to_end().await?;
/// orders.reset_group("billing", Start::First).apply().await?;
/// assert_eq!(orders.describe_group("billing").await?[0].lag(), 1);
/// # Ok(())
/// # }
/// ```
#[must_use = "call preview() or apply()"]
pub struct Reset {
    stream: Arc<SharedStream>,
    group: String,
    to: Start,
    partition: Option<u32>,
}

/// What a [`Reset`] does to one partition.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// use anabranch::Start;
///
/// # orders.group("billing").for_each(async |_| Ok(())).run_to_end().await?;
/// for change in orders.reset_group("billing", Start::First).preview().await? {
///     assert_eq!((change.old_offset(), change.new_offset()), (Some(1), 0));
/// }
/// # Ok(())
/// # }
/// ```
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
    pub fn old_offset(&self) -> Option<u64> {
        self.from
    }

    /// The offset at which it resumes instead.
    pub fn new_offset(&self) -> u64 {
        self.to
    }

    /// Whether the group has keyed state or open windows there. They are discarded.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(reset: Reset) -> Result<()> {
    /// if !reset.preview().await?.iter().any(|change| change.discards_state()) {
    ///     reset.apply().await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn discards_state(&self) -> bool {
        self.discards_state
    }
}

impl Reset {
    pub(super) fn new(stream: &Arc<SharedStream>, group: String, to: Start) -> Self {
        Self { stream: Arc::clone(stream), group, to, partition: None }
    }

    /// Resets only this partition. A group with a [repartition](crate::Pipeline::repartition) refuses that.
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// What [`apply`](Self::apply) would do now. It changes nothing, and members may be running.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such group, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for an offset past a partition's end.
    pub async fn preview(&self) -> Result<Vec<PartitionReset>> {
        let stream = &self.stream;
        self.stored_plan().check_exists().await?;
        if self.partition.is_some() && self.stored_plan().has_steps().await? {
            return Err(Error::invalid(format!(
                "group {:?} has a repartition, whose later steps mix all partitions; reset it whole",
                self.group
            )));
        }
        let mut moves = Vec::new();
        for partition in stream.one_or_all(self.partition)? {
            moves.push(self.plan(partition).await.map_err(stream.locate(partition))?);
        }
        Ok(moves)
    }

    /// Moves the commits, and discards the partitions' state. An exactly-once pipeline then publishes
    /// the outputs of whatever it reads, also if it has published them before.
    ///
    /// It also discards all later steps, with their state, their dead letters and the events on their
    /// way to them. After a reset of all partitions, the group may run with other steps.
    ///
    /// # Errors
    ///
    /// [`InUse`](crate::ErrorKind::InUse) while the group has a member, and as for
    /// [`preview`](Self::preview).
    pub async fn apply(self) -> Result<Vec<PartitionReset>> {
        self.preview().await?;
        let lock = GroupLock::begin(&self.stream, &self.group).await?;
        let writing = async {
            let moves = self.preview().await?;
            let letters = Companion::DeadLetters.open(&self.stream, &self.group).await?;
            if self.partition.is_none() {
                self.stored_plan().remove_steps().await?;
            }
            for planned in &moves {
                let lease = &*lock.leases[&planned.partition];
                let writing = self.write(lease, letters.as_deref(), planned);
                writing.await.map_err(self.stream.locate(planned.partition))?;
            }
            if self.partition.is_none() {
                self.stored_plan().finish_reset().await?;
            }
            Ok(moves)
        };
        let outcome = writing.await;
        lock.end(outcome).await
    }

    fn stored_plan(&self) -> StoredPlan<'_> {
        StoredPlan { source: &self.stream, group: &self.group }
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
        let discards_state =
            SnapshotPointer::read(&self.stream, &self.group, partition).await?.is_some();
        Ok(PartitionReset { partition, from, to, discards_state })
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
        for note in [Note::Skip, Note::SkipOutputs, Note::FailedOutput, Note::Clock, Note::Closed] {
            if backend.note(group, partition, note).await?.is_some() {
                backend.set_note(group, partition, note, 0).await?;
            }
        }
        if discards_state {
            SnapshotPointer::clear(&self.stream, group, partition).await?;
        }
        lease.reset(Commit { resume_at: to }).await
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
