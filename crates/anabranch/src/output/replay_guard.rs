//! What earlier owners have stored beyond the commit, so that a replay does not contradict it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::Result;
use anabranch_core::backend::Note;
use futures_util::future::try_join_all;

use super::outbox::Destination;
use super::partition_writer::PartitionWriter;
use super::restored_outputs::OutputCheck;
use super::restored_source::SourceCheck;
use crate::dead_letters::{AlreadyHandled, already_handled_in_redrive, set_aside_since};
use crate::failure::until_available;
use crate::runtime::TaskContext;

#[derive(Default)]
pub(crate) struct ReplayGuard {
    pub(crate) already_handled: AlreadyHandled,
    /// With exactly-once: the highest that any output stream has.
    pub(crate) last_sequence: Option<u64>,
    pub(crate) source: SourceCheck,
    pub(crate) outputs: Option<OutputCheck>,
    highest_dead_letter: AtomicU64,
}

impl ReplayGuard {
    /// Gives a position that no dead letter of this generation lies above.
    pub(crate) fn note_dead_letter(&self, position: u64) -> u64 {
        self.highest_dead_letter.fetch_max(position, Ordering::Relaxed).max(position)
    }
}

impl TaskContext {
    pub(crate) async fn recall(&self) -> Result<ReplayGuard> {
        let (options, from) = (&self.options, self.progress.resume_at());
        options.recorder.iter().for_each(|recorder| recorder.note_start(self, from));
        if let Some(rehearsal) = options.recorder.as_ref().filter(|_| options.is_rehearsal()) {
            return Ok(ReplayGuard {
                already_handled: rehearsal.left_out(self.partition).into(),
                ..ReplayGuard::default()
            });
        }
        let is_skipping = self.controls.skip.borrow().last() >= Some(&from);
        let may_have_letters = self.is_redrive() || options.dead_letters.is_some() || is_skipping;
        let already_handled = if may_have_letters {
            self.find_dealt_with(from).await?
        } else {
            AlreadyHandled::default()
        };
        let highest_dead_letter = already_handled.last().unwrap_or(0).into();
        let mut recall =
            ReplayGuard { already_handled, highest_dead_letter, ..ReplayGuard::default() };
        if options.outputs.is_exactly_once {
            let newest = self.newest_outlet().await?;
            let newest = newest.as_ref().map(|(writer, sequence)| (&**writer, *sequence));
            recall.last_sequence = newest.map(|(_, sequence)| sequence);
            recall.source = self.check_source(newest).await?;
            recall.outputs = Some(self.check_outputs().await?);
        }
        Ok(recall)
    }

    async fn find_dealt_with(&self, from: u64) -> Result<AlreadyHandled> {
        // This waits for an earlier owner's last append, and completes one that a kill cut off.
        self.outbox.writer(self, Destination::DeadLetters).await?.sync().await?;
        let (letters, partition) = (self.options.dead_letter_stream().await?, self.partition);
        let generation = self.generation().await?;
        if self.is_redrive() {
            let finding = || already_handled_in_redrive(letters, partition, generation, from);
            until_available(finding).await.map(AlreadyHandled::from)
        } else {
            until_available(|| set_aside_since(letters, partition, generation, from)).await
        }
    }

    /// It is stored before anything that rests on it.
    pub(crate) async fn generation(&self) -> Result<u64> {
        let (source, group, partition) =
            (&self.source.backend, &self.options.group, self.partition);
        let finding = || async {
            let found = source.note(group, partition, Note::Generation).await?;
            // Whoever wrote it may have died before it was durable, which only outputs would show.
            if let (Some(generation), false) = (found, self.options.outputs.is_exactly_once) {
                return Ok(generation);
            }
            let generation = found.unwrap_or_else(Note::random_value);
            source
                .set_note(group, partition, Note::Generation, generation)
                .await
                .map(|()| generation)
        };
        self.generation.get_or_try_init(|| until_available(finding)).await.copied()
    }

    /// The outlet with the highest stored sequence, and that sequence.
    async fn newest_outlet(&self) -> Result<Option<(Arc<PartitionWriter>, u64)>> {
        let streams = &self.options.outputs.streams;
        let writers = streams.iter().enumerate().flat_map(|(target, stream)| {
            (0..stream.partitions()).map(move |partition| Destination::Output { target, partition })
        });
        let asking = writers.map(|id| async move {
            let writer = self.outbox.writer(self, id).await?;
            writer.last_sequence().await.map(|last| last.map(|last| (writer, last)))
        });
        Ok(try_join_all(asking).await?.into_iter().flatten().max_by_key(|&(_, last)| last))
    }
}
