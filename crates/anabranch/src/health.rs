//! Whether a producer or a member can do its work.

use anabranch_core::Error;

use crate::stream::SharedStream;

/// The state of a producer or a member at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Health {
    /// It works, or waits for work.
    Up,
    /// The broker is out of reach or holds work up, for this reason. It keeps trying. All that was
    /// started from one [`Stream`](crate::Stream) and its clones shares this state.
    Disconnected(Error),
    /// This failure has stopped one of the member's partitions.
    Parked(Error),
    /// It was closed, or has ended.
    Stopped,
}

impl Health {
    /// Whether it is [`Up`](Self::Up).
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up)
    }

    pub(crate) fn of(stream: &SharedStream) -> Self {
        stream.backend.outage().map_or(Self::Up, Self::Disconnected)
    }
}
