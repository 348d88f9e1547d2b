//! Times as text. These go through jiff's civil times, since its timestamps end a day before the
//! year 9999 does.

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::Pieces;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// `None` unless `text` has a date, a time and an offset from UTC.
pub fn parse_rfc3339(text: &str) -> Option<SystemTime> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?).duration_since(EPOCH);
    let since = local - SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
    match since.is_negative() {
        true => UNIX_EPOCH.checked_sub(since.unsigned_abs()),
        false => UNIX_EPOCH.checked_add(since.unsigned_abs()),
    }
}

/// Milliseconds since the Unix epoch, in UTC. `None` outside the years 0 to 9999.
pub fn format_rfc3339(millis: i64) -> Option<String> {
    let time = EPOCH.checked_add(SignedDuration::from_millis(millis)).ok()?;
    (time.year() >= 0).then(|| format!("{time}Z"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn all_four_digit_years_are_written_and_read() {
        for (millis, text) in [
            (-62_135_596_800_000, "0001-01-01T00:00:00Z"),
            (-1, "1969-12-31T23:59:59.999Z"),
            (1500, "1970-01-01T00:00:01.5Z"),
            (253_402_300_799_999, "9999-12-31T23:59:59.999Z"),
        ] {
            assert_eq!(format_rfc3339(millis).unwrap(), text);
            let distance = Duration::from_millis(millis.unsigned_abs());
            let time = if millis < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance };
            assert_eq!(parse_rfc3339(text), Some(time));
        }
        assert_eq!(format_rfc3339(253_402_300_800_000), None);
    }
}
