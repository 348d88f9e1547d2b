//! Event time, as whole milliseconds since the Unix epoch.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anabranch_core::{Age, format_rfc3339};

use crate::event::Origin;
use crate::failure::{TaskResult, guard};
use crate::{Event, Failure};

/// The years 1 to 9999, which RFC 3339 can write.
pub(crate) const TIMES: RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

/// As good as for ever, and far from overflow when a few are added to a time.
const LONGEST_MILLIS: i64 = 1 << 56;

pub(crate) const DEFAULT_MAX_AHEAD: i64 = 5 * 60 * 1000;

type ReadTime<T> = Box<dyn Fn(&Event<T>) -> SystemTime + Send + Sync>;

pub(crate) struct EventTime<T> {
    /// `None` for the time that an earlier stage or step gave it, or else that at which it was stored.
    read_time: Option<ReadTime<T>>,
    pub(crate) max_ahead: i64,
}

impl<T> EventTime<T> {
    pub(crate) fn new(read_time: Option<ReadTime<T>>) -> Self {
        Self { read_time, max_ahead: DEFAULT_MAX_AHEAD }
    }

    /// A time that is too far ahead is refused rather than cut back, since even the cut time would
    /// make all of a backfill late.
    #[inline]
    pub(crate) fn time_of(&self, event: &Event<T>) -> TaskResult<i64> {
        let stored_at = event.origin.span().timestamp.0.min(*TIMES.end() as u64) as i64;
        let Some(read_time) = &self.read_time else {
            let given = event.origin.time;
            return Ok(if given == Origin::NO_TIME { stored_at } else { given });
        };
        let reading = guard(|| match from_system_time(read_time(event)) {
            time if time - stored_at <= self.max_ahead && TIMES.contains(&time) => Ok(time),
            time => Err(self.refusal(time - stored_at)),
        });
        reading.map_err(|failure| failure.of_stage("event_time", event.offset()))
    }

    #[cold]
    fn refusal(&self, ahead: i64) -> Failure {
        if ahead <= self.max_ahead {
            return Failure::reject("its time lies outside the years 1 to 9999");
        }
        let [ahead, most] =
            [ahead, self.max_ahead].map(|span| Age::from(Duration::from_millis(span as u64)));
        Failure::reject(format!("its time is {ahead} after it was stored, and max_ahead is {most}"))
    }
}

#[inline]
pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(LONGEST_MILLIS as u128) as i64
}

/// Rounds down, also before 1970.
#[inline]
pub(crate) fn from_system_time(time: SystemTime) -> i64 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(since) => millis(since),
        Err(before) => -millis(before.duration().saturating_add(Duration::from_nanos(999_999))),
    }
}

pub(crate) fn to_system_time(time: i64) -> SystemTime {
    // A Unix `SystemTime` holds 2^63 seconds either way, so any count of milliseconds fits.
    let distance = Duration::from_millis(time.unsigned_abs());
    if time < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
}

/// For a message.
pub(crate) fn describe_time(time: i64) -> String {
    format_rfc3339(time).unwrap_or_else(|| format!("{time} ms"))
}

pub(crate) fn describe_window((start, end): (i64, i64)) -> String {
    format!("the window from {} to {}", describe_time(start), describe_time(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_round_down_on_both_sides_of_the_epoch() {
        let micros = Duration::from_micros;
        let times =
            [UNIX_EPOCH - micros(1500), UNIX_EPOCH - micros(1000), UNIX_EPOCH + micros(1500)];
        assert_eq!(times.map(from_system_time), [-2, -1, 1]);
        assert_eq!(to_system_time(-1), times[1]);
    }
}
