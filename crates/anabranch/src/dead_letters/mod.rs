//! Events that a group has set aside. They go to a companion stream, partition for partition.

mod format;
mod list;
mod orders;
mod scan;

pub(crate) use self::format::{Identity, Letter, RedriveReader, can_be_restored, fits};
pub use self::list::{DeadLetter, DeadLetters};
pub(crate) use self::orders::{pending_redrive, redrive, redrive_refusal, skip};
pub(crate) use self::scan::{set_aside_since, settled_in_redrive};
