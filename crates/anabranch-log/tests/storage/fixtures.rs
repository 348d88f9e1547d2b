//! Data that each version of the formats has stored. Every later release must go on from it.
//!
//! A fixture is never changed. For a new version, name its folder in `ANABRANCH_NEW_FIXTURE` and run
//! these tests.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anabranch::{Client, Compression, Durability, Event, Partitioner, Start, Stream, Window};
use anabranch_testkit::{Seen, dead_letters, numbers, rejecting, stored};

/// A fixture has the numbers below this.
const STORED: u64 = 30;
const END: u64 = 60;

/// So many numbers share a window. One is open in the fixture.
const BLOCK: u64 = 25;
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

async fn connect(dir: &Path) -> Client {
    Client::connect(format!("file:{}?min_free=0", dir.display())).await.unwrap()
}

fn key_of(value: u64) -> String {
    format!("key-{}", value % 3)
}

/// Returns what the group `plain` was given.
async fn work(client: &Client, values: Range<u64>) -> Vec<u64> {
    let builder = |name| client.stream(name).partitions(1).json::<u64>();
    let source = builder("source").segment_bytes(1024).max_bytes(1 << 20).max_age(CENTURY);
    let source = source.partitioner(Partitioner::murmur3()).create().await.unwrap();
    let producer = source.producer().name("producer").await.unwrap();
    for value in values.clone() {
        let key = key_of(value);
        let draft = producer.event(&value).key(&key).header("n", &value.to_string());
        draft.sequence(value + 1).send().await.unwrap().confirmed().await.unwrap();
    }
    producer.close().await.unwrap();

    for (name, compression) in [("lz4", Compression::Lz4), ("zstd", Compression::Zstd)] {
        let packed = builder(name).durability(Durability::Buffered).compression(compression);
        let packed = packed.create().await.unwrap().producer().name("producer").await.unwrap();
        for value in values.clone() {
            let draft = packed.event(&value).key("key").header("padding", &"x".repeat(200));
            draft.sequence(value + 1).send().await.unwrap();
        }
        packed.close().await.unwrap();
    }

    let output = async |name| builder(name).create().await.unwrap();
    let summing = source.group("sums").stateful(|sum: &mut Option<u64>, event: Event<u64>| {
        [*sum.insert(sum.unwrap_or(0) + *event)]
    });
    summing.publish(&output("sums").await).exactly_once().run_to_end().await.unwrap();
    let minute = Duration::from_secs(60);
    let windows = [("tumbling", Window::tumbling(minute)), ("sessions", Window::session(minute))];
    for (name, window) in windows {
        let timed = source.group(name).event_time(move |value| {
            UNIX_EPOCH + Duration::from_secs(**value / BLOCK * 600 + **value % BLOCK)
        });
        let totals = timed.window(window).fold(0, |sum: &mut u64, value| *sum += **value);
        let totals = totals.map(|total| total.value).publish(&output(name).await);
        totals.exactly_once().run_to_end().await.unwrap();
    }

    let (seen, plain) = (Seen::default(), source.group("plain").dead_letters());
    plain.try_map(rejecting(&[7])).for_each(seen.handler()).run_to_end().await.unwrap();
    seen.values()
}

/// Sends everything again and more, so that sequences, commits and state all have to be there.
async fn go_on_from(dir: &Path) {
    let client = connect(dir).await;
    let open = async |name| -> Stream<u64> { client.stream(name).json().open().await.unwrap() };
    let source = open("source").await;
    let info = source.describe().await.unwrap();
    let settings = (info.partitioner(), info.max_bytes(), info.max_age(), info.segment_bytes());
    assert_eq!(settings, ("murmur3", Some(1 << 20), Some(CENTURY), Some(1024)));
    let verification = source.verify().await.unwrap();
    assert_eq!((verification.events(), verification.damage().len()), (STORED, 0));

    assert_eq!(work(&client, 0..END).await, numbers(STORED..END));
    let mut reader = source.reader(Start::First).until_end().await.unwrap();
    for value in 0..END {
        let event = reader.next().await.unwrap().unwrap();
        assert_eq!((*event, event.key()), (value, Some(key_of(value).as_bytes())));
        assert_eq!(event.headers().get("n"), Some(&*value.to_string()));
    }
    assert!(reader.next().await.is_none());

    let values = async |name| stored(&open(name).await).await.values();
    assert_eq!([values("lz4").await, values("zstd").await], [numbers(0..END), numbers(0..END)]);
    let sums = (0..END).map(|value| (value % 3..=value).step_by(3).sum::<u64>());
    assert_eq!(values("sums").await, Vec::from_iter(sums));
    let of_block = |start| (0..3).map(move |n| (start + n..start + BLOCK).step_by(3).sum::<u64>());
    let mut totals = Vec::from_iter([0, BLOCK].into_iter().flat_map(of_block));
    totals.sort_unstable();
    for name in ["tumbling", "sessions"] {
        let mut found = values(name).await;
        found.sort_unstable();
        assert_eq!(found, totals, "{name}");
    }
    let letters = dead_letters(&source, "plain").await;
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    assert_eq!((&letter.event()[..], letter.error().contains("bad number")), (&b"7"[..], true));
}

fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_dir(&from, &to) } else { fs::copy(from, to).map(drop).unwrap() }
    }
}

fn fixture(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

#[tokio::test]
async fn what_this_release_stores_opens() {
    let scratch = tempfile::tempdir().unwrap();
    work(&connect(scratch.path()).await, 0..STORED).await;
    if let Some(new) = std::env::var_os("ANABRANCH_NEW_FIXTURE").map(fixture) {
        assert!(!new.exists(), "{new:?} exists already");
        copy_dir(scratch.path(), &new);
    }
    go_on_from(scratch.path()).await;
}

#[tokio::test]
async fn what_version_1_stored_opens() {
    let scratch = tempfile::tempdir().unwrap();
    copy_dir(&fixture("v1"), scratch.path());
    go_on_from(scratch.path()).await;
}
