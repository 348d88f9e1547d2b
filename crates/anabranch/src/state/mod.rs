//! A partition's keyed state: in memory while it is owned, and checkpointed to a companion stream so
//! that it follows the partition to any host.

mod chain;
mod format;
mod journal;
mod keeper;
mod message_pack;
mod pointer;
mod restore;
mod table;
mod values;
mod volume;

pub(crate) use self::format::Standing;
pub(crate) use self::keeper::Keeper;
pub(crate) use self::pointer::Pointer;
pub(crate) use self::restore::{Restored, restore};
pub(crate) use self::table::{Cell, Cells};
pub(crate) use self::values::Values;
