//! Users with the least that they need, and with less.

use anabranch::{Client, ErrorKind, Start};
use anabranch_testkit::*;

use super::{rig, url_as};
use crate::open_at;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_user_who_may_not_use_the_catalog_publishes_and_consumes() {
    let rig = rig();
    rig.create(2).await;
    let client = Client::connect(url_as("worker:p%40ss%2Fw:rd")).await.unwrap();
    let stream = client.stream(rig.name()).partitions(2).json().create().await.unwrap();
    publish(&stream, 0..100).await;
    run_to_end(&stream, "g").await.assert_once_in_key_order(100);
    caught_up(&stream, "g").await;

    let denied = ErrorKind::AccessDenied;
    assert_fails(client.streams().await, denied, &["read permission on \"anabranch~catalog\""]);
    assert_fails(client.stream("test-new").create().await, denied, &["configure"]);
    assert_fails(client.delete_stream(rig.name()).await, denied, &["configure"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_user_who_may_only_write_publishes() {
    let rig = rig();
    let (direct, stream) = (rig.create(2).await, open_at(&url_as("sender:sender"), &rig).await);
    publish(&stream, 0..100).await;
    stored(&direct).await.assert_once_in_key_order(100);

    let (denied, cause) = (ErrorKind::AccessDenied, &["lacks the read permission"]);
    assert_fails(stream.reader(Start::First).await, denied, cause);
    assert_fails(
        stream.group("g").for_each(Seen::default().handler()).spawn().ready().await,
        denied,
        cause,
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_send_without_the_write_permission_fails_at_once() {
    let rig = rig();
    let name = format!("secret-{}", rig.name());
    let rig = rig.named(&name);
    rig.create(1).await;
    let producer = open_at(&url_as("sender:sender"), &rig).await.producer().await.unwrap();
    let outcome = producer.send("k", &1).await.unwrap().confirmed().await;
    assert!(!assert_fails(outcome, ErrorKind::AccessDenied, &["write permission"]).may_be_stored());
}
