//! Noticing that an exactly-once output stream was put back from a copy that is older than its source.
//!
//! The group's commit is then past outputs that are gone. To tell, an owner notes on the source now and
//! then how far its outputs have got.

use std::time::Duration;

use anabranch_core::backend::Note;
use anabranch_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::sequences::events_up_to;
use crate::failure::until_available;
use crate::runtime::TaskContext;

/// A note costs more than a commit, so it is written with few of them.
const NOTE_INTERVAL: Duration = Duration::from_secs(10);

const SUM_BITS: u32 = 48;
const SUM_MASK: u64 = (1 << SUM_BITS) - 1;

/// The value of [`Note::Published`], a stored format. The low bits are a sum over all output partitions
/// of the source offset that each has reached. The high bits are a hash of the generation and the output
/// streams, since sums compare only while those are the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Published(u64);

impl Published {
    fn is_behind(self, other: Self) -> bool {
        // The sums may have wrapped around.
        let shortfall = other.0.wrapping_sub(self.0) & SUM_MASK;
        self.0 >> SUM_BITS == other.0 >> SUM_BITS && (1..SUM_MASK / 2).contains(&shortfall)
    }
}

pub(crate) struct OutputCheck {
    hash: u64,
    /// The note, and when this owner wrote it.
    noted: Mutex<(Published, Option<Instant>)>,
}

impl TaskContext {
    /// Every outlet must have read its last sequence.
    pub(crate) async fn check_outputs(&self) -> Result<OutputCheck> {
        let (options, partition) = (&self.options, self.partition);
        let names = Vec::from_iter(options.outputs.streams.iter().map(|stream| stream.name()));
        let hash = xxh3_64_with_seed(names.join("\0").as_bytes(), self.generation().await?);
        let noted = until_available(|| {
            self.source.backend.note(&options.group, partition, Note::Published)
        });
        let noted = Published(noted.await?.unwrap_or(0));
        if self.published_under(hash).is_behind(noted) {
            let streams =
                names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" or ");
            let message = format!(
                "stream {streams} lacks outputs that the group has committed, and they will not be \
                 published again. It was put back from an older copy, repaired, or created anew. \
                 Only `anabranch backup` copies a source and its outputs at one instant"
            );
            tracing::warn!(
                "{}",
                options.locate(partition, Error::new(ErrorKind::Mismatch, message))
            );
        }
        Ok(OutputCheck { hash, noted: Mutex::new((noted, None)) })
    }

    fn published_under(&self, hash: u64) -> Published {
        let reached = self.outbox.last_sequences().into_iter().map(events_up_to);
        let sum = reached.fold(0, u64::wrapping_add);
        Published(hash & Note::MAX & !SUM_MASK | sum & SUM_MASK)
    }

    /// Notes how far the outputs have got, if that has changed. Unless `is_last`, it does so only now and then.
    pub(crate) async fn note_published(&self, is_last: bool) -> Result<()> {
        let Some(check) = &self.recall.outputs else { return Ok(()) };
        let (noted, noted_at) = *check.noted.lock();
        let published = self.published_under(check.hash);
        if published == noted
            || (!is_last && noted_at.is_some_and(|at| at.elapsed() < NOTE_INTERVAL))
        {
            return Ok(());
        }
        self.outbox.sync().await?;
        let (source, group) = (&self.source.backend, &self.options.group);
        source.set_note(group, self.partition, Note::Published, published.0).await?;
        *check.noted.lock() = (published, Some(Instant::now()));
        Ok(())
    }
}
