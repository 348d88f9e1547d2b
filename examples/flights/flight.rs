//! The inputs, and times as the jobs read and write them.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Flight {
    pub(crate) id: u64,
    pub(crate) time: Time,
    pub(crate) tailnum: String,
    pub(crate) carrier: String,
    pub(crate) origin: String,
    pub(crate) dest: String,
    /// In minutes. A cancelled flight has none.
    pub(crate) delay: Option<i64>,
}

/// The weather at an airport.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) origin: String,
    pub(crate) time: Time,
    /// In degrees Fahrenheit, unless it was not measured.
    pub(crate) temp: Option<f64>,
}

/// A flight, and the time of a reading that goes with it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Match {
    pub(crate) id: u64,
    pub(crate) reading: Option<Time>,
}

/// It is written as RFC 3339.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "Timestamp")]
pub(crate) struct Time(#[serde(serialize_with = "write_time")] pub(crate) SystemTime);

impl TryFrom<Timestamp> for Time {
    type Error = jiff::Error;

    fn try_from(time: Timestamp) -> Result<Self, jiff::Error> {
        time.try_into().map(Self)
    }
}

fn write_time<S: serde::Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
    Timestamp::try_from(*time).map_err(serde::ser::Error::custom)?.serialize(out)
}
