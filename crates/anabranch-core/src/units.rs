//! Sizes, ages and times as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use crate::{Error, Result, parse_rfc3339};

/// A number of bytes. It parses from text such as `4096`, `64KiB` or `5GB`.
///
/// ```
/// let size: anabranch::ByteSize = "64KiB".parse()?;
/// assert_eq!((size.bytes(), size.to_string()), (65_536, "64.0 KiB".into()));
/// # Ok::<_, anabranch::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(u64);

impl ByteSize {
    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl From<u64> for ByteSize {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

impl From<ByteSize> for u64 {
    fn from(size: ByteSize) -> Self {
        size.0
    }
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse::<bytesize::ByteSize>() {
            // The parser saturates where it overflows.
            Ok(size) if size.as_u64() < u64::MAX => Ok(Self(size.as_u64())),
            _ => Err(Error::invalid(format!("{text:?} is not a size such as 64KiB or 5GB"))),
        }
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).display().iec().fmt(f)
    }
}

/// A length of time. It parses from text such as `90s`, `1h 30m` or `7d`.
///
/// ```
/// # use std::time::Duration;
/// let age: anabranch::Age = "1h 30m".parse()?;
/// assert_eq!(Duration::from(age), Duration::from_secs(5400));
/// # Ok::<_, anabranch::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Age(Duration);

impl From<Duration> for Age {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

impl From<Age> for Duration {
    fn from(age: Age) -> Self {
        age.0
    }
}

impl FromStr for Age {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        humantime::parse_duration(text.trim())
            .map(Self)
            .map_err(|_| Error::invalid(format!("{text:?} is not an age such as 90s or 7d")))
    }
}

impl fmt::Display for Age {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// Reads a time in RFC 3339, such as `2026-01-02T03:04:05Z`, or as an age, such as `15m ago`.
///
/// ```
/// use anabranch::parse_time;
///
/// assert!(parse_time("2026-01-02T03:04:05Z")? < parse_time("2026-01-02T03:04:05-01:00")?);
/// assert!(parse_time("15m ago")? < std::time::SystemTime::now());
/// # Ok::<_, anabranch::Error>(())
/// ```
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the text is neither.
pub fn parse_time(text: &str) -> Result<SystemTime> {
    let time = match text.trim().strip_suffix("ago") {
        Some(age) => age.parse::<Age>().ok().and_then(|age| SystemTime::now().checked_sub(age.0)),
        None => parse_rfc3339(text.trim()),
    };
    time.ok_or_else(|| {
        Error::invalid(format!(
            "{text:?} is not a time such as 2026-01-02T03:04:05Z or \"15m ago\""
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_tell_binary_from_decimal_units() {
        for (text, bytes) in [
            ("0", 0),
            ("4096", 4096),
            ("64KiB", 65_536),
            ("5GB", 5_000_000_000),
            ("1.5 mib", 3 << 19),
        ] {
            assert_eq!(text.parse::<ByteSize>().unwrap().bytes(), bytes, "{text}");
        }
        for text in ["", "-1", "KiB", "5 parsecs", "99999999999999999999999"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn ages_need_a_unit() {
        assert_eq!("90s".parse::<Age>().unwrap().0.as_secs(), 90);
        assert_eq!("7d".parse::<Age>().unwrap().0.as_secs(), 604_800);
        for text in ["", "7", "-1s", "soon"] {
            assert!(text.parse::<Age>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_honour_their_zone() {
        let one_second = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
        assert_eq!(parse_time("1970-01-01T00:00:01Z").unwrap(), one_second);
        assert_eq!(parse_time("1970-01-01T02:00:01+02:00").unwrap(), one_second);
        assert!(parse_time("1970-01-01T00:00:01").is_err());
    }

    #[test]
    fn an_age_counts_back_from_now() {
        let before = SystemTime::now();
        let now = parse_time("15m ago").unwrap() + Duration::from_secs(900);
        assert!(before <= now && now <= SystemTime::now());
        assert!(parse_time("500000000000y ago").is_err());
    }
}
