//! Noticing that a source was put back from a copy that is older than its outputs or its state.
//!
//! New events then get offsets that other events had before. Sequences come from offsets, so the
//! output streams would drop the new events' outputs as duplicates. And a checkpoint would resume
//! past events that it has never seen.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::backend::{Fetched, Note};
use anabranch_core::{Error, ErrorKind, Result, Timestamp};

use super::partition_writer::PartitionWriter;
use super::sequences::is_of_event_from;
use crate::context::PartitionContext;
use crate::failure::until_available;
use crate::runtime::TaskContext;
use crate::stream::SharedStream;

const FINDING: &str = "its exactly-once outputs include some of events that the stream does not \
                       have, as when it was put back from an older copy";

#[derive(Default)]
pub(crate) struct SourceCheck {
    /// No stored output can be of an event from this offset on.
    first_new_offset: Option<u64>,
    /// Whether [`Note::CopyEnd`] holds that offset.
    is_noted: AtomicBool,
    /// Where a reset should go, if not to the event whose output would be dropped.
    reset_to: Option<u64>,
}

/// The way on for a group whose source has reused the offsets from `offset` on.
fn reset_advice(source: &SharedStream, group: &str, partition: u32, offset: u64) -> String {
    format!(
        "restore everything from one `anabranch backup`, or go on with `anabranch group reset {} \
         {group} --partition {partition} --to {offset}`, which discards the partition's state. If \
         nothing was put back, the clock has stepped back just before a crash, and that reset \
         repeats the outputs from that offset on",
        source.name()
    )
}

/// Fails if a checkpoint has taken in other events at `offsets` than the source has now. They are
/// those from the commit up to the checkpoint.
pub(crate) async fn check_source_has(
    context: &PartitionContext,
    offsets: Range<u64>,
    checkpointed_at: Option<Timestamp>,
) -> Result<()> {
    let (source, partition) = (&context.options.stream, context.partition);
    if offsets.is_empty() {
        return Ok(());
    }
    let first_new = first_offset_after(source, partition, checkpointed_at, offsets.start).await?;
    let Some(first_new) = first_new.filter(|&first_new| first_new < offsets.end) else {
        return Ok(());
    };
    let message = format!(
        "it has taken in events up to offset {} that the stream does not have, as when the stream \
         was put back from an older copy, so new events would be left out; {}",
        offsets.end - 1,
        reset_advice(source, &context.options.group, partition, first_new)
    );
    Err(Error::new(ErrorKind::Mismatch, message))
}

/// The first offset whose event cannot have caused something that was stored at `time`, since it
/// came later or is still to come. `None` on a broker. Events below `finished` are known to be older.
async fn first_offset_after(
    source: &SharedStream,
    partition: u32,
    time: Option<Timestamp>,
    finished: u64,
) -> Result<Option<u64>> {
    let since = |time| source.backend.first_offset_since(partition, Timestamp(time));
    let newer = match time {
        // If finished events seem newer too, it is the clock that has gone back.
        Some(time) => since(time.0.saturating_add(1)).await?.filter(|&newer| newer >= finished),
        None => None,
    };
    if newer.is_some() { Ok(newer) } else { since(u64::MAX).await }
}

impl TaskContext {
    /// `newest` is the outlet with the highest stored sequence, and that sequence.
    pub(crate) async fn check_source(
        &self,
        newest: Option<(&PartitionWriter, u64)>,
    ) -> Result<SourceCheck> {
        let (source, partition) = (&self.source.backend, self.partition);
        let noted =
            until_available(|| source.note(&self.options.group, partition, Note::CopyEnd)).await?;
        let mut first_new_offset = noted.and_then(|end| end.checked_sub(1));
        // After a clean stop, no stored output is of an event that is still to be read.
        let replayed =
            newest.filter(|&(_, last)| is_of_event_from(last, self.progress.resume_at()));
        if let Some((writer, last)) = replayed {
            let (noted, stored) =
                (first_new_offset, writer.last_sequence_time(&self.source).await?);
            if let (Some(end), Some(stored)) = (noted, &stored)
                && self.had_event_from(end, *stored.start()).await?
            {
                // A program that does not know the note has stored new outputs, and left it there.
                first_new_offset = None;
            }
            if first_new_offset.is_none() {
                first_new_offset = self.find_reused_offset(last, stored).await?;
            }
            if first_new_offset != noted {
                // The next owner could no longer tell, once events have come or the commit has moved.
                self.note_copy_end(first_new_offset.map_or(0, |offset| offset + 1)).await?;
            }
            // With state, sequences can run ahead of offsets, so only a new event gives certainty.
            if first_new_offset.is_some_and(|offset| is_of_event_from(last, offset))
                && self.options.state.is_none()
            {
                self.warn_of_source("the partition will be parked at its first new output");
            }
        }
        let reset_to = match first_new_offset {
            Some(offset) => self.offset_to_reset_to(offset).await?,
            None => None,
        };
        Ok(SourceCheck { first_new_offset, is_noted: first_new_offset.is_some().into(), reset_to })
    }

