//! Servers that are no broker to work with. These need no RabbitMQ.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

use anabranch::{Client, ErrorKind};
use anabranch_testkit::assert_fails;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// Connects to a server that answers the first frame with `reply`, and hangs up.
async fn connect_to(reply: &[u8]) -> anabranch::Result<Client> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("rabbitmq-stream://user:secret@{}", listener.local_addr().unwrap());
    let serving = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut frame = vec![0; socket.read_u32().await.unwrap() as usize];
        socket.read_exact(&mut frame).await.unwrap();
        socket.write_all(reply).await.unwrap();
    };
    let outcome = tokio::join!(Client::connect(url).into_future(), serving).0;
    outcome.inspect_err(|error| assert!(!format!("{error:?}").contains("secret")))
}

fn peer_properties(version: &str) -> Vec<u8> {
    let lead = b"\x80\x11\0\x01\0\0\0\0\0\x01\0\0\0\x01\0\x07version\0";
    let frame = [lead, &[version.len() as u8][..], version.as_bytes()].concat();
    [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()
}

#[tokio::test]
async fn a_broker_too_old_for_super_streams_is_named() {
    for version in ["3.10.8", "3.9.0", "3.12.14+1.gabc"] {
        let refused = connect_to(&peer_properties(version)).await;
        assert_fails(refused, ErrorKind::Unsupported, &[version, "too old", "3.13 or later"]);
    }
    for version in ["3.13.0", "4.0.0", "unknown"] {
        assert_fails(
            connect_to(&peer_properties(version)).await,
            ErrorKind::Unavailable,
            &["hung up"],
        );
    }
}

#[tokio::test]
async fn another_protocol_is_named() {
    let refused = connect_to(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
    assert_fails(refused, ErrorKind::Unsupported, &["does not speak", "rabbitmq_stream"]);
    assert_fails(connect_to(b"\0\0\0\x02\x80\x11").await, ErrorKind::Unsupported, &["cut short"]);
}

#[tokio::test]
async fn an_answer_that_breaks_off_is_a_lost_connection() {
    let whole = peer_properties("4.2.5");
    for length in 0..whole.len() {
        assert_fails(connect_to(&whole[..length]).await, ErrorKind::Unavailable, &["hung up"]);
    }
}
