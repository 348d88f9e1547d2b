//! An idle partition closes its files, and goes on as if it had not.

#![cfg(target_os = "linux")]

use std::path::Path;
use std::time::Duration;

use anabranch::{Client, ErrorKind};
use anabranch_testkit::{Seen, assert_fails, numbers};
use tokio::time::{pause, resume, sleep};

use crate::send;

const SILENCE: Duration = Duration::from_secs(25);

/// What this process has open in `dir`, apart from leases and members' files.
fn open_in(dir: &Path) -> usize {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let files = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    files.filter(|file| file.starts_with(dir) && !file.iter().any(|part| part == "groups")).count()
}

#[tokio::test]
async fn idle_partitions_hold_no_head_and_no_segment_and_miss_no_event() {
    let (dir, seen) = (tempfile::tempdir().unwrap(), Seen::default());
    let open = async || {
        let client = Client::connect(format!("file:{}", dir.path().display())).await.unwrap();
        (client.stream("idle").partitions(1).json::<u64>().create().await.unwrap(), client)
    };
    // As two processes would have it.
    let ((own, client), (other, _)) = (open().await, open().await);
    let producers = [own.producer().await.unwrap(), other.producer().await.unwrap()];
    let _member = own.group("g").for_each(seen.handler()).spawn();
    for value in 0..4 {
        send(&producers[value % 2], value as u64).await.unwrap();
        seen.wait_for(value + 1).await;
        assert!(open_in(dir.path()) >= 3);
        // Only the silence is on a paused clock, which would skip ahead while a notification or a
        // lock is on its way from another thread.
        pause();
        sleep(SILENCE).await;
        resume();
        assert_eq!(open_in(dir.path()), 0);
    }
    assert_eq!(seen.values(), numbers(0..4));

    client.delete_stream("idle").await.unwrap();
    assert_fails(other.describe().await, ErrorKind::NotFound, &["deleted"]);
    assert_fails(send(&producers[1], 4).await, ErrorKind::NotFound, &["deleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_reader_learns_within_two_seconds_that_its_stream_was_deleted_however_long_it_has_waited()
{
    for silence in [3, 25, 47].map(Duration::from_secs) {
        let client = Client::connect("memory:").await.unwrap();
        let stream = client.stream("idle").partitions(1).json::<u64>().create().await.unwrap();
        let _producer = stream.producer().await.unwrap();
        let mut reader = stream.reader(anabranch::Start::First).await.unwrap();
        let reading = tokio::spawn(async move { reader.next().await.unwrap().map(drop) });
        sleep(silence).await;
        client.delete_stream("idle").await.unwrap();
        let ended = tokio::time::timeout(Duration::from_secs(2), reading).await.unwrap().unwrap();
        assert_fails(ended, ErrorKind::NotFound, &["deleted"]);
    }
}
