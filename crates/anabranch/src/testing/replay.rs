//! Running a group's events again, under a group that is deleted afterwards and with no output stored.

use std::sync::Arc;

use anabranch_core::backend::Note;
use anabranch_core::{Commit, Result, random_u64};

use super::recorder::Recorder;
use crate::Handle;
use crate::admin::{GroupLock, delete_group};
use crate::context::{Options, Setting};
use crate::group::PlanStep;
use crate::stream::{Companion, SharedStream};

/// Returns what one step puts out for the events that `first_run` has seen in it.
pub(super) async fn replay(step: PlanStep, first_run: &Recorder) -> Result<Recorder> {
    let PlanStep { mut options, step } = step;
    let (stream, group) = (Arc::clone(&options.stream), format!("replay-{:016x}", random_u64()));
    let original = std::mem::replace(&mut options.group, group.clone());
    options.stops.at_end = true;
    options.resume_from = None;
    options.links.feeders.clear();
    options.outputs.is_exactly_once = false;
    (options.time.follows_others, options.time.closes_at_end) = (false, false);
    options.retry = Setting::Given(options.retry.get().bounded());
    options.retry_later.delays.clear();
    options.dead_letters = Some(u32::MAX);

    let recorder = Recorder::new(false);
    let replaying = async {
        start_as(&stream, &options, &original, first_run).await?;
        let dead_letters = Companion::DeadLetters.open(&stream, &original).await?;
        let recording = Arc::new(recorder.clone());
        Handle::spawn_step(PlanStep { options, step }, dead_letters, recording).wait().await
    };
    replaying.await.and(delete_group(&stream, &group).await).map(|()| recorder)
}

/// Gives the group of `step` the starts and the generations of `original`. With that generation it takes the
/// original's dead letters for its own, and leaves their events out as a replay after a crash would.
async fn start_as(
    stream: &Arc<SharedStream>,
    step: &Options,
    original: &str,
    first_run: &Recorder,
) -> Result<()> {
    let group = &step.group;
    let lock = GroupLock::begin(stream, group).await?;
    let writing = async {
        for (&partition, lease) in &lock.leases {
            lease.commit(Commit { resume_at: first_run.start_of(step, partition) }).await?;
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
