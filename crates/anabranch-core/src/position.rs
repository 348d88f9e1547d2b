//! Places in a partition.

use std::str::FromStr;
use std::time::SystemTime;

use crate::{Error, Result, parse_time};

/// Where reading starts in each partition.
///
/// It parses from `first`, `last`, `next`, an offset, an RFC 3339 time, or an age such as
/// `15m ago`.
///
/// ```
/// use anabranch::Start;
///
/// assert_eq!("17".parse::<Start>()?, Start::Offset(17));
/// assert!(matches!("15m ago".parse()?, Start::Time(_)));
/// # Ok::<_, anabranch::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Start {
    /// The oldest event that is still stored.
    #[default]
    First,
    /// The newest event.
    Last,
    /// The first event that is stored from now on.
    Next,
    /// The first event whose offset is at least this.
    Offset(u64),
    /// The first event stored at or after this time. If there is none yet, this is `Next`.
    Time(SystemTime),
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim() {
            "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            "next" => Ok(Self::Next),
            other => other.parse().map(Self::Offset).or_else(|_| {
                parse_time(other).map(Self::Time).map_err(|_| {
                    Error::invalid(format!(
                        "{text:?} is not a position; use first, last, next, an offset, or a time \
                         such as 2026-01-02T03:04:05Z or \"15m ago\""
                    ))
                })
            }),
        }
    }
}

/// A group's stored place in a partition. Having none is `Option::None`, never a value of this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Commit {
    /// Every event below this offset is finished.
    pub resume_at: u64,
}

impl Commit {
    /// The last finished offset, or `None` for the point before the first.
    pub fn last_finished(self) -> Option<u64> {
        self.resume_at.checked_sub(1)
    }
}

/// What a partition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The offset of the oldest stored event, or the start of a gap just before it. Equal to `end`
    /// if there is no event.
    pub first: u64,
    /// One above the offset of the last event that was ever stored.
    pub end: u64,
    /// The space that the events take, if the backend knows it.
    pub bytes: Option<u64>,
}

impl Bounds {
    /// The offsets of the oldest and the newest stored event.
    pub fn stored(self) -> Option<(u64, u64)> {
        (self.first < self.end).then(|| (self.first, self.end - 1))
    }

    /// A reader that is at this position or beyond has nothing left to read.
    pub fn end_of_reading(self) -> u64 {
        self.stored().map_or(0, |_| self.end)
    }

    /// How many stored events lie at or after `position`: an upper bound where offsets have gaps.
    pub fn lag_from(self, position: u64) -> u64 {
        self.end.saturating_sub(position.max(self.first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_parse() {
        assert_eq!("first".parse::<Start>().unwrap(), Start::First);
        assert_eq!("last".parse::<Start>().unwrap(), Start::Last);
        assert_eq!("next".parse::<Start>().unwrap(), Start::Next);
        assert_eq!("45".parse::<Start>().unwrap(), Start::Offset(45));
        let epoch = Start::Time(SystemTime::UNIX_EPOCH);
        assert_eq!("1970-01-01T00:00:00Z".parse::<Start>().unwrap(), epoch);
        assert!(
            "-1".parse::<Start>().unwrap_err().to_string().contains("\"-1\" is not a position")
        );
    }

    #[test]
    fn lag_counts_only_stored_events() {
        let bounds = Bounds { first: 500, end: 600, bytes: None };
        assert_eq!([0, 500, 599, 600, 700].map(|at| bounds.lag_from(at)), [100, 100, 1, 0, 0]);
    }
}
