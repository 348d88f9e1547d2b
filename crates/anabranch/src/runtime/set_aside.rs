//! Writing dead letters.

use std::iter::once;

use anabranch_core::{Batch, Error, Result};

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

/// Records that an output of state was given up, as the `number`th under one order. Its event is in
/// the state, so the letter holds only the key, and nothing may take it for the event's.
pub(super) async fn set_output_aside(
    task: &TaskContext,
    origin: &Origin,
    error: &Error,
    number: u64,
) -> Result<()> {
    let key = once(origin.batch.key(origin.index()).unwrap_or_default());
    let keys = Batch::of_keys(task.partition.index, origin.offset(), origin.span().timestamp, key);
    let identity = Identity::of_output(task.source.generation().await?, origin.offset(), number);
    let origin = &Origin { attempt: origin.attempt, ..Origin::new(&keys, 0) };
    write(task, NewDeadLetter { origin, error, identity }).await
}

async fn write(task: &TaskContext, letter: NewDeadLetter<'_>) -> Result<()> {
    let options = &task.partition.options;
    task.outbox.wait_for_room().await;
    let encoded = letter.encode(&options.stream)?;
    task.writer.write_dead_letter(letter.identity.position, encoded.records());
    if task.dead_letter_warnings.is_due() {
        let (stream, group) = (options.source().name(), &options.links.group);
        tracing::warn!(
            "{}; it is a dead letter, and `anabranch dead-letters list {stream} {group}` shows all",
            task.partition.locate(letter.error.clone())
        );
    }
    Ok(())
}
