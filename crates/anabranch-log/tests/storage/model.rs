//! Random histories against a plain list, with kills and reboots among the steps.

use std::time::Duration;

use anabranch::{Compression, Durability, Start};
use anabranch_testkit::{drain, stored};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Disk;

#[derive(Clone, Debug)]
enum Step {
    /// The named producer goes back so many events, and sends from there to so many past the end.
    Load {
        again: u64,
        new: u64,
    },
    Kill,
    Reboot,
    Idle,
    Seek(prop::sample::Index),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..30_u64, 0..150_u64).prop_map(|(again, new)| Step::Load { again, new }),
        1 => Just(Step::Kill),
        1 => Just(Step::Reboot),
        1 => Just(Step::Idle),
        2 => any::<prop::sample::Index>().prop_map(Step::Seek),
    ]
}

async fn play(steps: Vec<Step>, durability: Durability, compression: Compression) {
    let settings = |stream: anabranch::StreamBuilder<u64>| {
        stream.durability(durability).compression(compression).segment_bytes(1024).max_bytes(8192)
    };
    let (mut disk, mut end) = (Disk::with(settings).await, 0_u64);
    let (mut open_producers, mut offsets) = (Vec::new(), Vec::new());
    for step in steps {
        match step {
            Step::Load { again, new } => {
                let producer =
                    disk.open().await.producer().name("p").buffer_bytes(400).await.unwrap();
                for value in end.saturating_sub(again)..end + new {
                    producer.event(&value).sequence(value).send().await.unwrap();
                }
                producer.flush().await.unwrap();
                open_producers.push(producer);
                end += new;
            }
            Step::Kill => disk = disk.fork(),
            Step::Reboot => disk = disk.rebooted(),
            Step::Idle => tokio::time::sleep(Duration::from_secs(1)).await,
            Step::Seek(choice) => {
                let stream = disk.open().await;
                let all = stored(&stream).await.deliveries();
                let wanted = &all[choice.index(all.len() + 1)..];
                let start = wanted.first().map_or(Start::Next, |first| Start::Offset(first.offset));
                assert_eq!(drain(stream.reader(start).until_end()).await.deliveries(), wanted);
            }
        }
        // What is kept is the newest part of what was sent, and no event ever changes its offset.
        let kept = stored(&disk.open().await).await.deliveries();
        assert!(kept.len() as u64 >= end.min(100), "only {} of {end} are left", kept.len());
        assert!(kept.is_sorted_by(|a, b| a.offset < b.offset));
        offsets.resize(end as usize, None);
        for (event, value) in kept.iter().rev().zip((0..end).rev()) {
            assert_eq!(event.value, value);
            assert_eq!(*offsets[value as usize].get_or_insert(event.offset), event.offset);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_log_holds_the_newest_events_once_each(
        steps in prop::collection::vec(step(), 1..25),
        durability in prop::sample::select(&[Durability::Synced, Durability::Buffered]),
        compression in prop::sample::select(&[Compression::None, Compression::Lz4, Compression::Zstd]),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(play(steps, durability, compression));
    }
}
