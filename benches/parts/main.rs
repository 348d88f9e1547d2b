//! The hot parts one by one, for work on them: `cargo bench --bench parts [-- FILTER]`

#![allow(clippy::unwrap_used, reason = "a failure ends the benchmark")]

use std::hint::black_box;

use anabranch::{Bytes, Client, Compression, Concurrency, Partitioner, Start, Stream};
use anabranch_rabbitmq::fuzzing;
use criterion::{BatchSize, Criterion, Throughput};
use tokio::runtime::{Builder, Runtime};

const EVENTS: usize = 10_000;

fn keys() -> Vec<String> {
    (0..EVENTS).map(|number| format!("key-{number:06}")).collect()
}

/// In memory, so that all that is left of the log is its chunks.
async fn empty_stream(compression: Compression) -> Stream<Bytes> {
    let client = Client::connect("memory:").await.unwrap();
    client.stream("bench").partitions(1).compression(compression).create().await.unwrap()
}

async fn fill(stream: Stream<Bytes>, keys: &[String]) -> Stream<Bytes> {
    let producer = stream.producer().await.unwrap();
    for key in keys {
        producer.send(key, &[7; 100]).await.unwrap();
    }
    producer.close().await.map(|()| stream).unwrap()
}

fn partitioners(criterion: &mut Criterion) {
    let (mut group, keys) = (criterion.benchmark_group("partitioner"), keys());
    group.throughput(Throughput::Elements(EVENTS as u64));
    for partitioner in [Partitioner::xxh3(), Partitioner::murmur3()] {
        let place = |key: &String| partitioner.partition_of(key.as_bytes(), black_box(8)).unwrap();
        group.bench_function(partitioner.to_string(), |bencher| {
            bencher.iter(|| keys.iter().map(place).sum::<u32>());
        });
    }
}

fn chunks(criterion: &mut Criterion, runtime: &Runtime) {
    let (mut group, keys) = (criterion.benchmark_group("chunks"), keys());
    group.throughput(Throughput::Elements(EVENTS as u64));
    for compression in [Compression::None, Compression::Lz4, Compression::Zstd] {
        let empty = || runtime.block_on(empty_stream(compression));
        let filled = |stream| runtime.block_on(fill(stream, &keys));
        group.bench_function(format!("write/{compression}"), |bencher| {
            bencher.iter_batched(empty, filled, BatchSize::PerIteration);
        });
        let stream = filled(empty());
        let read = async || {
            let mut reader = stream.reader(Start::First).await.unwrap();
            for _ in 0..EVENTS {
                black_box(reader.next().await.unwrap().unwrap());
            }
        };
        group.bench_function(format!("read/{compression}"), |bencher| {
            bencher.iter(|| runtime.block_on(read()));
        });
    }
}

fn wire(criterion: &mut Criterion) {
    let (mut group, keys) = (criterion.benchmark_group("wire"), keys());
    let keys = &keys[..1000];
    group.throughput(Throughput::Elements(keys.len() as u64));
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let encode = || fuzzing::packed_delivery(codec, keys, &[7; 100]);
        group.bench_function(format!("write/{codec}"), |bencher| bencher.iter(encode));
        let (frame, decode) =
            (encode(), |frame| assert_eq!(fuzzing::read_chunk(frame).unwrap(), keys.len()));
        group.bench_function(format!("read/{codec}"), |bencher| {
            bencher.iter_batched(|| frame.clone(), decode, BatchSize::LargeInput);
        });
    }
}

fn key_scheduler(criterion: &mut Criterion, runtime: &Runtime) {
    let mut group = criterion.benchmark_group("key_scheduler");
    group.throughput(Throughput::Elements(EVENTS as u64));
    for distinct in [1, 100, EVENTS] {
        let keys = Vec::from_iter(keys()[..distinct].iter().cycle().take(EVENTS).cloned());
        let filled =
            || runtime.block_on(async { fill(empty_stream(Compression::None).await, &keys).await });
        let consume = |stream: Stream<Bytes>| {
            let pipeline = stream.group("bench").concurrency(Concurrency::per_key(100));
            let yielding = pipeline.for_each(async |_| {
                tokio::task::yield_now().await;
                Ok(())
            });
            runtime.block_on(yielding.run_to_end()).unwrap();
        };
        group.bench_function(format!("{distinct}_keys"), |bencher| {
            bencher.iter_batched(filled, consume, BatchSize::PerIteration);
        });
    }
}

fn main() {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let mut criterion = Criterion::default().configure_from_args();
    partitioners(&mut criterion);
    chunks(&mut criterion, &runtime);
    wire(&mut criterion);
    key_scheduler(&mut criterion, &runtime);
    criterion.final_summary();
}
