//! A broker that is short of disk space, and has a small frame size.

use std::time::Duration;

use anabranch::{Client, ErrorKind, Health};
use anabranch_testkit::broker::Broker;
use anabranch_testkit::*;

/// One test, since starting a broker takes long.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn an_alarm_and_a_small_frame_size_are_named_and_cost_no_event() {
    let broker = Broker::start(1, "stream.frame_max = 65536");
    let client = Client::connect(broker.nodes[0].url()).await.unwrap();
    bounded(events_are_held_to_the_frame_size(&client)).await;
    bounded(an_alarm_holds_up_producers_only(&client, &broker)).await;
}

async fn events_are_held_to_the_frame_size(client: &Client) {
    let producer = client.stream("large").create().await.unwrap().producer().await.unwrap();
    let refused = producer.event(&vec![0; 65_536]).send().await;
    assert_fails(refused, ErrorKind::TooLarge, &["65536 bytes", "limit is 60529"]);
    producer.event(&vec![0; 60_529]).send().await.unwrap().confirmed().await.unwrap();
}

async fn an_alarm_holds_up_producers_only(client: &Client, broker: &Broker) {
    let node = &broker.nodes[0];
    let stream = client.stream("orders").partitions(1).json::<u64>().create().await.unwrap();
    let patient = stream.producer().delivery_time_limit(Duration::from_secs(200)).await.unwrap();
    patient.send(key_of(0), &0).await.unwrap().confirmed().await.unwrap();

    node.control(&["set_disk_free_limit", "1000000GB"]);
    let mut sent = 1;
    // The broker reads one more time before it stops.
    eventually("the alarm to show", async || {
        patient.send(key_of(sent), &sent).await.unwrap();
        sent += 1;
        matches!(patient.health(), Health::Disconnected(cause) if cause.kind() == ErrorKind::DiskFull)
    })
    .await;

    let newcomer = Client::connect(node.url())
        .await
        .unwrap()
        .stream("orders")
        .json::<u64>()
        .open()
        .await
        .unwrap();
    let hasty = newcomer.producer().delivery_time_limit(Duration::from_secs(2)).await.unwrap();
    let refused = hasty.send("k", &u64::MAX).await.unwrap().confirmed().await;
    assert!(!assert_fails(refused, ErrorKind::DiskFull, &["disk alarm"]).may_be_stored());
    assert_eq!(run_to_end(&stream, "g").await.values()[0], 0);
    caught_up(&stream, "g").await;

    node.control(&["set_disk_free_limit", "1MB"]);
    patient.close().await.unwrap();
    stored(&stream).await.assert_once_in_key_order(sent);
}
