//! An idle partition closes its files, and goes on as if it had not.

#![cfg(target_os = "linux")]

use std::path::Path;
use std::time::Duration;

use anabranch::{Client, ErrorKind};
use anabranch_testkit::{Seen, assert_fails, numbers};
use tokio::time::sleep;

use crate::send;

const SILENCE: Duration = Duration::from_secs(25);

/// What this process has open in `dir`, apart from leases and members' files.
fn open_in(dir: &Path) -> usize {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    let files = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    files.filter(|file| file.starts_with(dir) && !file.iter().any(|part| part == "groups")).count()
}

#[tokio::test(start_paused = true)]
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
        sleep(SILENCE).await;
        assert_eq!(open_in(dir.path()), 0);
    }
    assert_eq!(seen.values(), numbers(0..4));

    client.delete_stream("idle").await.unwrap();
    assert_fails(other.describe().await, ErrorKind::NotFound, &["deleted"]);
    assert_fails(send(&producers[1], 4).await, ErrorKind::NotFound, &["deleted"]);
}
