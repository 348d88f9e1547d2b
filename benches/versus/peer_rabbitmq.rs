//! The rabbitmq-stream-client crate, with the same messages as anabranch sends.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch_testkit::broker::official;
use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use rabbitmq_stream_client::types::OffsetSpecification;
use tokio::sync::Notify;

use crate::measure::{Lap, Stopwatch};
use crate::official_messages::{self, key_of};
use crate::ours;
use crate::rabbitmq::on_new_stream;
use crate::workload::{Workload, digest};

#[derive(Default)]
struct Confirms {
    ended: AtomicUsize,
    failed: AtomicUsize,
    all_ended: Notify,
}

/// The lap ends with the last confirm.
pub(crate) fn publish(workload: &Workload, _: &Path) -> Result<Lap> {
    on_new_stream("", async |stream| {
        let mut producer = official_messages::producer(stream.name()).await?;
        let (confirms, total) = (Arc::<Confirms>::default(), workload.count());
        let stopwatch = Stopwatch::start();
        for (key, body) in workload.events() {
            let message = official_messages::new(key, body)?;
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
