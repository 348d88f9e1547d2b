//! What a producer, a group and a pipeline of several steps cost while nothing happens.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::shared::{cpu_time, scratch_dir};
use crate::trips::{Counted, fill};
use crate::{backfill, buffered, connect, process};

/// The slowest looks at an idle partition are this far apart.
const SPAN: Duration = Duration::from_secs(30);

/// For idle partitions to follow the others, and for the last notes.
const SETTLING: Duration = Duration::from_secs(20);

pub(crate) async fn run() -> Result<()> {
    producer_and_group().await?;
    three_steps().await?;
    many_streams().await
}

async fn percent_of_a_core() -> f64 {
    let before = cpu_time();
    tokio::time::sleep(SPAN).await;
    100.0 * (cpu_time() - before).div_duration_f64(SPAN)
}

async fn three_steps() -> Result<()> {
    let dir = scratch_dir()?;
    let trips = fill(connect(dir.path()).await?.stream("bench").partitions(8), 10_000).await?;
    let member = backfill::three_steps(&trips, &Counted::default()).spawn();
    member.caught_up().await?;
    tokio::time::sleep(SETTLING).await;

    let (before, percent) = (last_change_in(dir.path())?, percent_of_a_core().await);
    ensure!(last_change_in(dir.path())? == before, "the idle pipeline has written something");
    println!(
        "Three idle steps on 8 partitions write nothing, and take {percent:.2}% of a core; the aim is under 1%."
    );
    Ok(member.shutdown().await?)
}

/// Of events, commits and notes. A member's heartbeat is no stored data.
fn last_change_in(path: &Path) -> Result<SystemTime> {
    if !path.is_dir() {
        return Ok(path.metadata()?.modified()?);
    }
    let entries = path.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    let mut stored = entries.iter().filter(|entry| entry.file_name() != "members");
    stored.try_fold(UNIX_EPOCH, |last, entry| Ok(last.max(last_change_in(&entry.path())?)))
}

async fn producer_and_group() -> Result<()> {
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

    let percent = percent_of_a_core().await;
    println!(
        "An idle producer and group on 64 partitions take {percent:.2}% of a core; the aim is under 1%."
    );
    Ok(member.shutdown().await?)
}

/// Every partition has had an event, so all that a producer or a member ever opens has been opened.
pub(crate) async fn many_streams() -> Result<()> {
    const STREAMS: u32 = 500;
    const PARTITIONS: u32 = 8;
    let dir = scratch_dir()?;
    let client = connect(dir.path()).await?;
    let start = async |number| {
        let stream =
            client.stream(format!("bench-{number}")).partitions(PARTITIONS).create().await?;
        let producer = stream.producer().await?;
        for number in 0..200_u64 {
            producer.send(number.to_le_bytes(), "body").await?;
        }
        producer.flush().await?;
        let member = stream.group("bench").for_each(async |_| Ok(())).spawn();
        member.caught_up().await.map(|()| (producer, member))
    };
    let running: Vec<_> = stream::iter(0..STREAMS).map(start).buffered(8).try_collect().await?;
    tokio::time::sleep(2 * SETTLING).await;

    let (percent, descriptors) = (percent_of_a_core().await, process::descriptors()?);
    println!(
        "{STREAMS} idle streams of {PARTITIONS} partitions, each with a producer and a member, take \
         {percent:.2}% of a core and {:.2} descriptors a partition; the aims are under 5% and 2.",
        descriptors / f64::from(STREAMS * PARTITIONS)
    );
    for (_, member) in running {
        member.shutdown().await?;
    }
    Ok(())
}
