//! Packed entries through the broker.

use anabranch::{MAX_EVENT_BYTES, Start};
use anabranch_testkit::broker::with_options;
use anabranch_testkit::*;

use crate::{open_at, rig};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn each_codec_s_events_have_offsets_of_their_own() {
    let rig = rig();
    let stream = rig.create(1).await;
    for (round, codec) in (0..).zip(CODECS) {
        let url = with_options(&broker::shared_url(), &format!("packed=true&compression={codec}"));
        publish(&open_at(&url, &rig).await, round * 10_000..(round + 1) * 10_000).await;
    }
    let all = stored(&stream).await;
    assert_eq!(all.values(), numbers(0..50_000));
    let inside = all.deliveries()[34_567].offset;
    assert_eq!(
        drain(stream.reader(Start::Offset(inside)).until_end()).await.values(),
        numbers(34_567..50_000)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn the_largest_event_fits_even_if_it_does_not_compress() {
    let (rig, mut dice) = (rig(), fastrand::Rng::with_seed(1));
    let stream = rig.builder().bytes().partitions(1).create().await.unwrap();
    let noise: Vec<_> = (0..MAX_EVENT_BYTES).map(|_| dice.u8(..)).collect();
    let mut reader = stream.reader(Start::First).await.unwrap();
    for codec in CODECS {
        let url = with_options(&broker::shared_url(), &format!("packed=true&compression={codec}"));
        let client = anabranch::Client::connect(url).await.unwrap();
        let producer = client.stream(rig.name()).open().await.unwrap().producer().await.unwrap();
        producer.event(&noise).send().await.unwrap().confirmed().await.unwrap();
        assert!(reader.next().await.unwrap().unwrap()[..] == noise);
    }
}
