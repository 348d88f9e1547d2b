//! An open stream, from which producers, readers and groups start.

mod builder;
mod describe;
mod shared;

use std::fmt;
use std::sync::Arc;

use anabranch_core::{Result, Start};

pub use self::builder::StreamBuilder;
pub use self::describe::{GroupPartition, PartitionInfo, StreamInfo};
pub(crate) use self::shared::SharedStream;
use crate::codec::StreamCodec;
use crate::{Pipeline, ProducerBuilder, ReaderBuilder, Stages, pipeline};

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
    pub fn group<N: Into<String>>(&self, name: N) -> Pipeline<impl Stages<Item = T> + use<T, N>> {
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
