//! Numbers that no other process picks.

use std::hash::{BuildHasher, RandomState};

/// The standard library seeds its hashers from the system, whereas an application may seed `fastrand`.
pub fn random_u64() -> u64 {
    RandomState::new().hash_one(std::time::SystemTime::now())
}
