//! Count and sum a field for each key and UTC day, exactly once:
//! `cargo run --example daily_totals URL SOURCE DEST TIME_FIELD NUMBER_FIELD`
//!
//! A day is written when a later one begins on its partition. Days that are still open stay in the
//! state, so kill it at any moment and run it again. Events with no time or no number are in
//! `anabranch dead-letters list SOURCE daily-totals`.

use std::time::{Duration, SystemTime};

use anabranch::{BoxError, Client, Failure, Window};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

type Object = Map<String, Value>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Total {
    count: u64,
    sum: f64,
}

#[derive(Serialize, Deserialize)]
struct DailyTotal {
    count: u64,
    start: Option<String>,
    sum: f64,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, source, dest, time_field, number_field] = arguments
        .try_into()
        .map_err(|_| "usage: daily_totals URL SOURCE DEST TIME_FIELD NUMBER_FIELD")?;
    let client = Client::connect(url).await?;
    let source = client.stream(source).json::<Object>().open().await?;
    let dest = client.stream(dest).json::<DailyTotal>().open().await?;

    source
        .group("daily-totals")
        .dead_letters()
        // What can fail comes before the window.
        .try_map(move |row| Ok((time(&row, &time_field)?, number(&row, &number_field)?)))
        .event_time(|row| row.0)
        .window(Window::tumbling(DAY))
        .fold(Total::default(), |total, row| {
            total.count += 1;
            total.sum += row.1;
        })
        .map(|day| {
            let start = Timestamp::try_from(day.start).ok().map(|start| start.to_string());
            DailyTotal { count: day.value.count, start, sum: day.value.sum }
        })
        .publish(&dest)
        .exactly_once()
        .run_to_end()
        .await?;
    Ok(())
}

fn time(row: &Object, field: &str) -> Result<SystemTime, Failure> {
    let time = row.get(field).and_then(|value| value.as_str()?.trim().parse::<Timestamp>().ok());
    time.and_then(|time| SystemTime::try_from(time).ok())
        .ok_or_else(|| Failure::reject(format!("{field} is no RFC 3339 time")))
}

fn number(row: &Object, field: &str) -> Result<f64, Failure> {
    let number = row.get(field).and_then(|value| {
        value.as_f64().or(value.as_str().and_then(|text| text.trim().parse().ok()))
    });
    number
        .filter(|number| number.is_finite())
        .ok_or_else(|| Failure::reject(format!("{field} is no number")))
}
