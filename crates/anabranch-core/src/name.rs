//! The rule for names of streams, groups, producers and partitioners.

use std::fmt;

use crate::{Error, Result};

/// The longest name, in bytes. Two of them and a suffix fit in a file name and in a RabbitMQ
/// reference, which both end at 255.
///
/// ```
/// # use anabranch::*;
/// # async fn example(tenant: &str) -> Result<()> {
/// let fits = format!("orders-{tenant}").len() <= MAX_NAME_BYTES;
/// # Ok(())
/// # }
/// ```
pub const MAX_NAME_BYTES: usize = 100;

/// Joins the parts of a companion stream's name. Users' names cannot hold it.
pub const COMPANION_SEPARATOR: char = '~';

/// What a name is for.
#[derive(Clone, Copy, Debug)]
pub enum NameKind {
    /// A stream.
    Stream,
    /// A consumer group.
    Group,
    /// A step of a pipeline.
    Step,
    /// A producer whose events are deduplicated.
    Producer,
    /// A user's partitioning function.
    Partitioner,
}

impl NameKind {
    /// Accepts `name` only if it is safe as a file name, a metric label and a broker's name.
    pub fn check(self, name: &str) -> Result<()> {
        match fault(name) {
            None => Ok(()),
            Some(fault) => Err(Error::invalid(format!("invalid {self} name {name:?}: {fault}"))),
        }
    }
}

impl fmt::Display for NameKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stream => "stream",
            Self::Group => "group",
            Self::Step => "step",
            Self::Producer => "producer",
            Self::Partitioner => "partitioner",
        })
    }
}

/// Whether `name` is a user's stream name, or the name of a companion made from such names.
pub fn is_stream_or_companion_name(name: &str) -> bool {
    name.len() <= 255 && name.split(COMPANION_SEPARATOR).all(|part| fault(part).is_none())
}

fn fault(name: &str) -> Option<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if name.is_empty() {
        Some("it is empty".into())
    } else if let Some(c) = name.chars().find(|&c| !allowed(c)) {
        Some(format!("it contains {c:?}; use ASCII letters, digits, '-', '_' and '.'"))
    } else if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        Some("it must start with a letter or a digit".into())
    } else if name.len() > MAX_NAME_BYTES {
        Some(format!("it has {} characters, and the limit is {MAX_NAME_BYTES}", name.len()))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_pass() {
        for name in ["orders", "a", "7", "shop.orders-v2_eu", &"x".repeat(100)] {
            NameKind::Stream.check(name).unwrap();
        }
    }

    #[test]
    fn a_refusal_names_the_fault() {
        let too_long = "x".repeat(101);
        for (name, fault) in [
            ("", "empty"),
            ("..", "start with"),
            (".hidden", "start with"),
            ("-flag", "start with"),
            ("../outside", "'/'"),
            ("a\\b", "'\\\\'"),
            ("a\0", "'\\0'"),
            ("a\u{1b}[2J", "'\\u{1b}'"),
            ("orders~billing~dead", "'~'"),
            ("café", "'é'"),
            (&too_long, "101 characters, and the limit is 100"),
        ] {
            let message = NameKind::Group.check(name).unwrap_err().to_string();
            assert!(
                message.starts_with("invalid group name") && message.contains(fault),
                "{message}"
            );
            assert!(!message.contains(char::is_control), "{message:?}");
        }
    }

    #[test]
    fn companions_are_storable_and_paths_are_not() {
        assert!(is_stream_or_companion_name("orders~billing~dead"));
        for name in ["", "~", "a~", "a~..", "a/b", ".."] {
            assert!(!is_stream_or_companion_name(name), "{name}");
        }
    }
}
