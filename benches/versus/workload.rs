//! The events that every contender gets.

use std::ops::Range;

use anabranch::{PartitionInfo, Stream};
use anyhow::{Result, ensure};

use crate::measure::Scale;
use crate::shared::cores;

pub(crate) const PARTITIONS: u32 = 8;

const KEYS: usize = 10_000;
const KEY_BYTES: usize = 10;

#[derive(Clone)]
pub(crate) struct Workload {
    count: usize,
    keys: Vec<[u8; KEY_BYTES]>,
    body: Vec<u8>,
}

impl Workload {
    pub(crate) fn generate(scale: Scale) -> Self {
        let mut dice = fastrand::Rng::with_seed(1);
        let keys = (0..KEYS).map(|_| std::array::from_fn(|_| dice.alphanumeric() as u8)).collect();
        Self {
            count: scale.events,
            keys,
            body: (0..scale.body_bytes).map(|_| dice.u8(..)).collect(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn check_count(&self, stored: u64) -> Result<()> {
        ensure!(stored == self.count as u64, "{stored} of {} events were stored", self.count);
        Ok(())
    }

    pub(crate) async fn check_stored_in<T: Send + 'static>(
        &self,
        stream: &Stream<T>,
    ) -> Result<()> {
        self.check_count(
            stream.describe().await?.partitions().iter().map(PartitionInfo::events).sum(),
        )
    }

    /// Each event's key and body.
    pub(crate) fn events(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.events_in(0..self.count)
    }

    /// The share of one core. It has all keys, as the senders of a service do.
    pub(crate) fn events_of(&self, core: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
        let [start, end] = [core, core + 1].map(|core| self.count * core / cores());
        self.events_in(start..end)
    }

    fn events_in(&self, numbers: Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        let keys = self.keys.iter().cycle().skip(numbers.start % KEYS).take(numbers.len());
        keys.map(|key| (&key[..], &self.body[..]))
    }

    /// Checks the sum of [`digest`] over all that was read.
    pub(crate) fn check_digests(&self, sum: u64) -> Result<()> {
        let wanted: u64 = self.events().map(|(key, body)| digest(key, body)).sum();
        ensure!(sum == wanted, "the events that were read add up to {sum}, not {wanted}");
        Ok(())
    }
}

/// A reader's work per event: the least that makes it look at both key and body.
#[inline]
pub(crate) fn digest(key: &[u8], body: &[u8]) -> u64 {
    let last = |bytes: &[u8]| u64::from(bytes.last().copied().unwrap_or(0));
    last(key) + last(body) + body.len() as u64
}
