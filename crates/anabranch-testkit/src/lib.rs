//! What anabranch's own tests share: the suite that every backend passes, and ways to inject faults.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

pub mod broker;
mod confinement;
pub mod conformance;
mod faults;
mod faulty_fs;
mod helpers;
mod journal;
mod proxy;
mod rig;
mod seen;
mod version_proxy;
mod warnings;
mod wrapper;

pub use confinement::{enter_memory_cap, enter_network_namespace};
pub use faults::{Call, Faults};
pub use faulty_fs::{FaultyFs, FileCall};
pub use helpers::*;
pub use proxy::{Link, Proxy};
pub use rig::{Process, Rig};
pub use seen::{Delivery, Seen};
pub use version_proxy::{Version, VersionProxy};
pub use warnings::with_warnings;
