//! Crossing with Python's pika, over AMQP 0-9-1.

use std::process::Command;

use anabranch::{ErrorKind, Start};
use anabranch_testkit::broker::with_options;
use anabranch_testkit::*;
use serde_json::{Value, json};

use super::{node, rig};
use crate::open_at;

pub(super) fn pika(command: &str, rig: &Rig, arguments: &[&str]) -> String {
    let output = Command::new(broker::installation().join("bin/python"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/own_broker/pika_peer.py"))
        .args([&node().amqp_port.to_string(), command, rig.name()])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn it_reads_our_plain_and_packed_events() {
    let rig = rig();
    rig.create(1).await;
    for (values, options) in [(0..50, "packed=false"), (50..100, "packed=true")] {
        let stream = open_at(&with_options(&node().url(), options), &rig).await;
        let producer = stream.producer().await.unwrap();
        for value in values {
            producer.event(&value).key(&key_of(value)).header("名", "値").send().await.unwrap();
        }
        producer.close().await.unwrap();
    }
    let read: Vec<Value> =
        pika("read", &rig, &["100"]).lines().map(|line| line.parse().unwrap()).collect();
    let sent = |value: u64| json!({"headers": {"x-key": key_of(value), "名": "値"}, "body": value.to_string()});
    assert_eq!(read, (0..100).map(sent).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn we_read_its_messages_with_their_properties_as_headers() {
    let rig = rig();
    let stream = rig.create(1).await;
    pika("publish", &rig, &["20"]);
    assert_eq!(run_to_end(&stream, "g").await.values(), numbers(0..20));

    let event = stream.reader(Start::Last).await.unwrap().next().await.unwrap().unwrap();
    assert_eq!(event.key(), Some(&b"k-19"[..]));
    for (name, value) in [
        ("customer", "c-19"),
        ("vip", "true"),
        ("message-id", "m-19"),
        ("content-type", "application/json"),
        ("creation-time", "1700000000000"),
        ("x-routing-key", "0"),
    ] {
        assert_eq!(event.headers().get(name), Some(value), "{:?}", event.headers());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_mirror_of_its_messages_has_their_properties_and_typed_headers_as_text_headers() {
    let rig = rig();
    let copy = rig.sibling();
    let (source, dest) = (rig.create(1).await, copy.create(1).await);
    pika("publish-typed", &rig, &[]);
    source.mirror_to(&dest).await.unwrap().run_to_end().await.unwrap();

    let event = dest.reader(Start::First).await.unwrap().next().await.unwrap().unwrap();
    assert_eq!(event.key(), Some(&b"42"[..]));
    let headers = json!({
        "content-type": "text/plain",
        "x-key": "42",
        "text": "é",
        "cents": "-5",
        "large": "1099511627776",
        "vip": "true",
        "none": "",
        "bytes": "ff00",
        "time": "1700000000000",
        "x-list": r#"[1,"a"]"#,
        "x-table": r#"{"a":[true]}"#,
        "x-exchange": rig.name(),
        "x-routing-key": "0",
    });
    let read: Value = pika("read", &copy, &["1"]).parse().unwrap();
    assert_eq!(read, json!({"headers": headers, "body": "7"}));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_plain_stream_that_an_exchange_of_its_name_feeds_stays_plain() {
    let rig = rig();
    pika("bind", &rig, &[&format!("key={}", rig.name())]);
    publish(&rig.open().await, 0..100).await;
    assert_eq!(stored(&rig.open().await).await.values(), numbers(0..100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn an_exchange_that_feeds_other_streams_is_not_deleted() {
    let rig = rig();
    let (client, audit) = (rig.process().client, format!("audit-{}", rig.name()));
    pika("bind", &rig, &[&format!("key={audit}")]);
    assert_fails(client.delete_stream(rig.name()).await, ErrorKind::InvalidInput, &[&audit]);
    client.delete_stream(&audit).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_partition_may_have_several_binding_keys() {
    let rig = rig();
    let bindings = [("de", "eu"), ("fr", "eu"), ("us", "us")]
        .map(|(key, zone)| format!("{key}={}-{zone}", rig.name()));
    pika("bind", &rig, &bindings.each_ref().map(String::as_str));
    let stream = rig.open().await;
    let producer = stream.producer().await.unwrap();
    for (value, key) in (0..).zip(["de", "fr", "us"]) {
        producer.send(key, &value).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(stream.describe().await.unwrap().partitions().len(), 2);
    assert_eq!(run_to_end(&stream, "g").await.sorted(), [0, 1, 2]);
}
