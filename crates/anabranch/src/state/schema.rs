//! What sort of state a pipeline keeps. It is stored with the state.

use std::time::Duration;

use anabranch_core::{Age, Error, ErrorKind, Result};

use crate::time::{Interval, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    MessagePack,
    Bincode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Keyed,
    FixedWindows,
    Sessions,
    /// A value and timers for each key.
    Process,
    /// A step with no stateful stage, which keeps only the clock that it hands on.
    ClockOnly,
    /// Each key's latest right event.
    JoinAsOf,
    /// All events of both sides.
    JoinAll,
    /// The events of both sides that can still meet one.
    JoinWithin(Interval, Unmatched),
}

/// Which events a join puts out although they have met none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unmatched {
    Neither,
    Left,
    Both,
}

impl Kind {
    pub(crate) fn has_timers(self) -> bool {
        matches!(self, Self::Process | Self::JoinWithin(..))
    }

    pub(crate) fn reports_unmatched(self) -> bool {
        matches!(self, Self::JoinWithin(_, Unmatched::Left | Unmatched::Both))
    }

    /// How much earlier than the state's time an output can be. A join's result has its left event's
    /// time, and waits for right events.
    #[inline]
    pub(crate) fn output_delay(self) -> i64 {
        match self {
            Self::JoinWithin(Interval { from, to }, Unmatched::Both) => to.max(-from).max(0),
            Self::JoinWithin(Interval { to, .. }, _) => to.max(0),
            _ => 0,
        }
    }

    pub(crate) fn has_windows(self) -> bool {
        matches!(self, Self::FixedWindows | Self::Sessions)
    }

    pub(crate) fn is_join(self) -> bool {
        matches!(self, Self::JoinAsOf | Self::JoinAll | Self::JoinWithin(..))
    }
}

/// How to read the values. A snapshot and the checkpoints that build on it share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Schema {
    pub(crate) version: u32,
    pub(crate) encoding: Encoding,
    pub(crate) kind: Kind,
    /// `None` for a value per key, and for windows that were stored before format version 3.
    pub(crate) shape: Option<Shape>,
    /// The grace of `in_time_order`, in milliseconds, if the events go through that.
    pub(crate) order_grace: Option<i64>,
}

impl Schema {
    pub(crate) fn new(kind: Kind, shape: Option<Shape>, order_grace: Option<i64>) -> Self {
        Self { version: 1, encoding: Encoding::MessagePack, kind, shape, order_grace }
    }

    /// The time that the state has got to at `watermark`. Time order keeps it back by its grace.
    #[inline]
    pub(crate) fn state_time(&self, watermark: i64) -> i64 {
        watermark.saturating_sub(self.order_grace.unwrap_or(0))
    }

    /// Whether format version 3 has no way to say it.
    pub(super) fn needs_version_4(self) -> bool {
        matches!(self.kind, Kind::Process | Kind::ClockOnly)
            || matches!(self.shape, Some(Shape::Calendar { .. }))
            || self.order_grace.is_some()
    }

    pub(crate) fn describe(self) -> String {
        let kept = match (self.shape, self.kind) {
            (Some(shape), _) => shape.to_string(),
            (None, Kind::Keyed) => "a value per key".into(),
            (None, Kind::FixedWindows) => "tumbling or hopping windows".into(),
            (None, Kind::Sessions) => "sessions".into(),
            (None, Kind::Process) => "a value and timers per key".into(),
            (None, Kind::ClockOnly) => "only a clock".into(),
            (None, Kind::JoinAsOf) => "an as-of join".into(),
            (None, Kind::JoinAll) => "a join of all events".into(),
            (None, Kind::JoinWithin(interval, Unmatched::Neither)) => {
                format!("an inner join {interval}")
            }
            (None, Kind::JoinWithin(interval, Unmatched::Left)) => {
                format!("a left join {interval}")
            }
            (None, Kind::JoinWithin(interval, Unmatched::Both)) => {
                format!("an outer join {interval}")
            }
        };
        match self.order_grace.map(|grace| Age::from(Duration::from_millis(grace as u64))) {
            Some(grace) => format!("{kept}, in time order with a grace of {grace}"),
            None => kept,
        }
    }

    /// Fails unless a program of the version `own`, which migrates the `older` ones, can read it.
    pub(crate) fn check_version(self, own: u32, older: &[u32]) -> Result<()> {
        let version = self.version;
        if version > own {
            let message = format!(
                "it has version {version}, and this program's is {own}; run the newer program, or \
                 give this one a higher version that migrates {version}"
            );
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        if version < own && !older.contains(&version) {
            let message = format!(
                "it has version {version}, and this program has no migration from that to {own}"
            );
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        Ok(())
    }

    /// The error of a program with this schema, which has found something else `stored`.
    pub(super) fn refuse(self, stored: &str) -> Error {
        let message = format!(
            "it holds {stored}, and this program keeps {}; use another group, or reset this one",
            self.describe()
        );
        Error::new(ErrorKind::Mismatch, message)
    }
}
