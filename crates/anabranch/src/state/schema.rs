//! What sort of state a pipeline keeps. It is stored with the state.

use anabranch_core::{Error, ErrorKind};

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
}

/// How to read the values. A snapshot and the checkpoints that build on it share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Schema {
    pub(crate) version: u32,
    pub(crate) encoding: Encoding,
    pub(crate) kind: Kind,
    /// `None` for a value per key, and for windows that were stored before format version 3.
    pub(crate) shape: Option<Shape>,
}

impl Schema {
    pub(super) fn describe(self) -> String {
        match (self.shape, self.kind) {
            (Some(shape), _) => shape.to_string(),
            (None, Kind::Keyed) => "a value per key".into(),
            (None, Kind::FixedWindows) => "tumbling or hopping windows".into(),
            (None, Kind::Sessions) => "sessions".into(),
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
