//! A partition's keyed state: in memory while it is owned, and checkpointed to a companion stream so
//! that it follows the partition to any host.

mod chain;
mod format;
mod journal;
mod keeper;
mod pointer;
mod restore;
mod table;
mod values;
mod volume;

pub(crate) use self::format::{Encoding, Kind, Schema, Standing};
pub(crate) use self::keeper::Keeper;
pub(crate) use self::pointer::Pointer;
pub(crate) use self::restore::{Restored, restore};
pub(crate) use self::table::{Cell, Cells};
pub(crate) use self::values::Values;
use crate::failure::Fault;

/// What a member knows of its state before it decodes any.
pub(crate) struct StateSettings {
    pub(crate) schema: Schema,
    /// The older versions that it can migrate.
    pub(crate) older_versions: Vec<u32>,
    pub(crate) closes_when_idle: bool,
}

/// Why the state in memory cannot be used, so that the owner goes back to the last checkpoint.
pub(crate) enum Setback {
    /// Another member has claimed the state.
    Fenced,
    /// Users' code may have left it half changed. The event is to fail without being applied.
    Panicked(Condemned),
}

pub(crate) struct Condemned {
    pub(crate) position: u64,
    pub(crate) fault: Fault,
}
