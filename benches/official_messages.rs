//! The same messages as anabranch sends, for the rabbitmq-stream-client crate.

use anabranch_testkit::broker::official;
use anyhow::Result;
use rabbitmq_stream_client::NoDedup;
use rabbitmq_stream_client::types::{
    HashRoutingMurmurStrategy, Message, RoutingStrategy, SimpleValue, SuperStreamProducer, Value,
};

const KEY_ANNOTATION: &str = "x-key";

pub(crate) fn new(key: &[u8], body: &[u8]) -> Result<Message> {
    let annotations = Message::builder().body(body).message_annotations();
    Ok(annotations.insert(KEY_ANNOTATION, str::from_utf8(key)?).message_builder().build())
}

pub(crate) fn key_of(message: &Message) -> &str {
    match message.message_annotations().and_then(|annotations| annotations.get(KEY_ANNOTATION)) {
        Some(Value::Simple(SimpleValue::String(key))) => key,
        _ => "",
    }
}

/// It routes each message by its key.
pub(crate) async fn producer(stream: &str) -> Result<SuperStreamProducer<NoDedup>> {
    let by_key = HashRoutingMurmurStrategy { routing_extractor: &|message| key_of(message).into() };
    let strategy = RoutingStrategy::HashRoutingStrategy(by_key);
    Ok(official::environment().await.super_stream_producer(strategy).build(stream).await?)
}
