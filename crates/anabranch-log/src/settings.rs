//! A stream's storage settings, with the defaults filled in.

use std::ops::RangeInclusive;
use std::time::Duration;

use anabranch_core::{Compression, Durability, Error, Result, StorageSettings};

/// The free space below which appends are refused, unless the log is told otherwise.
pub const DEFAULT_MIN_FREE_BYTES: u64 = 64 << 20;

pub(crate) const SEGMENT_BYTES: RangeInclusive<u64> = 1 << 10..=4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) max_bytes: Option<u64>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) segment_bytes: u64,
    pub(crate) durability: Durability,
    pub(crate) compression: Compression,
}

impl Settings {
    pub(crate) fn resolve(asked: StorageSettings) -> Result<Self> {
        let segment_bytes = asked.check_retention(SEGMENT_BYTES)?;
        if let Some(replicas @ 2..) = asked.replicas {
            return Err(Error::invalid(format!(
                "{replicas} replicas were asked for, and the embedded log keeps one copy"
            )));
        }
        Ok(Self {
            max_bytes: asked.max_bytes,
            max_age: asked.max_age,
            segment_bytes,
            durability: asked.durability.unwrap_or_default(),
            compression: asked.compression.unwrap_or_default(),
        })
    }

    pub(crate) fn has_retention(&self) -> bool {
        self.max_bytes.is_some() || self.max_age.is_some()
    }

    pub(crate) fn has_lower_limit_than(&self, other: &Self) -> bool {
        self.max_bytes.unwrap_or(u64::MAX) < other.max_bytes.unwrap_or(u64::MAX)
            || self.max_age.unwrap_or(Duration::MAX) < other.max_age.unwrap_or(Duration::MAX)
    }

    pub(crate) fn is_buffered(&self) -> bool {
        self.durability == Durability::Buffered
    }
}

impl From<Settings> for StorageSettings {
    fn from(settings: Settings) -> Self {
        Self {
            max_bytes: settings.max_bytes,
            max_age: settings.max_age,
            segment_bytes: Some(settings.segment_bytes),
            durability: Some(settings.durability),
            compression: Some(settings.compression),
            replicas: None,
        }
    }
}
