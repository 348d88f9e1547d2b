//! Values to bodies and back, through the client that users get.

use anabranch::{
    Body, BodyWriter, BoxError, Client, Codec, ErrorKind, Result, Start, StreamBuilder,
};
use anabranch_testkit::{assert_fails, enter_memory_cap};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: u64,
}

/// Stores `value` with one codec, and reads it with another.
async fn convert<A: Send + Sync + 'static, B: Send + 'static>(
    value: &A,
    writing: impl FnOnce(StreamBuilder) -> StreamBuilder<A>,
    reading: impl FnOnce(StreamBuilder) -> StreamBuilder<B>,
) -> Result<B> {
    let client = Client::connect("memory:").await?;
    let producer = writing(client.stream("s")).create().await?.producer().await?;
    producer.send("k", value).await?.confirmed().await?;
    let mut reader = reading(client.stream("s")).open().await?.reader(Start::First).await?;
    Ok(reader.next().await.unwrap()?.into_inner())
}

#[tokio::test]
async fn json_and_bincode_have_fixed_forms_and_come_back() {
    use StreamBuilder as With;
    let order = Order { customer: "ada".into(), cents: 300 };
    let json = convert(&order, With::json, With::bytes).await.unwrap();
    assert_eq!(json, r#"{"customer":"ada","cents":300}"#);
    let bincode = convert(&order, With::bincode, With::bytes).await.unwrap();
    assert_eq!(bincode, &b"\x03ada\xfb\x2c\x01"[..]);
    assert_eq!(convert::<_, Order>(&json, With::bytes, With::json).await.unwrap(), order);
    assert_eq!(convert::<_, Order>(&bincode, With::bytes, With::bincode).await.unwrap(), order);
}

#[tokio::test]
async fn bincode_refuses_left_over_bytes_and_forged_lengths() {
    if !enter_memory_cap() {
        return;
    }
    let shorter =
        convert(&(1_u8, 2_u8), StreamBuilder::bincode, StreamBuilder::bincode::<u8>).await;
    assert_fails(shorter, ErrorKind::Decode, &["only 1 of the 2 bytes"]);
    for length in [1_u64 << 30, 1 << 60] {
        let text = convert(&length, StreamBuilder::bincode, StreamBuilder::bincode::<String>);
        assert_fails(text.await, ErrorKind::Decode, &["offset 0"]);
        let list = convert(&length, StreamBuilder::bincode, StreamBuilder::bincode::<Vec<u64>>);
        assert_fails(list.await, ErrorKind::Decode, &["offset 0"]);
    }
}

#[tokio::test]
async fn json_that_is_nested_100_000_deep_is_refused() {
    if !enter_memory_cap() {
        return;
    }
    let deep = anabranch::Bytes::from("[".repeat(100_000) + &"]".repeat(100_000));
    let decoded = convert(&deep, StreamBuilder::bytes, StreamBuilder::json::<serde_json::Value>);
    assert_fails(decoded.await, ErrorKind::Decode, &["offset 0", "recursion limit"]);
}

#[derive(Debug, Serialize, Deserialize)]
enum Chain {
    End(String),
    Link(Box<Chain>),
}

#[tokio::test]
async fn bincode_refuses_nesting_that_would_overflow_the_stack() {
    use StreamBuilder as With;
    let chain = |links, rest: &[u8]| anabranch::Bytes::from([&vec![1; links], rest].concat());
    let decode = async |body| convert(&body, With::bytes, With::bincode::<Chain>).await;
    let whole = decode(chain(200, b"\0\x02ok")).await.unwrap();
    assert_eq!(convert(&whole, With::bincode, With::bytes).await.unwrap(), chain(200, b"\0\x02ok"));
    for (links, rest, cause) in [
        (500_000, &b"\0\x02ok"[..], "nested too deeply"),
        (200, b"\0\x02ok!", "only 204 of the 205 bytes"),
        (200, b"\0\xfd\0\0\0\0\0\0\0\x10", "offset 0"),
    ] {
        assert_fails(decode(chain(links, rest)).await, ErrorKind::Decode, &[cause]);
    }
}

struct Moody;

impl Codec<u8> for Moody {
    fn encode(&self, value: &u8, body: &mut BodyWriter<'_>) -> Result<(), BoxError> {
        body.extend_from_slice(&[*value]);
        assert!(*value != 1, "not one");
        if *value == 2 { Err("not two".into()) } else { Ok(()) }
    }

    fn decode(&self, body: Body<'_>) -> Result<u8, BoxError> {
        assert!(body[0] != 3, "not three");
        Ok(body[0])
    }
}

#[tokio::test]
async fn a_codec_that_fails_or_panics_fails_one_event() {
    let moody = |builder: StreamBuilder| builder.codec(Moody);
    assert_eq!(convert(&0, moody, moody).await.unwrap(), 0);
    assert_fails(convert(&1, moody, moody).await, ErrorKind::Encode, &["panicked", "not one"]);
    assert_fails(convert(&2, moody, moody).await, ErrorKind::Encode, &["not two"]);
    assert_fails(convert(&3, moody, moody).await, ErrorKind::Decode, &["panicked", "not three"]);
}
