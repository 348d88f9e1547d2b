//! What earlier owners have stored beyond the commit, so that a replay does not contradict it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::Result;
use anabranch_core::backend::Note;
use futures_util::future::try_join_all;

use super::restored_outputs::OutputCheck;
use super::restored_source::SourceCheck;
use super::{Outlet, OutletId, Track};
use crate::dead_letters::{self, DealtWith};
use crate::outage::outlast;

#[derive(Default)]
pub(super) struct Recall {
    pub(super) dealt_with: DealtWith,
    /// With exactly-once: the highest that any output stream has.
    pub(super) last_sequence: Option<u64>,
    pub(super) source: SourceCheck,
    pub(super) outputs: Option<OutputCheck>,
    highest_dead_letter: AtomicU64,
}

impl Recall {
    /// Gives a position that no dead letter of this generation lies above.
    pub(super) fn note_dead_letter(&self, position: u64) -> u64 {
        self.highest_dead_letter.fetch_max(position, Ordering::Relaxed).max(position)
    }
}

impl Track {
    pub(super) async fn recall(&self) -> Result<Recall> {
        let (settings, from) = (&self.settings, self.progress.resume_at());
        settings.recorder.iter().for_each(|recorder| recorder.note_start(self, from));
        if let Some(rehearsal) = settings.recorder.as_ref().filter(|_| settings.is_rehearsal()) {
            return Ok(Recall {
                dealt_with: rehearsal.left_out(self.partition).into(),
                ..Recall::default()
            });
        }
        let is_skipping = self.controls.skip.borrow().last() >= Some(&from);
        let may_have_letters = self.is_redrive() || settings.dead_letters.is_some() || is_skipping;
        let dealt_with =
            if may_have_letters { self.find_dealt_with(from).await? } else { DealtWith::default() };
        let highest_dead_letter = dealt_with.last().unwrap_or(0).into();
        let mut recall = Recall { dealt_with, highest_dead_letter, ..Recall::default() };
        if settings.outputs.is_exactly_once {
            let newest = self.newest_outlet().await?;
            let newest = newest.as_ref().map(|(outlet, sequence)| (&**outlet, *sequence));
            recall.last_sequence = newest.map(|(_, sequence)| sequence);
            recall.source = self.check_source(newest).await?;
            recall.outputs = Some(self.check_outputs().await?);
        }
        Ok(recall)
    }

    async fn find_dealt_with(&self, from: u64) -> Result<DealtWith> {
        // This waits for an earlier owner's last append, and completes one that a kill cut off.
        self.outbox.outlet(self, OutletId::DeadLetters).await?.sync().await?;
        let (letters, partition) = (self.settings.letter_box().await?, self.partition);
        let generation = self.generation().await?;
        if self.is_redrive() {
            let finding =
                || dead_letters::dealt_with_in_redrive(letters, partition, generation, from);
            outlast(finding).await.map(DealtWith::from)
        } else {
            outlast(|| dead_letters::set_aside_since(letters, partition, generation, from)).await
        }
    }

    /// It is stored before anything that rests on it.
    pub(super) async fn generation(&self) -> Result<u64> {
        let (source, group, partition) =
            (&self.source.backend, &self.settings.group, self.partition);
        let finding = || async {
            let found = source.note(group, partition, Note::Generation).await?;
            // Whoever wrote it may have died before it was durable, which only outputs would show.
            if let (Some(generation), false) = (found, self.settings.outputs.is_exactly_once) {
                return Ok(generation);
            }
            let generation = found.unwrap_or_else(Note::random_value);
            source
                .set_note(group, partition, Note::Generation, generation)
                .await
                .map(|()| generation)
        };
        self.generation.get_or_try_init(|| outlast(finding)).await.copied()
    }

    /// The outlet with the highest stored sequence, and that sequence.
    async fn newest_outlet(&self) -> Result<Option<(Arc<Outlet>, u64)>> {
        let streams = &self.settings.outputs.streams;
        let outlets = streams.iter().enumerate().flat_map(|(target, stream)| {
            (0..stream.partitions()).map(move |partition| OutletId::Output { target, partition })
        });
        let asking = outlets.map(|id| async move {
            let outlet = self.outbox.outlet(self, id).await?;
            outlet.last_sequence().await.map(|last| last.map(|last| (outlet, last)))
        });
        Ok(try_join_all(asking).await?.into_iter().flatten().max_by_key(|&(_, last)| last))
    }
}
