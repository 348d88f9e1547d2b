//! TLS and client certificates.

use anabranch::{Client, ErrorKind};
use anabranch_testkit::*;

use super::{node, rig};
use crate::open_at;

fn url(host: &str, files: &[(&str, &str)]) -> String {
    let option =
        |(name, file): &(&str, &str)| format!("{name}={}", broker::shared().certificate(file));
    let options: Vec<_> = files.iter().map(option).collect();
    format!("rabbitmq-stream+tls://{host}:{}?{}", node().tls_port, options.join("&"))
}

const TRUSTED: (&str, &str) = ("ca_file", "ca.pem");

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn events_and_commits_go_over_tls_with_a_password_or_a_certificate() {
    for files in
        [&[TRUSTED][..], &[TRUSTED, ("cert_file", "client.pem"), ("key_file", "client.key")]]
    {
        let rig = rig();
        rig.create(2).await;
        let stream = open_at(&url("localhost", files), &rig).await;
        publish(&stream, 0..20_000).await;
        run_to_end(&stream, "g").await.assert_once_in_key_order(20_000);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_broker_with_a_wrong_certificate_is_refused() {
    for (url, cause) in [
        (url("localhost", &[("ca_file", "other-ca.pem")]), "UnknownIssuer"),
        (url("localhost", &[]), "UnknownIssuer"),
        (url("127.0.0.1", &[TRUSTED]), "not valid for name"),
    ] {
        assert_fails(Client::connect(url).await, ErrorKind::AccessDenied, &["not trusted", cause]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_client_with_a_wrong_certificate_is_refused() {
    let with = async |cert, key| {
        Client::connect(url("localhost", &[TRUSTED, ("cert_file", cert), ("key_file", key)])).await
    };
    assert_fails(
        with("stranger.pem", "stranger.key").await,
        ErrorKind::AccessDenied,
        &["refused the TLS handshake"],
    );
    assert_fails(
        with("server.pem", "server.key").await,
        ErrorKind::AccessDenied,
        &["certificate's user"],
    );
    assert_fails(with("client.pem", "server.key").await, ErrorKind::InvalidInput, &["key_file"]);
    assert_fails(
        with("missing.pem", "client.key").await,
        ErrorKind::InvalidInput,
        &["missing.pem"],
    );
}
