//! A partition's keyed state: in memory while it is owned, and checkpointed to a companion stream so
//! that it follows the partition to any host.

mod cells;
mod chain;
mod changelog;
mod changelog_partition;
mod changelog_reader;
mod decode;
mod entries;
mod extras;
mod format;
mod held;
mod key_timers;
mod pointer;
mod restore;
mod saved_event;
mod schema;
mod store;
mod table;
mod tail;
mod values;

pub(crate) use self::cells::{Cell, Cells, decode_value};
pub(crate) use self::entries::StoredCells;
pub(crate) use self::extras::{Extras, StepState};
pub(crate) use self::format::CheckpointPosition;
pub(crate) use self::held::HeldCodec;
pub(crate) use self::key_timers::KeyTimer;
pub(crate) use self::pointer::SnapshotPointer;
pub(crate) use self::restore::{Restored, restore};
pub(crate) use self::saved_event::{load_event, save_event};
pub(crate) use self::schema::{Encoding, Kind, Schema, Unmatched};
pub(crate) use self::store::StateStore;
pub(crate) use self::tail::{ChangelogTail, Update};
pub(crate) use self::values::StateCodec;
