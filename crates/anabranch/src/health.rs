//! Whether a producer or a member can do its work.

use anabranch_core::Error;

use crate::stream::SharedStream;

/// The state of a producer or a member at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// A member has had work in the last second. A producer can send.
    Up,
    /// The member has no event to work on.
    Idle,
    /// The member was [paused](crate::Handle::pause).
    Paused,
    /// One of the member's partitions has not moved [for a while](crate::Pipeline::stuck_after). The
    /// error says where, and gives the failure that is being retried, if there is one.
    Stuck(Error),
    /// The broker is out of reach or holds work up, for this reason. It keeps trying. All that was
    /// started from one [`Stream`](crate::Stream) and its clones shares this state.
    Disconnected(Error),
    /// This failure has stopped one of the member's partitions.
    Parked(Error),
    /// It was closed, or has ended.
    Stopped,
}

impl Health {
    /// Whether nothing is wrong: it is up, idle or paused.
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up | Self::Idle | Self::Paused)
    }

    pub(crate) fn of(stream: &SharedStream) -> Self {
        stream.backend.outage().map_or(Self::Up, Self::Disconnected)
    }
}
