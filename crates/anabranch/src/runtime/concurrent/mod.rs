//! Many events of a partition at once. A scheduler runs each through the stages on its own, and a
//! finisher takes them to the sink in the order of the source. Both live in the partition's one task,
//! so that handlers go on while the sink waits.

mod finisher;
mod in_flight;
mod scheduler;

use anabranch_core::Timestamp;
use tokio::sync::mpsc;

use self::in_flight::{Entry, KeyHash};
use self::scheduler::Scheduler;
use super::attempt::Attempt;
use super::end::End;
use super::input::TaskInput;
use super::operator::Flow;
use super::task_context::TaskContext;
use crate::operators::Sink;

/// From the scheduler to the finisher, in the order of the source.
enum Finished<T> {
    Event(Entry<T>),
    /// To an offset, with when the next event was stored if that is known.
    Move(u64, Option<Timestamp>),
}

/// What the finisher has let go of.
#[derive(Default)]
struct Released {
    events: usize,
    bytes: usize,
    key: Option<KeyHash>,
}

pub(crate) async fn drive<T: Send + 'static, K: Sink<T>>(
    feed: TaskInput,
    track: &TaskContext,
    stages: &dyn Attempt<T>,
    at_once: usize,
    end: End<T, K>,
) -> Flow {
    // The scheduler counts what is in these channels against the buffer.
    let ((finished, to_finish), (releases, released)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let scheduler = Scheduler::new(feed, track, stages, at_once, finished, released);
    let (fetched, finished) =
        tokio::join!(scheduler.run(), finisher::run(track, end, to_finish, releases));
    // A failure to fetch lies after all that was fetched.
    finished?;
    Ok(fetched?)
}
