//! What a producer and a group cost while nothing happens.

use std::time::Duration;

use anyhow::Result;

use crate::shared::scratch_dir;
use crate::{buffered, connect, process};

const SPAN: Duration = Duration::from_secs(20);

pub(crate) async fn run() -> Result<()> {
    let dir = scratch_dir()?;
    let stream = buffered(&connect(dir.path()).await?, "bench").partitions(64).create().await?;
    let (producer, member) =
        (stream.producer().await?, stream.group("bench").for_each(async |_| Ok(())).spawn());
    member.ready().await?;
    for number in 0..10_000_u64 {
        producer.send(number.to_le_bytes(), "body").await?;
    }
    producer.flush().await?;
    anabranch_testkit::caught_up(&stream, "bench").await;

    let before = process::cpu_time();
    tokio::time::sleep(SPAN).await;
    let percent = 100.0 * (process::cpu_time() - before).div_duration_f64(SPAN);
    println!(
        "An idle producer and group on 64 partitions take {percent:.2}% of a core; the aim is under 1%."
    );
    Ok(member.shutdown().await?)
}
