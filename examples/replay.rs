//! Read a stream's past again, from an offset or a time: `cargo run --example replay [URL]`

use std::time::{Duration, SystemTime};

use anabranch::{Client, ReaderBuilder, Start};

#[tokio::main]
async fn main() -> anabranch::Result<()> {
    let client = Client::connect(std::env::args().nth(1).unwrap_or("memory:".into())).await?;
    let readings = client.stream("readings").partitions(1).json::<f64>().create().await?;
    let producer = readings.producer().await?;

    for celsius in [20.5, 20.7, 20.6] {
        producer.send("boiler", &celsius).await?.confirmed().await?;
    }
    let incident = a_moment_between_events().await;
    for celsius in [64.0, 97.3] {
        producer.send("boiler", &celsius).await?;
    }
    producer.close().await?;

    // A reader is in no group, so it commits nothing and disturbs nobody.
    show("everything", readings.reader(Start::First).until_end()).await?;
    show("from offset 2", readings.reader(Start::Offset(2)).until_end()).await?;
    show("before the incident", readings.reader(Start::First).until(incident)).await?;
    show("the last 15 minutes", readings.reader("15m ago".parse()?).until_end()).await?;

    // To run the past through a pipeline, start a new group there.
    readings
        .group("post-mortem")
        .start(Start::Time(incident))
        .for_each(async |celsius| {
            println!("since the incident: {}", *celsius);
            Ok(())
        })
        .run_to_end()
        .await
}

async fn show(title: &str, reader: ReaderBuilder<f64>) -> anabranch::Result<()> {
    let (mut reader, mut values) = (reader.await?, Vec::new());
    while let Some(event) = reader.next().await {
        values.push(event?.into_inner());
    }
    println!("{title}: {values:?}");
    Ok(())
}

/// Timestamps are whole milliseconds, so this leaves some on either side.
async fn a_moment_between_events() -> SystemTime {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let moment = SystemTime::now();
    tokio::time::sleep(Duration::from_millis(10)).await;
    moment
}
