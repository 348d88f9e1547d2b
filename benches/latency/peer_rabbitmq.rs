//! The super stream producer and consumer of the rabbitmq-stream-client crate.

use anabranch_testkit::broker::official;
use anyhow::Result;
use futures_util::StreamExt;
use rabbitmq_stream_client::types::OffsetSpecification;
use tokio::runtime::Handle;

use crate::{official_messages, sender};

/// Sends all events to the stream `name`, and gives each body that comes back to `record`.
pub(crate) async fn run(
    name: &str,
    record: impl Fn(&[u8]) + Send + 'static,
    all_handled: impl Future<Output = ()>,
) -> Result<()> {
    let mut builder =
        official::environment().await.super_stream_consumer().offset(OffsetSpecification::First);
    let mut consumer = builder.build(name).await?;
    let subscription = consumer.handle();
    tokio::spawn(async move {
        while let Some(Ok(delivery)) = consumer.next().await {
            record(delivery.message().data().unwrap_or_default());
        }
    });

    let (mut producer, runtime) = (official_messages::producer(name).await?, Handle::current());
    let sending = tokio::task::spawn_blocking(move || {
        let send = |key: &[u8], body: &[u8]| {
            Ok(runtime.block_on(producer.send(official_messages::new(key, body)?, |_| async {}))?)
        };
        sender::send_on_time(send).map(|()| producer)
    });
    let producer = sending.await??;
    all_handled.await;
    producer.close().await?;
    Ok(subscription.close().await?)
}
