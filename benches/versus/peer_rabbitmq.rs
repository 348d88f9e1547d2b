//! The rabbitmq-stream-client crate, with the same messages as anabranch sends.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch_testkit::broker::official;
use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use rabbitmq_stream_client::types::{
    HashRoutingMurmurStrategy, Message, OffsetSpecification, RoutingStrategy, SimpleValue, Value,
};
use tokio::sync::Notify;

use crate::measure::{Lap, Stopwatch};
use crate::ours;
use crate::rabbitmq::on_new_stream;
use crate::workload::{Workload, digest};

const KEY_ANNOTATION: &str = "x-key";

#[derive(Default)]
struct Confirms {
    ended: AtomicUsize,
    failed: AtomicUsize,
    all_ended: Notify,
}

/// The lap ends with the last confirm.
pub(crate) fn publish(workload: &Workload, _: &Path) -> Result<Lap> {
    on_new_stream("", async |stream| {
        let strategy =
            HashRoutingMurmurStrategy { routing_extractor: &|message| key_of(message).into() };
        let builder = official::environment()
            .await
            .super_stream_producer(RoutingStrategy::HashRoutingStrategy(strategy));
        let mut producer = builder.build(stream.name()).await?;
        let (confirms, total) = (Arc::<Confirms>::default(), workload.count());
        let stopwatch = Stopwatch::start();
        for (key, body) in workload.events() {
            let annotations = Message::builder().body(body).message_annotations();
            let message =
                annotations.insert(KEY_ANNOTATION, str::from_utf8(key)?).message_builder().build();
            let confirms = Arc::clone(&confirms);
            let sending = producer.send(message, move |outcome| {
                if !outcome.is_ok_and(|status| status.confirmed()) {
                    confirms.failed.fetch_add(1, Ordering::Relaxed);
                }
                if confirms.ended.fetch_add(1, Ordering::Relaxed) + 1 == total {
                    confirms.all_ended.notify_one();
                }
                async {}
            });
            sending.await?;
        }
        confirms.all_ended.notified().await;
        let lap = stopwatch.stop();
        producer.close().await?;
        ensure!(confirms.failed.load(Ordering::Relaxed) == 0, "the peer's sends failed");
        Ok(lap)
    })
}

/// It stores no offsets.
pub(crate) fn consume(workload: &Workload, _: &Path) -> Result<Lap> {
    on_new_stream("packed=false", async |stream| {
        ours::publish(workload, stream).await?;
        let mut builder = official::environment()
            .await
            .super_stream_consumer()
            .offset(OffsetSpecification::First);
        let (stopwatch, mut sum) = (Stopwatch::start(), 0);
        let mut consumer = builder.build(stream.name()).await?;
        for _ in 0..workload.count() {
            let delivery = consumer.next().await.context("the peer's consumer ended")??;
            sum += digest(
                key_of(delivery.message()).as_bytes(),
                delivery.message().data().unwrap_or_default(),
            );
        }
        let lap = stopwatch.stop();
        consumer.handle().close().await?;
        workload.check_digests(sum).map(|()| lap)
    })
}

fn key_of(message: &Message) -> &str {
    match message.message_annotations().and_then(|annotations| annotations.get(KEY_ANNOTATION)) {
        Some(Value::Simple(SimpleValue::String(key))) => key,
        _ => "",
    }
}
