//! Running a group's events again, under a group that is deleted afterwards and with no output stored.

use std::sync::Arc;

use anabranch_core::backend::Note;
use anabranch_core::{Commit, Result, random_u64};

use super::recorder::Recorder;
use crate::admin::{GroupLock, delete_group};
use crate::context::MemberContext;
use crate::stream::{Companion, SharedStream};
use crate::{Consumer, Handle};

/// Returns what `consumer` puts out for the events that `first_run` has seen.
pub(super) async fn replay(consumer: Consumer, first_run: &Recorder) -> Result<Recorder> {
    let Consumer { mut options, step } = consumer;
    let (stream, group) = (Arc::clone(&options.stream), format!("replay-{:016x}", random_u64()));
    let original = std::mem::replace(&mut options.group, group.clone());
    options.stops.at_end = true;
    options.resume_from = None;
    options.outputs.is_exactly_once = false;
    options.retry = options.retry.bounded();
    options.dead_letters = Some(u32::MAX);

    let recorder = Recorder::new(false);
    let replaying = async {
        start_as(&stream, &group, &original, first_run).await?;
        let dead_letters = Companion::DeadLetters.open(&stream, &original).await?;
        let context = MemberContext::new(options, dead_letters);
        Handle::spawn(context, step, Arc::new(recorder.clone())).wait().await
    };
    replaying.await.and(delete_group(&stream, &group).await).map(|()| recorder)
}

/// Gives `group` the starts and the generations of `original`. With that generation it takes the
/// original's dead letters for its own, and leaves their events out as a replay after a crash would.
async fn start_as(
    stream: &SharedStream,
    group: &str,
    original: &str,
    first_run: &Recorder,
) -> Result<()> {
    let lock = GroupLock::begin(stream, group).await?;
    let writing = async {
        for (&partition, lease) in &lock.leases {
            lease.commit(Commit { resume_at: first_run.start_of(partition) }).await?;
            if let Some(generation) =
                stream.backend.note(original, partition, Note::Generation).await?
            {
                stream.backend.set_note(group, partition, Note::Generation, generation).await?;
            }
        }
        Ok(())
    };
    let outcome = writing.await;
    lock.end(outcome).await
}
