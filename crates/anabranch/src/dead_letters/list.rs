//! Reading the dead letters that are still to be dealt with.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use anabranch_core::backend::Note;
use anabranch_core::{Batch, Result};
use bytes::Bytes;

use super::format::{Record, restore};
use super::scan::settled_in_redrive;
use crate::Event;
use crate::companion::Companion;
use crate::event::Origin;
use crate::fetcher::{Fetch, Fetcher};
use crate::stream::SharedStream;

/// An event that a group has set aside, and why.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    event: Event<Bytes>,
    error: String,
    attempts: u32,
    set_aside_at: SystemTime,
}

impl DeadLetter {
    /// The event as it was stored: its key, headers, body, partition, offset and timestamp.
    pub fn event(&self) -> &Event<Bytes> {
        &self.event
    }

    /// The text of its last failure, cut to 3.5 KiB.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// How often it was tried, since it was first read or last redriven.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// When it became a dead letter.
    pub fn set_aside_at(&self) -> SystemTime {
        self.set_aside_at
    }
}

/// A group's dead letters, partition by partition; see [`Stream::dead_letters`](crate::Stream::dead_letters).
pub struct DeadLetters {
    letters: Option<Arc<SharedStream>>,
    group: String,
    partitions: Range<u32>,
    /// With the offsets to pass over.
    reading: Option<(Fetcher, BTreeSet<u64>)>,
    /// The dead letters, the same as events, and the indexes that are still to be returned.
    current: Option<(Batch, Batch, Range<usize>)>,
}

impl DeadLetters {
    pub(crate) async fn open(source: &SharedStream, group: &str) -> Result<Self> {
        source.check_group(group).await?;
        let letters = Companion::DeadLetters.open(source, group).await?;
        let partitions = 0..source.partitions();
        Ok(Self { letters, group: group.into(), partitions, reading: None, current: None })
    }

    /// The next one, or `None` after the last.
    ///
    /// # Errors
    ///
    /// If the dead letters cannot be read.
    pub async fn next(&mut self) -> Result<Option<DeadLetter>> {
        loop {
            if let Some(letter) = self.next_at_hand() {
                return Ok(Some(letter));
            }
            let Some(letters) = self.letters.as_ref().filter(|_| !self.partitions.is_empty())
            else {
                return Ok(None);
            };
            let partition = self.partitions.start;
            let (fetcher, _) = match &mut self.reading {
                Some(reading) => reading,
                none => none.insert(begin(letters, &self.group, partition).await?),
            };
            match fetcher.next().await.map_err(letters.locate(partition))? {
                Fetch::Events { batch, count } => {
                    self.current = Some((batch.clone(), restore(&batch), 0..count));
                }
                Fetch::Skipped => {}
                Fetch::End => (self.reading, self.partitions.start) = (None, partition + 1),
            }
        }
    }

    pub(crate) fn companion(&self) -> Option<&Arc<SharedStream>> {
        self.letters.as_ref()
    }

    fn next_at_hand(&mut self) -> Option<DeadLetter> {
        let ((letters, events, indexes), (_, settled)) =
            self.current.as_mut().zip(self.reading.as_ref())?;
        let index = indexes.find(|&index| !settled.contains(&letters.spans()[index].offset))?;
        let record = Record::parse(letters.headers(index));
        Some(DeadLetter {
            event: Origin::new(events, index).with(events.data().slice_ref(events.body(index))),
            error: record.as_ref().map_or("", |record| record.error).into(),
            attempts: record.map_or(0, |record| record.attempts),
            set_aside_at: letters.spans()[index].timestamp.into(),
        })
    }
}

async fn begin(
    letters: &Arc<SharedStream>,
    group: &str,
    partition: u32,
) -> Result<(Fetcher, BTreeSet<u64>)> {
    let note = async |note| {
        letters.backend.note(group, partition, note).await.map_err(letters.locate(partition))
    };
    let (from, generation) =
        (note(Note::Redriven).await?.unwrap_or(0), note(Note::Generation).await?);
    let bounds = letters.bounds(partition).await?;
    let settled =
        settled_in_redrive(letters, partition, generation.unwrap_or(u64::MAX), from).await?;
    Ok((Fetcher::between(letters, partition, from.max(bounds.first)..bounds.end).await?, settled))
}

impl fmt::Debug for DeadLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").field("group", &self.group).finish_non_exhaustive()
    }
}
