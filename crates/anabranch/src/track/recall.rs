//! What earlier owners have stored beyond the commit, so that a replay does not contradict it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::Result;
use anabranch_core::backend::Note;
use futures_util::future::try_join_all;

use super::{OutletId, Track};
use crate::dead_letters;
use crate::outage::outlast;

#[derive(Default)]
pub(super) struct Recall {
    /// The positions that need nothing more.
    pub(super) dealt_with: BTreeSet<u64>,
    /// With exactly-once: the highest that any output stream has.
    pub(super) last_sequence: Option<u64>,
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
                dealt_with: rehearsal.left_out(self.partition),
                ..Recall::default()
            });
        }
        let is_skipping = self.controls.skip.borrow().last() >= Some(&from);
        let may_have_letters = self.is_redrive() || settings.dead_letters.is_some() || is_skipping;
        let dealt_with =
            if may_have_letters { self.find_dealt_with(from).await? } else { BTreeSet::new() };
        let highest_dead_letter = dealt_with.last().copied().unwrap_or(0).into();
        Ok(Recall { dealt_with, last_sequence: self.last_sequence().await?, highest_dead_letter })
    }

    async fn find_dealt_with(&self, from: u64) -> Result<BTreeSet<u64>> {
        // This waits for an earlier owner's last append, and completes one that a kill cut off.
        self.outbox.outlet(self, OutletId::DeadLetters).await?.sync().await?;
        let (letters, partition) = (self.settings.letter_box().await?, self.partition);
        let generation = self.generation().await?;
        if self.is_redrive() {
            outlast(|| dead_letters::dealt_with_in_redrive(letters, partition, generation, from))
                .await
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

    async fn last_sequence(&self) -> Result<Option<u64>> {
        let outputs = &self.settings.outputs;
        if !outputs.is_exactly_once {
            return Ok(None);
        }
        let outlets = outputs.streams.iter().enumerate().flat_map(|(target, stream)| {
            (0..stream.partitions()).map(move |partition| OutletId::Output { target, partition })
        });
        let asking = outlets
            .map(|id| async move { self.outbox.outlet(self, id).await?.last_sequence().await });
        Ok(try_join_all(asking).await?.into_iter().flatten().max())
    }
}
