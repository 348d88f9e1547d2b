//! Days, weeks and months in a time zone.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use anabranch_core::{Error, Result};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

/// Its numbers are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CalendarUnit {
    Day = 0,
    Week = 1,
    Month = 2,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Calendar {
    pub(crate) unit: CalendarUnit,
    zone: &'static TimeZone,
}

/// Each zone that has been used. They are never freed, so that a `Window` can be `Copy`.
static ZONES: Mutex<BTreeMap<String, &'static TimeZone>> = Mutex::new(BTreeMap::new());

impl Calendar {
    pub(crate) fn new(unit: CalendarUnit, zone: &str) -> Result<Self> {
        let unknown = |cause| {
            let message = format!("{zone:?} is not a time zone such as \"America/New_York\"");
            Error::invalid(message).caused_by(cause)
        };
        let found = TimeZone::get(zone).map_err(unknown)?;
        let name = zone.to_ascii_lowercase();
        let zone = *ZONES.lock().entry(name).or_insert_with(|| Box::leak(Box::new(found)));
        Ok(Self { unit, zone })
    }

    /// Stands for the zone in stored state.
    pub(crate) fn zone_hash(self) -> i64 {
        xxh3_64(self.zone.iana_name().unwrap_or_default().as_bytes()) as i64
    }

    /// The start and the end of the day, week or month that holds `time`.
    pub(crate) fn bounds_of(self, time: i64) -> Result<(i64, i64), jiff::Error> {
        let date = self.zone.to_datetime(Timestamp::from_millisecond(time)?).date();
        let (mut first, length) = match self.unit {
            CalendarUnit::Day => (date, 1.day()),
            CalendarUnit::Week => {
                (date.checked_sub(date.weekday().to_monday_zero_offset().days())?, 1.week())
            }
            CalendarUnit::Month => (date.first_of_month(), 1.month()),
        };
        // Where the clocks skip midnight, this gives the day's first instant.
        let start_of = |date: jiff::civil::Date| {
            self.zone.to_timestamp(date.into()).map(Timestamp::as_millisecond)
        };
        // Where the clocks go back over midnight, a date comes again after the next has begun.
        if start_of(first.checked_add(length)?)? <= time {
            first = first.checked_add(length)?;
        }
        Ok((start_of(first)?, start_of(first.checked_add(length)?)?))
    }
}

impl PartialEq for Calendar {
    fn eq(&self, other: &Self) -> bool {
        (self.unit, self.zone_hash()) == (other.unit, other.zone_hash())
    }
}

impl Eq for Calendar {}

impl Hash for Calendar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.unit, self.zone_hash()).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instant_lies_in_its_own_window_where_midnight_is_skipped_or_repeated() {
        // Samoa skipped 30 December 2011. St. John's went back from 00:01 to 23:01 until 2011.
        for zone in ["Pacific/Apia", "America/St_Johns", "America/Sao_Paulo", "America/Havana"] {
            let days = Calendar::new(CalendarUnit::Day, zone).unwrap();
            let mut last = days.bounds_of(1_262_304_000_000).unwrap();
            for time in (1_262_304_000_000..1_330_000_000_000).step_by(20 * 60 * 1000) {
                let (start, end) = days.bounds_of(time).unwrap();
                assert!((start..end).contains(&time), "{zone} at {time}");
                assert!((start, end) == last || start == last.1, "{zone} at {time}");
                last = (start, end);
            }
        }
    }
}
