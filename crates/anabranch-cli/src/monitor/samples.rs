//! A few events or dead letters, cut down to what a page can show.

use std::time::SystemTime;

use anabranch::{Bytes, Client, Event, Result, Start, Stream};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::escape;

const SHOWN: usize = 25;
const MAX_TEXT_BYTES: usize = 1000;
const MAX_HEADERS: usize = 20;
const PARTITIONS_AT_ONCE: usize = 8;

/// The newest first. With many partitions, each gives only its last few.
pub(super) async fn recent_events(client: &Client, stream: &str) -> Result<Value> {
    let stream = client.stream(stream).open().await?;
    let depth = (1000 / u64::from(stream.partitions())).clamp(1, SHOWN as u64);
    let info = stream.describe().await?;
    let starts = info.partitions().iter().filter_map(|partition| {
        let (first, last) = partition.first_offset().zip(partition.last_offset())?;
        Some((partition.partition(), first.max(last.saturating_sub(depth - 1))))
    });
    let readings: Vec<_> =
        starts.map(|(partition, start)| read(&stream, partition, start)).collect();
    let mut events = futures_util::stream::iter(readings)
        .buffer_unordered(PARTITIONS_AT_ONCE)
        .try_concat()
        .await?;
    events.sort_by_key(|&(time_and_offset, _)| std::cmp::Reverse(time_and_offset));
    Ok(events.into_iter().take(SHOWN).map(|(_, event)| event).collect())
}

/// The events from `start` on, each with its time and offset.
async fn read(
    stream: &Stream<Bytes>,
    partition: u32,
    start: u64,
) -> Result<Vec<((SystemTime, u64), Value)>> {
    let reader = stream.reader(Start::Offset(start)).partition(partition).until_end().await?;
    let events: Vec<_> = reader.take(SHOWN).collect().await;
    // A message that cannot be read does not hide the others.
    Ok(events
        .iter()
        .flatten()
        .map(|event| ((event.timestamp(), event.offset()), show(event)))
        .collect())
}

pub(super) async fn dead_letters(client: &Client, stream: &str, group: &str) -> Result<Value> {
    let (mut letters, mut shown) =
        (client.stream(stream).open().await?.read_dead_letters(group).await?, Vec::new());
    while shown.len() < SHOWN
        && let Some(letter) = letters.next().await.transpose()?
    {
        let view = shown.push_mut(show(letter.event()));
        (view["error"], view["attempts"]) =
            (text(letter.error().as_bytes()).into(), letter.attempts().into());
        letter.step().inspect(|&step| view["step"] = text(step.as_bytes()).into());
    }
    Ok(shown.into())
}

fn show(event: &Event<Bytes>) -> Value {
    let headers = event.headers().iter().take(MAX_HEADERS);
    let since_epoch = event.timestamp().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    json!({
        "partition": event.partition(),
        "offset": event.offset(),
        "at": since_epoch.as_millis() as f64,
        "key": event.key().map(text),
        "headers": headers.map(|(name, value)| [name, value].map(|part| text(part.as_bytes()))).collect::<Vec<_>>(),
        "body": text(event),
    })
}

/// What is not UTF-8, or would not show, is escaped.
fn text(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes[..bytes.len().min(MAX_TEXT_BYTES)].utf8_chunks() {
        shown += &escape::printable(chunk.valid());
        shown.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    if bytes.len() > MAX_TEXT_BYTES {
        shown += &format!("… ({} bytes in all)", bytes.len());
    }
    shown
}
