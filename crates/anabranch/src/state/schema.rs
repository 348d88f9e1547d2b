//! What sort of state a pipeline keeps. It is stored with the state.

use std::time::Duration;

use anabranch_core::{Age, Error, ErrorKind};

use crate::time::Shape;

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

    pub(super) fn describe(self) -> String {
        let kept = match (self.shape, self.kind) {
            (Some(shape), _) => shape.to_string(),
            (None, Kind::Keyed) => "a value per key".into(),
            (None, Kind::FixedWindows) => "tumbling or hopping windows".into(),
            (None, Kind::Sessions) => "sessions".into(),
            (None, Kind::Process) => "a value and timers per key".into(),
            (None, Kind::ClockOnly) => "only a clock".into(),
        };
        match self.order_grace.map(|grace| Age::from(Duration::from_millis(grace as u64))) {
            Some(grace) => format!("{kept}, in time order with a grace of {grace}"),
            None => kept,
        }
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
