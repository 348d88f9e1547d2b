//! Streams that another client has created.

use anabranch::{ErrorKind, Partitioner};
use anabranch_testkit::broker::official;
use anabranch_testkit::*;

use crate::rig;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_plain_stream_is_one_partition() {
    let (rig, official) = (rig(), official::environment().await);
    official.stream_creator().create(rig.name()).await.unwrap();
    let stream = rig.open().await;
    assert_eq!(stream.describe().await.unwrap().partitions().len(), 1);
    publish(&stream, 0..100).await;
    assert_eq!(run_to_end(&stream, "g").await.values(), numbers(0..100));
    assert_fails(rig.builder().partitions(2).create().await, ErrorKind::Mismatch, &["1, not 2"]);

    let client = rig.process().client;
    assert!(client.streams().await.unwrap().contains(&rig.name().into()));
    client.delete_stream(rig.name()).await.unwrap();
    assert_fails(rig.builder().open().await, ErrorKind::NotFound, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn named_binding_keys_route_and_are_never_hashed() {
    let (rig, creator) = (rig(), official::environment().await.stream_creator());
    let zones = ["west", "east", "2"].map(String::from).to_vec();
    creator.create_super_stream(rig.name(), 3, Some(zones)).await.unwrap();
    let stream = rig.open().await;
    assert_eq!(stream.describe().await.unwrap().partitioner(), "binding-key");
    let hashed = rig.builder().partitioner(Partitioner::murmur3()).open().await;
    assert_fails(hashed, ErrorKind::Mismatch, &["binding-key"]);

    let producer = stream.producer().await.unwrap();
    for (partition, zone) in [(0, "west"), (1, "east"), (2, "2"), (1, "east")] {
        producer.send(zone, &partition).await.unwrap();
    }
    assert_fails(
        producer.send("north", &9).await,
        ErrorKind::InvalidInput,
        &["no partition has the key \"north\""],
    );
    assert_fails(producer.event(&9).send().await, ErrorKind::InvalidInput, &["need a key"]);
    producer.close().await.unwrap();
    let events = stored(&stream).await.deliveries();
    assert!(
        events.len() == 4 && events.iter().all(|event| u64::from(event.partition) == event.value)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_partition_is_not_a_stream_of_its_own() {
    let rig = rig();
    let (stream, client, partition) =
        (rig.create(2).await, rig.process().client, format!("{}-1", rig.name()));
    let cause = format!("partition of the stream {:?}", rig.name());
    assert_fails(client.stream(&partition).create().await, ErrorKind::InvalidInput, &[&cause]);
    assert_fails(client.delete_stream(&partition).await, ErrorKind::InvalidInput, &[&cause]);
    publish(&stream, 0..100).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_stream_in_the_way_of_a_partition_is_named_and_left_alone() {
    let (rig, official) = (rig(), official::environment().await);
    let in_the_way = format!("{}-0", rig.name());
    official.stream_creator().create(&in_the_way).await.unwrap();
    let url = broker::with_options(&broker::shared_url(), "timeout=1s");
    let created = anabranch::Client::connect(url).await.unwrap().stream(rig.name()).create().await;
    assert_fails(created, ErrorKind::Unavailable, &["another queue or stream", &in_the_way]);
    official.delete_stream(&in_the_way).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn outputs_from_the_embedded_log_follow_binding_keys() {
    let (rig, creator) = (rig(), official::environment().await.stream_creator());
    creator
        .create_super_stream(rig.name(), 2, Some(vec!["key-1".into(), "key-0".into()]))
        .await
        .unwrap();
    let (dest, embedded) = (rig.open().await, Rig::in_memory());
    let source = embedded.create(1).await;
    publish(&source, 0..3).await;
    source.group("g").dead_letters().publish(&dest).exactly_once().run_to_end().await.unwrap();
    let events = stored(&dest).await.deliveries();
    assert!(
        events.len() == 2
            && events.iter().all(|event| u64::from(1 - event.partition) == event.value)
    );
    assert_eq!(dead_numbers(&source, "g").await, [2]);

    let too_wide = Rig::in_memory().create(129).await.group("g").publish(&dest).exactly_once();
    assert_fails(
        too_wide.run_to_end().await,
        ErrorKind::InvalidInput,
        &["128 source partitions, not 129"],
    );
}
