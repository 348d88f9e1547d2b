//! Users' code that is no stage, and panics.

use std::time::{SystemTime, UNIX_EPOCH};

use anabranch::{ErrorKind, Partitioner, Stream, Window};
use anabranch_testkit::*;

use crate::{SECOND, filled};

async fn with_picky_partitioner(process: &Process) -> Stream<u64> {
    let picky = Partitioner::custom("picky", |key, partitions| {
        assert!(key != key_of(57).as_bytes(), "not that key");
        if key == key_of(58).as_bytes() { partitions } else { 0 }
    });
    process.client.stream("picky").partitioner(picky).json().create().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_partitioner_that_fails_on_an_output_rejects_its_event() {
    let (source, process) = filled(1, 60).await;
    let dest = with_picky_partitioner(&process).await;
    let parking = source.group("g").publish(&dest).run_to_end();
    assert_fails(parking.await, ErrorKind::Handler, &["offset 57", "panicked: not that key"]);
    assert_eq!(committed(&source, "g").await, Some(56));

    source.group("g").dead_letters().publish(&dest).run_to_end().await.unwrap();
    assert_eq!(dead_numbers(&source, "g").await, [57, 58]);
    assert_eq!(stored(&dest).await.values(), [numbers(0..57), vec![59]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_partitioner_that_panics_fails_one_send() {
    let dest = with_picky_partitioner(&Rig::in_memory().process()).await;
    let producer = dest.producer().await.unwrap();
    assert_fails(producer.send(key_of(57), &57).await, ErrorKind::Handler, &["not that key"]);
    producer.send(key_of(1), &1).await.unwrap().confirmed().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_output_whose_clone_panics_parks_with_its_offset() {
    struct Unique;

    impl Clone for Unique {
        fn clone(&self) -> Self {
            panic!("there is only one")
        }
    }

    let (source, _) = filled(1, 1).await;
    let unique = |group| source.group(group).stateful(|_: &mut Option<()>, _| [Unique]);
    let each = unique("each").for_each(async |_| Ok(()));
    let batched = unique("batched").for_each_batch(1, SECOND, async |_| Ok(()));
    for consumer in [each, batched] {
        assert_fails(consumer.run_to_end().await, ErrorKind::Handler, &["--offset 0", "only one"]);
    }
}

#[tokio::test]
async fn a_backup_outlasts_a_panic_in_its_progress_report() {
    let (rig, scratch) = (Rig::on_disk(), tempfile::tempdir().unwrap());
    let process = rig.process();
    publish(&process.builder().create().await.unwrap(), 0..10).await;
    let backup = process.client.backup(scratch.path().join("copy")).on_progress(|_| panic!("oops"));
    assert_eq!(backup.await.unwrap().events(), 10);
}

#[derive(Debug)]
struct Fragile(u64);

impl Drop for Fragile {
    fn drop(&mut self) {
        assert_ne!(self.0, 1, "dropped one");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_drop_or_in_an_errors_text_rejects_its_event() {
    #[derive(Debug)]
    struct Unprintable;

    impl std::fmt::Display for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("no words")
        }
    }

    impl std::error::Error for Unprintable {}

    let (source, _) = filled(1, 3).await;
    let group = |name| source.group(name).dead_letters();
    let filtered = group("filtered").map(|n| Fragile(*n)).filter(|_| false);
    let cut_off = group("cut-off").attempt_time_limit(SECOND).for_each(async |n| {
        let _held = Fragile(*n);
        if *n == 1 { std::future::pending().await } else { Ok(()) }
    });
    let unprintable = group("unprintable").for_each(async |n| match *n {
        1 => Err(anabranch::Failure::reject(Unprintable)),
        _ => Ok(()),
    });
    let late = group("late")
        .map(|n| Fragile(*n))
        .event_time(|n| UNIX_EPOCH + if n.0 == 1 { SECOND } else { 100 * SECOND })
        .window(Window::tumbling(SECOND))
        .fold(0, |count, _| *count += 1)
        .for_each(async |_| Ok(()));
    for consumer in [filtered.for_each(async |_| Ok(())), cut_off, unprintable, late] {
        let name = consumer.group().to_owned();
        consumer.run_to_end().await.unwrap();
        assert_eq!(dead_numbers(&source, &name).await, [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_drop_of_a_failed_event_parks_and_loses_nothing() {
    let (source, _) = filled(1, 3).await;
    let tomorrow = SystemTime::now() + 86_400 * SECOND;
    let consumer = source
        .group("counts")
        .dead_letters()
        .map(|n| Fragile(*n))
        .event_time(move |n| if n.0 == 1 { tomorrow } else { UNIX_EPOCH })
        .window(Window::tumbling(SECOND))
        .fold(0, |count, _| *count += 1)
        .for_each(async |_| Ok(()));
    assert_fails(consumer.run_to_end().await, ErrorKind::Handler, &["ended early", "dropped one"]);
    assert!(committed(&source, "counts").await <= Some(1));
}
