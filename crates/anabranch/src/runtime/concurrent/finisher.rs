//! Taking finished events to the end of the pipeline, in the order of the source.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::in_flight::{Completion, Entry};
use super::{Finished, Released};
use crate::context::Mark;
use crate::operators::Sink;
use crate::runtime::end::End;
use crate::runtime::operator::{Flow, Flush, Operator, sleep_until};
use crate::runtime::ordered::pass_over;
use crate::runtime::task_context::TaskContext;

pub(crate) async fn run<T: Send + 'static, K: Sink<T>>(
    track: &TaskContext,
    mut end: End<T, K>,
    mut finished: UnboundedReceiver<Finished<T>>,
    releases: UnboundedSender<Released>,
) -> Flow {
    let (mut mark, mut freed) = (track.progress.point().mark, Released::default());
    let finishing = async {
        loop {
            // What is at hand joins a batch, whether that is due or not.
            let next = tokio::select! {
                biased;
                next = finished.recv() => next,
                () = sleep_until(end.due_at()), if finished.is_empty() => {
                    end.flush(Flush::Due).await?;
                    continue;
                }
            };
            match next {
                None => return Ok(()),
                Some(Finished::Move(offset, next_stored_at)) => {
                    mark.move_to(offset, next_stored_at);
                }
                Some(Finished::Event(entry)) => {
                    let key = entry.key;
                    (freed.events, freed.bytes) = (freed.events + 1, freed.bytes + entry.bytes);
                    finish(track, &mut end, &mut mark, entry).await?;
                    if key.is_some() {
                        let _ = releases.send(Released { key, ..Released::default() });
                    }
                }
            }
            end.mark(&mark);
            if freed.events > 0 && finished.is_empty() {
                let _ = releases.send(std::mem::take(&mut freed));
            }
        }
    };
    let outcome = finishing.await;
    // If it has halted, this tells the scheduler.
    drop(releases);
    end.flush(Flush::All).await.and(outcome)
}

async fn finish<T: Send + 'static, K: Sink<T>>(
    track: &TaskContext,
    end: &mut End<T, K>,
    mark: &mut Mark,
    entry: Entry<T>,
) -> Flow {
    let Entry { origin, completion, started_at, .. } = entry;
    let taken = match completion {
        Some(Completion::Done(outputs)) => end.take(outputs).await,
        Some(Completion::Failed(fault)) => Err(fault),
        Some(Completion::Screened(screen)) => pass_over(screen, origin.clone(), track, end).await,
        None => Ok(()),
    };
    if let Err(fault) = taken {
        end.recover(origin.clone(), fault).await?;
    }
    mark.step_over(&origin.batch, origin.index(), started_at);
    Ok(())
}
