//! Creating, opening, describing and deleting.

use anabranch::ErrorKind::{InvalidInput, Mismatch, NotFound};
use anabranch::{PartitionInfo, Partitioner, Start};
use futures_util::future::join_all;

use crate::{Rig, Seen, assert_fails, publish, run_to_end, stored};

pub async fn create_accepts_a_matching_stream_and_refuses_another(rig: &Rig) {
    let builder = || rig.builder().partitions(3).partitioner(Partitioner::murmur3());
    publish(&builder().create().await.unwrap(), 0..5).await;

    let again = builder().max_bytes(1 << 30).create().await.unwrap();
    stored(&again).await.assert_once_in_key_order(5);
    assert_fails(builder().partitions(4).create().await, Mismatch, &["count of 3, not 4"]);
    let other_hash = builder().partitioner(Partitioner::xxh3());
    assert_fails(other_hash.open().await, Mismatch, &["murmur3, not xxh3"]);
    assert_eq!(rig.open().await.describe().await.unwrap().partitioner(), "murmur3");
}

pub async fn racing_creators_get_one_stream(rig: &Rig) {
    let racers = (0..8).map(async |racer| publish(&rig.create(4).await, racer..racer + 1).await);
    join_all(racers).await;
    stored(&rig.open().await).await.assert_once_in_key_order(8);
}

pub async fn open_creates_nothing(rig: &Rig) {
    let client = rig.process().client;
    assert_fails(rig.builder().open().await, NotFound, &[rig.name()]);
    assert_fails(client.delete_stream(rig.name()).await, NotFound, &[rig.name()]);
    assert!(!client.streams().await.unwrap().contains(&rig.name().into()));
}

pub async fn deletion_stops_all_users_and_frees_the_name(rig: &Rig) {
    let (old, client, seen) = (rig.create(2).await, rig.process().client, Seen::default());
    publish(&old, 0..10).await;
    let member = old.group("g").for_each(seen.handler()).spawn();
    let (producer, mut reader) =
        (old.producer().await.unwrap(), old.reader(Start::Next).await.unwrap());
    seen.wait_for(10).await;
    assert!(client.streams().await.unwrap().contains(&rig.name().into()));

    client.delete_stream(rig.name()).await.unwrap();
    assert!(!client.streams().await.unwrap().contains(&rig.name().into()));
    assert_fails(member.wait().await, NotFound, &["deleted"]);
    assert_fails(reader.next().await.unwrap(), NotFound, &["deleted"]);
    assert_fails(producer.send("k", &1).await.unwrap().confirmed().await, NotFound, &["deleted"]);

    let new = rig.create(3).await;
    assert_eq!(new.groups().await.unwrap(), [""; 0]);
    publish(&new, 0..4).await;
    run_to_end(&new, "g").await.assert_once_in_key_order(4);
}

pub async fn names_that_could_escape_or_collide_are_refused(rig: &Rig) {
    let (stream, client) = (rig.create(1).await, rig.process().client);
    for name in ["", "..", "../outside", "a/b", "a~b", "a\nb", &"x".repeat(101)] {
        let quoted = format!("{name:?}");
        assert_fails(client.stream(name).create().await, InvalidInput, &[&quoted]);
        assert_fails(stream.producer().name(name).await, InvalidInput, &[&quoted]);
        let member = stream.group(name).for_each(Seen::default().handler());
        assert_fails(member.run_to_end().await, InvalidInput, &[&quoted]);
    }
    for count in [0, 1001] {
        let refused = client.stream("too-wide").partitions(count).create().await;
        assert_fails(refused, InvalidInput, &[&format!("{count} partitions"), "1 to 1000"]);
    }
}

pub async fn describe_shows_what_each_partition_holds(rig: &Rig) {
    let stream = rig.create(2).await;
    let producer = stream.producer().await.unwrap();
    for value in 0..3 {
        producer.event(&value).partition(1).send().await.unwrap();
    }
    producer.close().await.unwrap();

    let (info, events) = (stream.describe().await.unwrap(), stored(&stream).await.deliveries());
    let last: Vec<_> = info.partitions().iter().map(PartitionInfo::last_offset).collect();
    assert_eq!(last, [None, Some(events[2].offset)]);
    assert_eq!(info.partitions()[0].first_offset(), None);
    assert!(info.partitions()[1].first_offset().unwrap() <= events[0].offset);
    assert_fails(stream.describe_group("nobody").await, NotFound, &["nobody"]);
}
