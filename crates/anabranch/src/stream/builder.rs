//! Creating and opening streams.

use std::fmt;
use std::sync::Arc;

use anabranch_core::backend::OpenStream;
use anabranch_core::{
    Age, ByteSize, Compression, Durability, Error, ErrorKind, MAX_PARTITIONS, NameKind,
    Partitioner, Result, StorageSettings, StreamOptions,
};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Stream;
use super::companion;
use super::shared::{ForeignMessages, SharedClient, SharedStream};
use crate::Codec;
use crate::codec::{Bincode, Json, StreamCodec};

const DEFAULT_PARTITIONS: u32 = 8;

/// What a stream should be like. It ends in [`create`](Self::create) or [`open`](Self::open).
///
/// Storage settings count only when the stream is new. The codec is not stored at all.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// use std::time::Duration;
///
/// let week = Duration::from_hours(7 * 24);
/// client.stream("orders").partitions(16).max_age(week).max_bytes(1 << 30).create().await?;
///
/// let orders = client.stream("orders").json::<u64>().open().await?;
/// assert_eq!(orders.partitions(), 16);
/// # Ok(())
/// # }
/// ```
#[must_use = "call create() or open()"]
pub struct StreamBuilder<T = Bytes> {
    wanted: Wanted,
    codec: StreamCodec<T>,
}

struct Wanted {
    client: SharedClient,
    name: String,
    partitions: Option<u32>,
    partitioner: Option<Partitioner>,
    storage: StorageSettings,
    foreign: ForeignMessages,
}

impl StreamBuilder {
    pub(crate) fn new(client: SharedClient, name: String) -> Self {
        let (storage, foreign) = Default::default();
        let wanted = Wanted { client, name, partitions: None, partitioner: None, storage, foreign };
        Self { wanted, codec: StreamCodec::raw() }
    }
}

impl<T> StreamBuilder<T> {
    /// The number of partitions, from 1 to [`MAX_PARTITIONS`]; 8 by default. It never changes, and
    /// it is the most members that a group can keep busy.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.wanted.partitions = Some(partitions);
        self
    }

    /// How keys are placed on partitions; by default [`Partitioner::xxh3`] on the embedded log,
    /// and [`Partitioner::murmur3`] on RabbitMQ.
    pub fn partitioner(mut self, partitioner: Partitioner) -> Self {
        self.wanted.partitioner = Some(partitioner);
        self
    }

    /// Removes a partition's oldest segments while it is larger than this, read or not.
    pub fn max_bytes(mut self, size: impl Into<ByteSize>) -> Self {
        self.wanted.storage.max_bytes = Some(size.into().bytes());
        self
    }

    /// Removes a segment once all its events are older than this, read or not.
    pub fn max_age(mut self, age: impl Into<Age>) -> Self {
        self.wanted.storage.max_age = Some(age.into().into());
        self
    }

    /// The size of a segment, the unit that retention removes: from 1 KiB to 4 GiB, or on RabbitMQ
    /// from 64 KiB to 2 GiB. The default is 64 MiB, or an eighth of [`max_bytes`](Self::max_bytes)
    /// if that is less; RabbitMQ uses its own for a stream with no retention.
    pub fn segment_bytes(mut self, size: impl Into<ByteSize>) -> Self {
        self.wanted.storage.segment_bytes = Some(size.into().bytes());
        self
    }

    /// What a confirm means; [`Durability::Synced`] by default on the embedded log. RabbitMQ offers
    /// only [`Durability::Buffered`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.wanted.storage.durability = Some(durability);
        self
    }

    /// How the embedded log compresses batches; not at all by default. For RabbitMQ, compression is
    /// an option of the [URL](crate::Client::connect).
    pub fn compression(mut self, compression: Compression) -> Self {
        self.wanted.storage.compression = Some(compression);
        self
    }

    /// How many RabbitMQ nodes keep a copy of each partition, the leader included; all of them by
    /// default. The embedded log refuses more than one.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(client: Client) -> Result<()> {
    /// client.stream("orders").replicas(3).segment_bytes(256 << 20).create().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.wanted.storage.replicas = Some(replicas);
        self
    }

    /// Events that are read with no key take the value of this header as theirs. It is for messages
    /// from other RabbitMQ clients, whose properties arrive as headers.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(client: Client) -> Result<()> {
    /// let invoices = client.stream("invoices").key_header("customer").open().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn key_header(mut self, name: impl Into<String>) -> Self {
        self.wanted.foreign.key_header = Some(name.into());
        self
    }

    /// A RabbitMQ message that is not AMQP 1.0 is read as an event whose body is all its bytes, with
    /// no key and no headers. Python's rstream sends such messages when it is given plain bytes.
    /// By default they fail with [`Decode`](ErrorKind::Decode).
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(client: Client) -> Result<()> {
    /// let readings = client.stream("readings").allow_non_amqp().json::<f64>().open().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn allow_non_amqp(mut self) -> Self {
        self.wanted.foreign.allows_non_amqp = true;
        self
    }

    /// Bodies are JSON. It has no number for NaN or infinity, so sending one fails with
    /// [`Encode`](ErrorKind::Encode).
    pub fn json<U: Serialize + DeserializeOwned + 'static>(self) -> StreamBuilder<U> {
        self.codec(Json)
    }

    /// Bodies are bincode 2 in its standard configuration. That is faster and smaller than JSON,
    /// but stored events stop decoding when the type's fields change.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(client: Client) -> Result<()> {
    /// let readings = client.stream("readings").bincode::<(u32, f64)>().create().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn bincode<U: Serialize + DeserializeOwned + 'static>(self) -> StreamBuilder<U> {
        self.codec(Bincode)
    }

    /// Bodies are plain bytes. This is the default.
    pub fn bytes(self) -> StreamBuilder<Bytes> {
        StreamBuilder { wanted: self.wanted, codec: StreamCodec::raw() }
    }

    /// Bodies are whatever `codec` makes of them.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(client: Client, protobuf: impl Codec<u64>) -> Result<()> {
    /// let orders = client.stream("orders").codec(protobuf).open().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn codec<U: 'static>(self, codec: impl Codec<U>) -> StreamBuilder<U> {
        StreamBuilder { wanted: self.wanted, codec: StreamCodec::new(codec) }
    }

    /// Creates the stream, or opens it if it exists. Processes that race get the same stream.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a setting out of range or a bad name. A name
    /// has up to [`MAX_NAME_BYTES`](crate::MAX_NAME_BYTES) ASCII letters, digits, `-`, `_` and `.`,
    /// and starts with a letter or a digit.
    ///
    /// [`Mismatch`](ErrorKind::Mismatch) if the stream exists with another partition count or
    /// partitioner than was asked for.
    pub async fn create(self) -> Result<Stream<T>> {
        let opened = self.wanted.create().await?;
        Ok(Stream { shared: self.wanted.accept(opened)?, codec: self.codec })
    }

    /// Opens the stream, and creates nothing.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound), or [`Mismatch`](ErrorKind::Mismatch) as for
    /// [`create`](Self::create).
    pub async fn open(self) -> Result<Stream<T>> {
        let opened = match self.wanted.client.backend.open(&self.wanted.name).await {
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                return Err(self.wanted.name_others(missing).await);
            }
            opened => opened?,
        };
        Ok(Stream { shared: self.wanted.accept(opened)?, codec: self.codec })
    }
}

