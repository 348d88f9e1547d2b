//! A stream's manifest: one frame, replaced whole when its retention changes.
//!
//! ```text
//! | id: u64 | partitions: u32 | partitioner: u8 | its name | durability: u8 | compression: u8 |
//! | segment bytes: u64 | max bytes: u64 | max age in ms: u64 |          a limit of 0 is no limit
//! ```

use std::time::Duration;

use anabranch_core::{Durability, MAX_PARTITIONS, PartitionerId};
use bytes::{Buf, BufMut};

use super::{Fault, compression, frame, get_name, put_name};
use crate::settings::{SEGMENT_BYTES, Settings};

const MAGIC: frame::Magic = b"ANBRstrm";

/// More than any manifest takes.
pub(crate) const MAX_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Manifest {
    /// Random, so that a stream differs from an earlier one of the same name.
    pub(crate) id: u64,
    pub(crate) partitions: u32,
    pub(crate) partitioner: PartitionerId,
    pub(crate) settings: Settings,
}

impl Manifest {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (partitioner, partitioner_name) = match &self.partitioner {
            PartitionerId::Xxh3 => (0, ""),
            PartitionerId::Murmur3 => (1, ""),
            PartitionerId::Custom(name) => (2, name.as_str()),
            // Nobody can ask for this one. It is only found on a broker.
            PartitionerId::BindingKey => (u8::MAX, ""),
        };
        let max_age = self.settings.max_age.unwrap_or_default().as_millis();
        frame::encode(MAGIC, |body| {
            body.put_u64_le(self.id);
            body.put_u32_le(self.partitions);
            body.put_u8(partitioner);
            put_name(body, partitioner_name);
            body.put_u8(self.settings.is_buffered().into());
            body.put_u8(compression::code(self.settings.compression));
            body.put_u64_le(self.settings.segment_bytes);
            body.put_u64_le(self.settings.max_bytes.unwrap_or(0));
            body.put_u64_le(u64::try_from(max_age).unwrap_or(u64::MAX));
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let mut body = frame::decode(MAGIC, bytes)?;
        let id = body.try_get_u64_le()?;
        let partitions = body.try_get_u32_le()?;
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Fault::Damaged("has an impossible partition count"));
        }
        let partitioner = match (body.try_get_u8()?, get_name(&mut body)?) {
            (0, _) => PartitionerId::Xxh3,
            (1, _) => PartitionerId::Murmur3,
            (2, name) => PartitionerId::Custom(name.into()),
            (code, _) => return Err(Fault::Newer(format!("partitioner {code}"))),
        };
        let limit = |value: u64| (value > 0).then_some(value);
        let settings = Settings {
            durability: match body.try_get_u8()? {
                0 => Durability::Synced,
                1 => Durability::Buffered,
                code => return Err(Fault::Newer(format!("durability {code}"))),
            },
            compression: compression::from_code(body.try_get_u8()?)?,
            segment_bytes: body.try_get_u64_le()?,
            max_bytes: limit(body.try_get_u64_le()?),
            max_age: limit(body.try_get_u64_le()?).map(Duration::from_millis),
        };
        if !SEGMENT_BYTES.contains(&settings.segment_bytes) {
            return Err(Fault::IMPOSSIBLE_NUMBER);
        }
        Ok(Self { id, partitions, partitioner, settings })
    }
}
