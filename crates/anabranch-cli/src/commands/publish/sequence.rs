//! The sequences and producer names of `--producer NAME`. Both are stored, so neither may change.
//!
//! ```text
//! | the record's number, from 1: 38 bits | checksum of the records up to it: 26 bits |
//! ```
//!
//! A backend stores a partition's last sequence together with the events, and keeps it through
//! retention. So a rerun can tell whether its input is the same with no other state.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::input::Record;

const CHECKSUM_BITS: u32 = 26;
const CHECKSUM_MASK: u64 = (1 << CHECKSUM_BITS) - 1;
/// One less than would fit, since RabbitMQ does not take the highest `u64`.
const MAX_NUMBER: u64 = (u64::MAX >> CHECKSUM_BITS) - 1;
const ODD_MULTIPLIER: u64 = 0x9e37_79b1;

/// Leaves room for the longest suffix within the limit on names.
const NAME_PREFIX_CHARS: usize = 64;

/// A record's number and checksum. The default is the sequence before the first record.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Sequence(pub(super) u64);

impl Sequence {
    pub(super) fn number(self) -> u64 {
        self.0 >> CHECKSUM_BITS
    }

    /// The sequence of `record`, which follows the one that has this sequence.
    pub(super) fn next(self, record: &Record<'_>) -> Result<Self> {
        ensure!(self.number() < MAX_NUMBER, "--producer numbers at most {MAX_NUMBER} records");
        // Each step can be undone, so equal records never make unequal checksums equal again.
        let mixed = (self.0 ^ hash(record)).wrapping_mul(ODD_MULTIPLIER) & CHECKSUM_MASK;
        let checksum = mixed ^ (mixed >> (CHECKSUM_BITS / 2));
        Ok(Self(((self.number() + 1) << CHECKSUM_BITS) | checksum))
    }
}

/// Covers all that is stored of a record, and what chooses its partition. Each sort of part has its
/// own tag.
fn hash(record: &Record<'_>) -> u64 {
    let mut hash = xxh3_64(record.body);
    let mut add = |tag: u64, part: &[u8]| hash = xxh3_64_with_seed(part, hash ^ tag);
    match (record.key, record.partition) {
        (Some(key), _) => add(1, key),
        (None, Some(partition)) => add(2, &partition.to_le_bytes()),
        (None, None) => {}
    }
    for (name, value) in record.headers {
        add(3, name.as_bytes());
        add(4, value.as_bytes());
    }
    hash
}

/// The producer for the records of one `source` partition, or else for the whole input.
///
/// It is not `name` itself, since these sequences are huge: a program that went on to use the name
/// would have all its events dropped as duplicates.
pub(super) fn producer_name(name: &str, source: Option<u32>) -> String {
    let whole = format!("{name:.NAME_PREFIX_CHARS$}.publish-{:016x}", xxh3_64(name.as_bytes()));
    match source {
        Some(source) => format!("{whole}-{source}"),
        None => whole,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_sequences_keep_their_values() {
        let headers = [("trace".into(), "4bf9".into())];
        let records = [
            Record { body: b"one", ..Record::default() },
            Record { key: Some(b"ada"), headers: &headers, partition: Some(5), body: b"two" },
            Record { partition: Some(5), ..Record::default() },
        ];
        let mut last = Sequence::default();
        let sequences = records.map(|record| {
            last = last.next(&record).unwrap();
            last.0
        });
        assert_eq!(sequences, [0x070f_87dc, 0x0b3e_9e02, 0x0f8f_3a25]);
    }

    #[test]
    fn stored_names_keep_their_values_and_fit_the_limit() {
        assert_eq!(producer_name("load", None), "load.publish-d275dd5c2776b066");
        let longest = producer_name(&"x".repeat(anabranch::MAX_NAME_BYTES), Some(127));
        assert_eq!(longest, format!("{}.publish-c90984ffdf50ce42-127", "x".repeat(64)));
        assert!(longest.len() <= anabranch::MAX_NAME_BYTES);
    }

    #[test]
    fn numbers_end_before_they_would_wrap() {
        let last = Sequence((MAX_NUMBER - 1) << CHECKSUM_BITS).next(&Record::default()).unwrap();
        assert_eq!(last.number(), (1 << 38) - 2);
        assert!(last.next(&Record::default()).is_err());
    }
}