impl Wanted {
    /// Adds some of the streams that do exist, if the user may list them.
    async fn name_others(&self, missing: Error) -> Error {
        const MOST_NAMES: usize = 10;
        let mut names = self.client.backend.list().await.unwrap_or_default();
        names.retain(|name| companion::source_of(name).is_none());
        let more = match names.len() {
            0 => return missing,
            1..=MOST_NAMES => String::new(),
            count => format!(" and {} more", count - MOST_NAMES),
        };
        names.truncate(MOST_NAMES);
        Error::new(ErrorKind::NotFound, format!("{missing}; there are {names:?}{more}"))
    }

    async fn create(&self) -> Result<Arc<dyn OpenStream>> {
        NameKind::Stream.check(&self.name)?;
        self.partitioner.iter().try_for_each(Partitioner::check_name)?;
        let partitions = self.partitions.unwrap_or(DEFAULT_PARTITIONS);
        let created = if self.storage.replicas == Some(0) {
            Err(Error::invalid("0 replicas were asked for; the leader counts as one"))
        } else if (1..=MAX_PARTITIONS).contains(&partitions) {
            let partitioner = self.partitioner.as_ref().map(|partitioner| partitioner.id().clone());
            let options = StreamOptions { partitions, partitioner, storage: self.storage };
            self.client.backend.create(&self.name, &options).await
        } else {
            Err(Error::invalid(format!(
                "{partitions} partitions were asked for; a stream has from 1 to {MAX_PARTITIONS}"
            )))
        };
        created.map_err(|error| error.context(format_args!("cannot create stream {:?}", self.name)))
    }

    fn accept(self, opened: Arc<dyn OpenStream>) -> Result<Arc<SharedStream>> {
        let layout = opened.layout();
        let mismatch = |has: String| {
            Err(Error::new(
                ErrorKind::Mismatch,
                format!("stream {:?} exists with {has}", self.name),
            ))
        };
        if let Some(wanted) = self.partitions.filter(|&wanted| wanted != layout.partitions) {
            return mismatch(format!("a partition count of {}, not {wanted}", layout.partitions));
        }
        let partitioner = match self.partitioner {
            None => Partitioner::recorded(layout.partitioner.clone()),
            Some(wanted) if *wanted.id() == layout.partitioner => wanted,
            Some(wanted) => {
                return mismatch(format!("the partitioner {}, not {wanted}", layout.partitioner));
            }
        };
        Ok(Arc::new(SharedStream::new(self.client, opened, partitioner, self.foreign)))
    }
}

impl<T> fmt::Debug for StreamBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Wanted { name, partitions, partitioner, storage, .. } = &self.wanted;
        f.debug_struct("StreamBuilder")
            .field("name", name)
            .field("partitions", partitions)
            .field("partitioner", partitioner)
            .field("storage", storage)
            .finish_non_exhaustive()
    }
}
