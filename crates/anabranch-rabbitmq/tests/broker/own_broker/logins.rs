//! Logins, vhosts and ports.

use anabranch::{Client, ErrorKind};
use anabranch_testkit::*;

use super::{node, rig, url_as};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_wrong_password_is_named_and_not_shown() {
    let connecting = Client::connect(url_as("guest:hunter2"));
    assert!(!format!("{connecting:?}").contains("hunter2"));
    let error = assert_fails(
        connecting.await,
        ErrorKind::AccessDenied,
        &["\"guest\"", "password is wrong"],
    );
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_password_may_be_escaped_or_given_apart() {
    let escaped = Client::connect(url_as("worker:p%40ss%2Fw:rd")).await.unwrap();
    let apart =
        Client::connect(url_as("nobody:wrong")).credentials("worker", "p@ss/w:rd").await.unwrap();
    for client in [escaped, apart] {
        assert!(!format!("{client:?} {}", client.metrics().render()).contains("w:rd"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_vhost_keeps_its_streams_apart_and_a_missing_one_is_named() {
    let rig = rig();
    rig.create(1).await;
    let other = Client::connect(format!("{}/other%2Fvhost", node().url())).await.unwrap();
    assert_fails(other.stream(rig.name()).open().await, ErrorKind::NotFound, &[]);
    assert_eq!(other.streams().await.unwrap(), [""; 0]);
    let missing = Client::connect(format!("{}/nowhere", node().url())).await;
    assert_fails(missing, ErrorKind::AccessDenied, &["vhost \"nowhere\" does not exist"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_port_without_the_stream_plugin_is_told_from_one_with_it() {
    let at = async |port| Client::connect(format!("rabbitmq-stream://127.0.0.1:{port}")).await;
    assert_fails(
        at(node().amqp_port).await,
        ErrorKind::Unsupported,
        &["speaks AMQP", "rabbitmq_stream"],
    );
    assert_fails(
        at(broker::free_port()).await,
        ErrorKind::Unavailable,
        &["refused", "rabbitmq_stream"],
    );
    assert!(at(node().tls_port).await.unwrap_err().to_string().contains("+tls"));
    let plain_port = format!("rabbitmq-stream+tls://localhost:{}?timeout=1s", node().port);
    assert_fails(Client::connect(plain_port).await, ErrorKind::Unavailable, &["TLS port"]);
}
