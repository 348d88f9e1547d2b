//! The part of AMQP 1.0 that a stream's messages need, with no I/O.
//!
//! An event's key is the message annotation `x-key`, its headers are application properties, and
//! its body is one data section.

mod decimal;
mod encoding;
mod read;
#[cfg(test)]
mod tests;
mod text;
#[cfg(test)]
mod type_tests;
mod value;
mod write;

pub(crate) use self::read::{Body, Message};
pub(crate) use self::write::{max_bytes, write};
