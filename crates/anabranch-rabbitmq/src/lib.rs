//! anabranch's backend for RabbitMQ: a stream is a super stream, a group is a single active
//! consumer, and a commit is a stored offset.
//!
//! This crate is internal: any release may change it. Use the `anabranch` crate instead.

mod address;
mod amqp;
mod backend;
mod catalog;
mod cluster;
mod config;
mod connection;
mod credentials;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod names;
mod offsets;
mod partition;
mod retry;
mod stream;
mod topology;
mod unpack;
mod wire;

pub use backend::RabbitMq;
pub use credentials::{Callback, CredentialSource, Issued};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
