//! How a stream is laid out and stored.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::choice::choose;
use crate::{ByteSize, Error, PartitionerId, Result};

const DEFAULT_SEGMENT_BYTES: u64 = 64 << 20;
const MIN_AGE: Duration = Duration::from_secs(1);

/// Retention removes whole segments, so by default a size limit is split into this many.
const SEGMENTS_PER_LIMIT: u64 = 8;

/// What a confirm means.
///
/// It parses from `synced` and `buffered`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// use anabranch::Durability;
///
/// client.stream("clicks").durability(Durability::Buffered).create().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// The event is on the disk, and survives a loss of power. Only the embedded log offers this.
    #[default]
    Synced,
    /// The event survives a killed process. The embedded log syncs it within a second; RabbitMQ has
    /// it on a majority of the replicas, and leaves syncing to the operating system.
    Buffered,
}

/// How batches of events are compressed.
///
/// It parses from `none`, `lz4` and `zstd`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// use anabranch::Compression;
///
/// client.stream("logs").compression(Compression::Zstd).create().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// With LZ4, the faster.
    Lz4,
    /// With Zstandard, the smaller.
    Zstd,
}

impl FromStr for Durability {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose(text, "durability", &[Self::Synced, Self::Buffered])
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Synced => "synced",
            Self::Buffered => "buffered",
        })
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose(text, "compression", &[Self::None, Self::Lz4, Self::Zstd])
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// Storage settings. `None` is the backend's default when asked for, and "no limit" or "unknown"
/// when reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StorageSettings {
    /// The size above which a partition loses its oldest segments.
    pub max_bytes: Option<u64>,
    /// The age above which events are removed.
    pub max_age: Option<Duration>,
    /// The size at which a segment is sealed.
    pub segment_bytes: Option<u64>,
    /// What a confirm means.
    pub durability: Option<Durability>,
    /// How batches are compressed.
    pub compression: Option<Compression>,
    /// How many nodes keep a copy of each partition.
    pub replicas: Option<u32>,
}

/// New limits for a stream. `None` leaves one as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewLimits {
    /// The size limit of each partition, or none.
    pub max_bytes: Option<Option<u64>>,
    /// The age limit of events, or none.
    pub max_age: Option<Option<Duration>>,
    /// The size of the segments that are still to be written.
    pub segment_bytes: Option<u64>,
}

impl NewLimits {
    /// The settings after the change. A new size limit lowers the segment size to the usual one.
    pub fn applied_to(self, now: StorageSettings) -> StorageSettings {
        let usual = self.max_bytes.flatten().map(StorageSettings::usual_segment_bytes);
        let is_too_large = usual.is_some_and(|usual| Some(usual) < now.segment_bytes);
        StorageSettings {
            max_bytes: self.max_bytes.unwrap_or(now.max_bytes),
            max_age: self.max_age.unwrap_or(now.max_age),
            segment_bytes: self.segment_bytes.or(now.segment_bytes.filter(|_| !is_too_large)),
            ..now
        }
    }
}

impl StorageSettings {
    /// The segment size that goes with a size limit, if the backend allows it.
    fn usual_segment_bytes(max_bytes: u64) -> u64 {
        (max_bytes / SEGMENTS_PER_LIMIT).min(DEFAULT_SEGMENT_BYTES)
    }

    /// Checks retention against the segment sizes that a backend allows, and gives the size to use.
    pub fn check_retention(&self, allowed: RangeInclusive<u64>) -> Result<u64> {
        let (min, max, size) = (*allowed.start(), *allowed.end(), ByteSize::from);
        let usual = Self::usual_segment_bytes(self.max_bytes.unwrap_or(u64::MAX));
        let segment_bytes = self.segment_bytes.unwrap_or(usual.max(min));
        if !allowed.contains(&segment_bytes) {
            return Err(Error::invalid(format!(
                "a segment size of {} is outside the limits of {} to {}",
                size(segment_bytes),
                size(min),
                size(max)
            )));
        }
        if let Some(limit) = self.max_bytes.filter(|&limit| limit < segment_bytes) {
            return Err(Error::invalid(format!(
                "a size limit of {} is below the segment size of {}, and retention removes only \
                 whole segments",
                size(limit),
                size(segment_bytes)
            )));
        }
        if let Some(age) = self.max_age.filter(|&age| age < MIN_AGE) {
            return Err(Error::invalid(format!(
                "an age limit of {age:?} is below the minimum of {MIN_AGE:?}"
            )));
        }
        Ok(segment_bytes)
    }
}

/// What a new stream should be like.
#[derive(Clone, Debug)]
pub struct StreamOptions {
    /// From 1 to [`MAX_PARTITIONS`](crate::MAX_PARTITIONS).
    pub partitions: u32,
    /// `None` is the backend's default.
    pub partitioner: Option<PartitionerId>,
    /// How events are stored.
    pub storage: StorageSettings,
}

/// What an existing stream is like.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamLayout {
    /// The stream's name.
    pub name: String,
    /// How many partitions it has.
    pub partitions: u32,
    /// The partitioner that it was created with.
    pub partitioner: PartitionerId,
    /// How events are stored.
    pub storage: StorageSettings,
    /// [`MAX_EVENT_BYTES`](crate::MAX_EVENT_BYTES), or less if the backend is set up that way.
    pub max_event_bytes: usize,
}

impl StreamLayout {
    /// Refuses a partition number that the stream does not have.
    pub fn check_partition(&self, partition: u32) -> Result<()> {
        if partition < self.partitions {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "stream {:?} has no partition {partition}; it has partitions 0 to {}",
            self.name,
            self.partitions - 1
        )))
    }
}
