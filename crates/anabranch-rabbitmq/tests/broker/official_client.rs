//! Crossing with the rabbitmq-stream-client crate.

use std::collections::BTreeMap;

use anabranch::Start;
use anabranch_testkit::broker::official;
use anabranch_testkit::*;
use futures_util::StreamExt;
use rabbitmq_stream_client::types::{
    HashRoutingMurmurStrategy, Message, OffsetSpecification, RoutingStrategy, SimpleValue, Value,
};

use crate::rig;

fn number_in(message: &Message) -> u64 {
    str::from_utf8(message.data().unwrap()).unwrap().parse().unwrap()
}

fn customer(message: &Message) -> String {
    key_of(number_in(message))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn it_reads_our_keys_headers_and_bodies() {
    let rig = rig();
    let producer = rig.create(3).await.producer().await.unwrap();
    for value in 0..300 {
        let (key, long) = (key_of(value), "é".repeat(value as usize));
        producer.event(&value).key(&key).header("long", &long).send().await.unwrap();
    }
    producer.close().await.unwrap();

    let builder =
        official::environment().await.super_stream_consumer().offset(OffsetSpecification::First);
    let deliveries: Vec<_> = { builder }.build(rig.name()).await.unwrap().take(300).collect().await;
    let mut values = Vec::new();
    for message in deliveries.iter().map(|delivery| delivery.as_ref().unwrap().message()) {
        let value = number_in(message);
        let key = message.message_annotations().unwrap().get("x-key");
        assert_eq!(key, Some(&Value::Simple(SimpleValue::String(key_of(value)))));
        let long = message.application_properties().unwrap().get("long");
        assert_eq!(long, Some(&SimpleValue::String("é".repeat(value as usize))));
        values.push(value);
    }
    values.sort_unstable();
    assert_eq!(values, numbers(0..300));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn we_read_its_messages_and_put_each_key_on_the_same_partition() {
    let (rig, official) = (rig(), official::environment().await);
    official.stream_creator().create_super_stream(rig.name(), 5, None).await.unwrap();
    let routing = RoutingStrategy::HashRoutingStrategy(HashRoutingMurmurStrategy {
        routing_extractor: &customer,
    });
    let mut producer = official.super_stream_producer(routing).build(rig.name()).await.unwrap();
    for value in 0..300_u64 {
        let builder = Message::builder()
            .body(value.to_string())
            .properties()
            .subject("order")
            .message_builder();
        let properties = builder
            .application_properties()
            .insert("customer", key_of(value))
            .insert("cents", -5_i32);
        producer.send(properties.message_builder().build(), |_| async {}).await.unwrap();
    }
    let stream = rig.builder().key_header("customer").open().await.unwrap();
    let event = stream.reader(Start::First).await.unwrap().next().await.unwrap().unwrap();
    let headers: BTreeMap<_, _> = event.headers().iter().collect();
    assert_eq!(
        headers,
        [("subject", "order"), ("customer", &key_of(*event)), ("cents", "-5")].into()
    );

    eventually("its events", async || stored(&stream).await.values().len() == 300).await;
    publish(&stream, 300..600).await;
    run_to_end(&stream, "g").await.assert_once_in_key_order(600);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn its_consumer_and_our_group_resume_where_the_other_stopped() {
    let (rig, ours) = (rig(), Seen::default());
    let (stream, partition) = (rig.create(1).await, format!("{}-0", rig.name()));
    publish(&stream, 0..100).await;
    stream.group("g").limit(45).for_each(ours.handler()).spawn().wait().await.unwrap();

    let last_finished = official::connection(&broker::shared_url())
        .await
        .query_offset("g".into(), &partition)
        .await
        .unwrap();
    let builder = official::environment().await.consumer().name("g");
    let mut consumer = builder
        .offset(OffsetSpecification::Offset(last_finished + 1))
        .build(&partition)
        .await
        .unwrap();
    for value in 45..60 {
        let delivery = consumer.next().await.unwrap().unwrap();
        assert_eq!(number_in(delivery.message()), value);
        consumer.store_offset(delivery.offset()).await.unwrap();
    }
    consumer.query_offset().await.unwrap();
    assert_eq!(run_to_end(&stream, "g").await.values(), numbers(60..100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn its_single_active_consumer_shares_a_group_with_our_member() {
    let (rig, ours) = (rig(), Seen::default());
    let (stream, process) = (rig.create(2).await, rig.process());
    let member = process.open().await.group("g").for_each(ours.handler()).spawn();
    member.ready().await.unwrap();
    let builder = official::environment()
        .await
        .super_stream_consumer()
        .name("g")
        .offset(OffsetSpecification::First);
    let builder = builder
        .enable_single_active_consumer(true)
        .consumer_update(|_, _| async { OffsetSpecification::First });
    let mut theirs = { builder }.build(rig.name()).await.unwrap();
    let holds = async |count| {
        eventually("our share", async || {
            process.metric("anabranch_partition_active", &[]) == Some(count)
        })
        .await;
    };
    holds(1.0).await;

    let producer = stream.producer().await.unwrap();
    for partition in 0..2 {
        producer.event(&u64::from(partition)).partition(partition).send().await.unwrap();
    }
    assert_eq!(number_in(theirs.next().await.unwrap().unwrap().message()), 1);
    ours.wait_for(1).await;
    assert_eq!(ours.values()[0], 0);
    theirs.handle().close().await.unwrap();
    holds(2.0).await;
}
