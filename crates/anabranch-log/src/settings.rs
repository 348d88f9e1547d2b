//! A stream's storage settings, with the defaults filled in.

use std::time::Duration;

use anabranch_core::{ByteSize, Compression, Durability, Error, Result, StorageSettings};

/// The free space below which appends are refused, unless the log is told otherwise.
pub const DEFAULT_MIN_FREE_BYTES: u64 = 64 << 20;

const DEFAULT_SEGMENT_BYTES: u64 = 64 << 20;
const MIN_SEGMENT_BYTES: u64 = 1 << 10;
const MAX_SEGMENT_BYTES: u64 = 4 << 30;
const MIN_AGE: Duration = Duration::from_secs(1);

/// Retention removes whole segments, so by default a size limit is split into this many.
const SEGMENTS_PER_LIMIT: u64 = 8;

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
        let segment_bytes = asked.segment_bytes.unwrap_or_else(|| {
            let share = asked.max_bytes.map_or(u64::MAX, |limit| limit / SEGMENTS_PER_LIMIT);
            share.clamp(MIN_SEGMENT_BYTES, DEFAULT_SEGMENT_BYTES)
        });
        let size = ByteSize::from;
        if !(MIN_SEGMENT_BYTES..=MAX_SEGMENT_BYTES).contains(&segment_bytes) {
            return Err(Error::invalid(format!(
                "a segment size of {} is outside the limits of {} to {}",
                size(segment_bytes),
                size(MIN_SEGMENT_BYTES),
                size(MAX_SEGMENT_BYTES)
            )));
        }
        if let Some(limit) = asked.max_bytes.filter(|&limit| limit < segment_bytes) {
            return Err(Error::invalid(format!(
                "a size limit of {} is below the segment size of {}, and retention removes only \
                 whole segments",
                size(limit),
                size(segment_bytes)
            )));
        }
        if let Some(age) = asked.max_age.filter(|&age| age < MIN_AGE) {
            return Err(Error::invalid(format!(
                "an age limit of {age:?} is below the minimum of {MIN_AGE:?}"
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
        }
    }
}
