//! An open stream, from which producers, readers and groups start.

mod builder;
mod delete_group;
pub(crate) mod describe;
mod mirror;
mod reset;
mod retention;
mod seizure;
mod shared;
mod verify;

use std::fmt;
use std::sync::Arc;

use anabranch_core::{Result, Start};

pub use self::builder::StreamBuilder;
pub use self::describe::{GroupPartition, PartitionInfo, StreamInfo};
pub use self::reset::{PartitionReset, Reset};
pub use self::retention::RetentionChange;
pub(crate) use self::shared::SharedStream;
use self::verify::Treatment;
pub use self::verify::{Damage, Verification};
use crate::codec::StreamCodec;
use crate::{
    DeadLetters, Pipeline, ProducerBuilder, ReaderBuilder, Relay, Source, dead_letters, pipeline,
};

/// A stream whose bodies hold values of type `T`. Clones are cheap.
///
/// [`Client::stream`](crate::Client::stream) creates or opens one.
pub struct Stream<T> {
    pub(crate) shared: Arc<SharedStream>,
    pub(crate) codec: StreamCodec<T>,
}

impl<T: Send + 'static> Stream<T> {
    /// The stream's name.
    pub fn name(&self) -> &str {
        self.shared.name()
    }

    /// How many partitions it has. They are numbered from 0.
    pub fn partitions(&self) -> u32 {
        self.shared.partitions()
    }

    /// Starts a [`Producer`](crate::Producer), once it is awaited.
    pub fn producer(&self) -> ProducerBuilder<T> {
        ProducerBuilder::new(self.clone())
    }

    /// Starts a [`Reader`](crate::Reader), once it is awaited. It is in no group and commits
    /// nothing.
    pub fn reader(&self, start: Start) -> ReaderBuilder<T> {
        ReaderBuilder::new(self.clone(), start)
    }

    /// Begins the pipeline of one member of the consumer group `name`.
    pub fn group(&self, name: impl Into<String>) -> Pipeline<Source<T>> {
        pipeline::begin(self, name.into())
    }

    /// The stream's settings, and what each partition holds.
    ///
    /// # Errors
    ///
    /// If the stream was deleted or cannot be read.
    pub async fn describe(&self) -> Result<StreamInfo> {
        describe::stream(&self.shared).await
    }

    /// The names of the stream's groups, sorted.
    ///
    /// # Errors
    ///
    /// If the stream was deleted or cannot be read.
    pub async fn groups(&self) -> Result<Vec<String>> {
        self.shared.backend.groups().await
    }

    /// A group's commit and lag on each partition. The group needs no running member.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if no member has ever joined the group.
    pub async fn describe_group(&self, name: &str) -> Result<Vec<GroupPartition>> {
        describe::group(&self.shared, name).await
    }

    /// Reads the dead letters that the group has not handled in a redrive.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such group.
    pub async fn dead_letters(&self, group: &str) -> Result<DeadLetters> {
        DeadLetters::open(&self.shared, group).await
    }

    /// Sends the group's dead letters back to it, and to no other group. It returns how many there
    /// are, and does not wait.
    ///
    /// Each partition's owner handles them once the events that it has started are finished, or
    /// when there next is one, and holds the partition's other events meanwhile. One that fails again becomes a new dead
    /// letter. Calling this twice delivers none twice.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such group, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if it has both state and exactly-once output.
    pub async fn redrive(&self, group: &str) -> Result<u64> {
        dead_letters::redrive(&self.shared, group).await
    }

    /// Has the group set one event aside as a dead letter, whether it has dead letters or not. That
    /// resumes a partition that is parked on the event or keeps retrying it. It does not wait.
    ///
    /// A partition stores one such order, so a later one replaces one that its owner has not yet seen.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such group, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such event or the group is
    /// past it.
    pub async fn skip(&self, group: &str, partition: u32, offset: u64) -> Result<()> {
        dead_letters::skip(&self.shared, group, partition, offset).await
    }

    /// Begins to move a group to another position, back or forth.
    pub fn reset_group(&self, group: impl Into<String>, to: Start) -> Reset {
        Reset::new(&self.shared, group.into(), to)
    }

    /// Deletes a group with its commits, dead letters and state. Its name can then be used afresh.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) if there is no such group, and
    /// [`InUse`](crate::ErrorKind::InUse) while it has a member.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        delete_group::delete_group(&self.shared, group).await
    }

    /// Begins to change the limits of a stream on the embedded log.
    pub fn change_retention(&self) -> RetentionChange {
        RetentionChange::new(&self.shared)
    }

    /// Reads and checksums all events, and the groups' commits, dead letters and state. Producers and
    /// members go on meanwhile. On RabbitMQ it reads one replica, up to its first damage.
    ///
    /// # Errors
    ///
    /// If something cannot be read at all. Damage is no error, but part of the answer.
    pub async fn verify(&self) -> Result<Verification> {
        verify::treat(&self.shared, Treatment::Verify).await
    }

    /// Moves what [`verify`](Self::verify) finds in the embedded log's segments to a folder
    /// `damaged` beside them, and **gives up the events in it**. Whoever reads past them is told as
    /// of events that retention removed.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on RabbitMQ, and as for `verify`.
    pub async fn repair(&self) -> Result<Verification> {
        verify::treat(&self.shared, Treatment::Repair).await
    }

    /// A pipeline that copies every event to `dest` exactly once, with its key, headers and body, and
    /// in the order of each key. `dest` may be on another backend, and have other partitions.
    ///
    /// It runs as a [group](Relay::group) that is named for `dest`, so it goes on where it stopped, and
    /// several members share the work.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the two are one stream.
    pub async fn mirror_to<U>(&self, dest: &Stream<U>) -> Result<Relay> {
        mirror::mirror(&self.shared, &dest.shared).await
    }
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), codec: self.codec.clone() }
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("name", &self.shared.name())
            .field("partitions", &self.shared.partitions())
            .finish()
    }
}
