//! What users do with a data directory. Any step may fail, and the next is tried all the same.

use std::time::{Duration, UNIX_EPOCH};

use anabranch::{Bytes, Client, Event, Result, Start, Stream, Window};

use crate::image::{INDEXED_EVENTS, start_time};

const MINUTE: Duration = Duration::from_secs(60);

pub(crate) async fn use_stream(client: &Client, name: &str) {
    let Ok(stream) = client.stream(name).open().await else { return };
    if stream.partitions() > 8 {
        // Each would only be found missing.
        return drop(stream.describe().await);
    }
    for start in [Start::First, Start::Offset(25), Start::Last, Start::Time(start_time() - MINUTE)]
    {
        let _ = read(&stream, start).await;
    }
    let _ = stream.group("new").for_each(async |_| Ok(())).run_to_end().await;
    let _ = client.monitor().survey().await.render_metrics();
    let _ = append(&stream).await;
    let _ = stream.repair().await;
    let _ = read(&stream, Start::First).await;
    let _ = stream.change_retention().max_bytes(Some(2048.into())).apply().await;
    let _ = append(&stream).await;
}

async fn read(stream: &Stream<Bytes>, start: Start) -> Result<()> {
    let (mut reader, mut last) = (stream.reader(start).until_end().await?, None);
    while let Some(event) = reader.next().await {
        let event = event?;
        assert!(last.replace(event.offset()) < Some(event.offset()), "an offset came twice");
        let _ = (event.key(), event.headers().iter().count(), event.timestamp());
    }
    Ok(())
}

/// Enough to begin a segment.
async fn append(stream: &Stream<Bytes>) -> Result<()> {
    let producer = stream.producer().name("producer").await?;
    producer.event(&Bytes::from(vec![b'1'; 1000])).key("key").sequence(99).send().await?;
    producer.close().await.map(drop)
}

/// An index is never trusted, so nothing in it may change what is read.
pub(crate) async fn seek_rightly(client: &Client) {
    let stream = client.stream("indexed").open().await.unwrap();
    for wanted in [3, INDEXED_EVENTS / 2, INDEXED_EVENTS - 1] {
        let time = start_time() + Duration::from_secs(wanted);
        for start in [Start::Offset(wanted), Start::Time(time)] {
            let event = stream.reader(start).await.unwrap().next().await.unwrap().unwrap();
            assert_eq!((event.offset(), event[0]), (wanted, wanted as u8), "{start:?}");
        }
    }
}

/// Runs one of the fixture's groups on, and then operates on it.
pub(crate) async fn run_group(client: &Client, group: &str) {
    let source: Stream<u64> = client.stream("source").json().open().await.unwrap();
    let _ = consume(client, &source, group).await;
    let _ = list_dead_letters(&source, group).await;
    if source.redrive(group).await.is_ok_and(|count| count > 0) {
        let _ = consume(client, &source, group).await;
    }
    let _ = source.describe_group(group).await;
    let _ = source.reset_group(group, Start::Offset(50)).apply().await;
    let _ = consume(client, &source, group).await;
}

async fn consume(client: &Client, source: &Stream<u64>, group: &str) -> Result<()> {
    let (pipeline, add) = (source.group(group), |sum: &mut u64, value: u64| {
        *sum = sum.wrapping_add(value);
        *sum
    });
    let output = async || client.stream(group).json::<u64>().open().await;
    let window = match group {
        "tumbling" => Window::tumbling(MINUTE),
        "sessions" => Window::session(MINUTE),
        "sums" => {
            let sums = pipeline.stateful(move |sum: &mut Option<u64>, event: Event<u64>| {
                [add(sum.get_or_insert(0), *event)]
            });
            let sums = sums.expire_state_after(MINUTE).publish(&output().await?);
            return sums.exactly_once().run_to_end().await;
        }
        _ => return pipeline.dead_letters().for_each(async |_| Ok(())).run_to_end().await,
    };
    let timed = pipeline.event_time(|value| UNIX_EPOCH + MINUTE * (**value / 5) as u32);
    let totals = timed
        .window(window)
        .close_when_idle(MINUTE)
        .fold(0, move |sum, value| _ = add(sum, **value));
    totals.map(|total| total.value).publish(&output().await?).exactly_once().run_to_end().await
}

async fn list_dead_letters(source: &Stream<u64>, group: &str) -> Result<()> {
    let mut letters = source.read_dead_letters(group).await?;
    while let Some(letter) = letters.next().await.transpose()? {
        let _ = (letter.event().timestamp(), letter.event().headers().iter().count());
    }
    Ok(())
}