    async fn offset_to_reset_to(&self, first_new_offset: u64) -> Result<Option<u64>> {
        let options = &self.options;
        if self.is_redrive() {
            // The reused offsets are the dead letters'. Any reset gives those a new generation too.
            let reading = || options.stream.backend.committed(&options.group, self.partition);
            return Ok(Some(until_available(reading).await?.map_or(0, |commit| commit.resume_at)));
        }
        // New events with no output yet are in the state, which a reset discards.
        Ok(options.state.as_ref().map(|_| first_new_offset))
    }

    /// Whether the source had an event at `offset` or later by `time`.
    async fn had_event_from(&self, offset: u64, time: Timestamp) -> Result<bool> {
        let end = self.source.bounds(self.partition).await?.end;
        let (mut reader, mut position) =
            (self.source.backend.reader(self.partition, offset).await?, offset);
        while position < end {
            match reader.next().await? {
                Fetched::Overtaken { resumed_at, .. } => position = resumed_at,
                Fetched::Batch(batch) => {
                    return Ok(batch.spans().first().is_some_and(|span| span.timestamp <= time));
                }
            }
        }
        Ok(false)
    }

    /// An output is stored after its event. So no event that is newer than the last output can have one.
    async fn find_reused_offset(
        &self,
        last: u64,
        stored: Option<RangeInclusive<Timestamp>>,
    ) -> Result<Option<u64>> {
        let (source, partition) = (&self.source, self.partition);
        let (stored_by, finished) = (stored.map(|times| *times.end()), self.progress.resume_at());
        let first_new = first_offset_after(source, partition, stored_by, finished).await?;
        // A broker's replica may be behind, so its end is no reason to stop.
        if first_new.is_none()
            && is_of_event_from(last, until_available(|| source.bounds(partition)).await?.end)
        {
            self.warn_of_source("new events will be dropped as duplicates; reset the group");
        }
        Ok(first_new.filter(|&first_new| is_of_event_from(last, first_new)))
    }

    fn warn_of_source(&self, consequence: &str) {
        let finding = Error::new(ErrorKind::Mismatch, format!("{FINDING}; {consequence}"));
        tracing::warn!("{}", self.options.locate(self.partition, finding));
    }

    /// Fails if the output streams would drop a new event's output.
    #[inline]
    pub(crate) fn check_not_taken_for_duplicate(
        &self,
        position: u64,
        sequence: Option<u64>,
    ) -> Result<()> {
        let is_new = self.recall.source.first_new_offset.is_some_and(|first| position >= first);
        if is_new && sequence <= self.recall.last_sequence {
            return Err(self.reused_offset(position));
        }
        Ok(())
    }

    #[cold]
    fn reused_offset(&self, position: u64) -> Error {
        let (options, to) = (&self.options, self.recall.source.reset_to.unwrap_or(position));
        let advice = reset_advice(&options.stream, &options.group, self.partition, to);
        let message = format!(
            "{FINDING}, so those of the new event at offset {position} would be dropped as \
             duplicates; {advice}"
        );
        Error::new(ErrorKind::Mismatch, message).with_offset(position)
    }

    /// Called before outputs up to `sequence` are stored. Once there are new ones, a replay rightly
    /// finds outputs of the events past the copy's end.
    pub(crate) async fn forget_copy_end_before(&self, sequence: Option<u64>) -> Result<()> {
        let is_noted = &self.recall.source.is_noted;
        if is_noted.load(Ordering::Relaxed) && sequence > self.recall.last_sequence {
            self.note_copy_end(0).await?;
            is_noted.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn note_copy_end(&self, value: u64) -> Result<()> {
        let (source, group) = (&self.source.backend, &self.options.group);
        let noting = || source.set_note(group, self.partition, Note::CopyEnd, value);
        self.context().keep_writing(noting).await
    }
}
