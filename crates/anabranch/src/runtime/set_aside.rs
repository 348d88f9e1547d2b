//! Writing dead letters.

use anabranch_core::backend::Note;
use anabranch_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::task_context::TaskContext;
use crate::dead_letters::{Identity, NewDeadLetter, can_be_restored};
use crate::event::Origin;

pub(super) async fn set_event_aside(
    task: &TaskContext,
    origin: &Origin,
    error: &Error,
) -> Result<()> {
    task.partition.controls.check_not_cut_off()?;
    let identity = Identity {
        is_redrive: task.source.is_redrive(),
        is_unreadable: !can_be_restored(origin, &task.partition.options.stream),
        generation: task.source.generation().await?,
        position: origin.position(),
        highest: task.replay.note_dead_letter(origin.position()),
    };
    write(task, NewDeadLetter { origin, error, identity }).await?;
    // The next event's handler may store an offset beyond this one.
    if task.partition.options.resume_from.is_some() {
        task.outbox.wait_until_stored().await;
    }
    task.progress.note_dead_letter();
    task.partition.counters.dead_letters.increment(1);
    Ok(())
}

/// Records that an output of state was given up. Its event is in the state, so neither a replay nor a
/// redrive may take this letter for the event's.
pub(super) async fn set_output_aside(
    task: &TaskContext,
    origin: &Origin,
    error: &Error,
) -> Result<()> {
    let (sequence, text) = (task.replay.sequences.lowest(), error.to_string());
    let identity = Identity {
        // A scan for the group's own letters neither counts such a one nor stops at it.
        is_redrive: true,
        is_unreadable: true,
        generation: !task.source.generation().await? & Note::MAX,
        // The same in a replay, so that a second letter is known for a copy.
        position: xxh3_64_with_seed(text.as_bytes(), sequence),
        highest: 0,
    };
    write(task, NewDeadLetter { origin, error, identity }).await
}

async fn write(task: &TaskContext, letter: NewDeadLetter<'_>) -> Result<()> {
    let options = &task.partition.options;
    task.outbox.wait_for_room().await;
    let encoded = letter.encode(&options.stream)?;
    task.writer.write_dead_letter(letter.identity.position, encoded.records());
    if task.dead_letter_warnings.is_due() {
        let (stream, group) = (options.stream.name(), &options.group);
        tracing::warn!(
            "{}; it is a dead letter, and `anabranch dead-letters list {stream} {group}` shows all",
            task.partition.locate(letter.error.clone())
        );
    }
    Ok(())
}
