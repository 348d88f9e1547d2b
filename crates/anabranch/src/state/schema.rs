//! What sort of state a pipeline keeps. It is stored with the state.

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
}
