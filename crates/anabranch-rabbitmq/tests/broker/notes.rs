//! What rests on stored offsets with their top bit set.

use std::time::Duration;

use anabranch::{Compression, Durability, ErrorKind, Stream};
use anabranch_testkit::broker::official;
use anabranch_testkit::*;

use crate::rig;

const SEGMENT_BYTES: u64 = 64 << 10;

/// Each event fills a segment, and the broker sorts out its stored values when it starts the next.
async fn roll_segment(stream: &Stream<u64>) {
    let (producer, padding) =
        (stream.producer().await.unwrap(), "x".repeat(SEGMENT_BYTES as usize));
    producer.event(&0).header("padding", &padding).send().await.unwrap();
    producer.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn retention_drops_a_stored_offset_and_keeps_a_note() {
    let (rig, official) = (rig(), official::connection(&broker::shared_url()).await);
    let builder = rig.builder().partitions(1).segment_bytes(SEGMENT_BYTES).max_bytes(SEGMENT_BYTES);
    let (stream, partition) = (builder.create().await.unwrap(), format!("{}-0", rig.name()));
    publish(&stream, 0..3).await;
    let last = run_to_end(&stream, "g").await.deliveries()[2].offset;
    let query = async |name: &str| official.query_offset(name.into(), &partition).await.ok();
    assert_eq!(query("g").await, Some(last));

    eventually("the offset to be dropped", async || {
        roll_segment(&stream).await;
        query("g").await.is_none()
    })
    .await;
    assert_eq!(query("anabranch~commit~g").await, Some(1 << 63 | (last + 1)));
    assert_eq!(committed(&stream, "g").await, Some(last));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_producer_that_the_broker_has_forgotten_says_so() {
    let rig = rig();
    let stream = rig.builder().partitions(1).segment_bytes(SEGMENT_BYTES).create().await.unwrap();
    let send_as = async |name: &str| {
        let producer = stream.producer().name(name).await?;
        producer.event(&0).sequence(0).send().await?;
        producer.close().await
    };
    for number in 0..=255 {
        send_as(&format!("loader-{number}")).await.unwrap();
    }
    roll_segment(&stream).await;
    roll_segment(&stream).await;
    assert_fails(send_as("loader-0").await, ErrorKind::Forgotten, &["\"loader-0\"", "255"]);
    send_as("loader-255").await.unwrap();
    send_as("new").await.unwrap();
    assert_eq!(stored(&stream).await.values().len(), 256 + 2 + 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn describe_shows_the_settings_that_a_stream_was_created_with() {
    let (rig, week) = (rig(), Duration::from_secs(7 * 86_400));
    rig.builder()
        .partitions(2)
        .max_bytes(1 << 30)
        .max_age(week)
        .replicas(1)
        .create()
        .await
        .unwrap();
    let info = rig.open().await.describe().await.unwrap();
    let settings = (info.max_bytes(), info.max_age(), info.segment_bytes(), info.durability());
    assert_eq!(settings, (Some(1 << 30), Some(week), Some(64 << 20), Some(Durability::Buffered)));
    assert!(info.partitions().iter().all(|partition| partition.events() == 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn settings_that_rabbitmq_cannot_honour_are_refused() {
    let rig = rig();
    for (builder, cause) in [
        (rig.builder().durability(Durability::Synced), "never waits for a disk"),
        (rig.builder().compression(Compression::Zstd), "?compression=zstd"),
        (rig.builder().segment_bytes(2000), "64.0 KiB to 2.0 GiB"),
    ] {
        assert_fails(builder.create().await, ErrorKind::InvalidInput, &[cause]);
    }
    assert_fails(rig.builder().open().await, ErrorKind::NotFound, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_stream_that_has_lost_a_partition_does_not_open() {
    let rig = rig();
    rig.create(3).await;
    official::environment().await.delete_stream(&format!("{}-2", rig.name())).await.unwrap();
    assert_fails(rig.builder().open().await, ErrorKind::Damaged, &["with 3 partitions and has 2"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_producer_of_a_deleted_stream_never_writes_to_its_replacement() {
    let rig = rig();
    let process = rig.process();
    let old = process.builder().partitions(1).create().await.unwrap();
    let (used, unused) = (old.producer().await.unwrap(), process.open().await);
    used.send("k", &0).await.unwrap().confirmed().await.unwrap();
    unused.describe().await.unwrap();
    process.client.delete_stream(rig.name()).await.unwrap();
    let new = process.builder().partitions(1).create().await.unwrap();
    let current = new.producer().await.unwrap();
    current.send("k", &1).await.unwrap().confirmed().await.unwrap();

    for stale in [used, unused.producer().await.unwrap()] {
        assert_fails(
            stale.send("k", &2).await.unwrap().confirmed().await,
            ErrorKind::NotFound,
            &["deleted"],
        );
    }
    assert_eq!(stored(&new).await.values(), [1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn another_client_s_commit_outlives_retention_once_a_member_has_seen_it() {
    let (rig, official) = (rig(), official::connection(&broker::shared_url()).await);
    let builder = rig.builder().partitions(1).segment_bytes(SEGMENT_BYTES).max_bytes(SEGMENT_BYTES);
    let (stream, partition) = (builder.create().await.unwrap(), format!("{}-0", rig.name()));
    publish(&stream, 0..3).await;
    let last = offset_of(&stream, 2).await;
    official.store_offset("g", &partition, last).await.unwrap();
    let query = async || official.query_offset("g".into(), &partition).await.ok();
    assert_eq!((query().await, run_to_end(&stream, "g").await.values()), (Some(last), vec![]));
    eventually("the offset to be dropped", async || {
        roll_segment(&stream).await;
        query().await.is_none()
    })
    .await;
    assert_eq!(committed(&stream, "g").await, Some(last));
}
