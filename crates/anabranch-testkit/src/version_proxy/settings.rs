//! The version and the limits of the broker that a proxy imitates.

use std::sync::atomic::{AtomicBool, AtomicU32};

/// Which version to answer as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Over TLS, as `localhost`. Metadata names the node `127.0.0.1`, which its certificate lacks.
    V4_1_3,
    /// Checks permissions on Metadata, Partitions and Route, and the sizes of frames and packed
    /// entries.
    V4_3_5,
}

impl Version {
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::V4_1_3 => "4.1.3",
            Self::V4_3_5 => "4.3.5",
        }
    }
}

pub(super) struct Settings {
    pub(super) version: Version,
    pub(super) port: u16,
    pub(super) frame_max: u32,
    pub(super) max_packed_bytes: AtomicU32,
    pub(super) refuses_open: AtomicBool,
}
