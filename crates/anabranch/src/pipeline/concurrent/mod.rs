//! Many events of a partition at once. A scheduler runs each through the stages on its own, and a
//! finisher takes them to the sink in the order of the source. Both live in the partition's one task,
//! so that handlers go on while the sink waits.

mod finisher;
mod ring;
mod scheduler;

use anabranch_core::Timestamp;
use tokio::sync::mpsc;

use self::ring::{Entry, Key};
use self::scheduler::Scheduler;
use super::Feed;
use super::attempt::Attempt;
use super::end::End;
use super::flow::Flow;
use super::sinks::Sink;
use crate::track::Track;

/// How many of a partition's events are worked on at once, and in what order. The commit follows the
/// oldest unfinished event, and outputs are published in the order of the source, whichever it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Concurrency(Order);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Order {
    #[default]
    Partition,
    Key(usize),
    None(usize),
}

impl Concurrency {
    /// One event of each partition at a time, in order. This is the default, and the fastest for
    /// handlers that do not wait.
    pub fn per_partition() -> Self {
        Self(Order::Partition)
    }

    /// Up to `at_once` events of each partition, but of each key only one at a time, in order. Events
    /// with no key count as one key. An event that waits for a retry holds up its key, and takes
    /// none of these places.
    pub fn per_key(at_once: usize) -> Self {
        Self(Order::Key(at_once))
    }

    /// Up to `at_once` events of each partition, in any order, as from a work queue.
    pub fn unordered(at_once: usize) -> Self {
        Self(Order::None(at_once))
    }

    pub(crate) fn at_once(self) -> Option<usize> {
        match self.0 {
            Order::Partition => None,
            Order::Key(at_once) | Order::None(at_once) => Some(at_once),
        }
    }

    fn keeps_key_order(self) -> bool {
        matches!(self.0, Order::Key(_))
    }
}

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
    key: Option<Key>,
}

pub(super) async fn drive<T: Send + 'static, K: Sink<T>>(
    feed: Feed,
    track: &Track,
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
