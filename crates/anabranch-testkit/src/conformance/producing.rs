//! Sending, placing and deduplicating.

use std::collections::BTreeSet;
use std::ops::Range;

use anabranch::{Draft, ErrorKind, MAX_EVENT_BYTES, Partitioner, Producer, ProducerTotals, Start};
use futures_util::future::{join_all, try_join_all};

use crate::{Call, Rig, assert_fails, key_of, numbers, publish, stored};

pub async fn keys_headers_and_bodies_come_back_as_sent(rig: &Rig) {
    let stream = rig.builder().bytes().partitions(1).create().await.unwrap();
    let largest = vec![0xfe; MAX_EVENT_BYTES];
    let headers = [("trace", "00-ab"), ("名", "値"), ("empty", "")];
    let sent = [
        (None::<&[u8]>, &headers[..0], &b""[..]),
        (Some(b""), &[], b"an empty key is a key"),
        (Some(b"\xff\0"), &headers, b"\0\x80\n"),
        (None, &[], &largest),
        (Some("é".as_bytes()), &headers[..1], b"last"),
    ];
    let producer = stream.producer().await.unwrap();
    for (key, headers, body) in sent {
        let draft = key.into_iter().fold(producer.event(body), Draft::key);
        let draft = headers.iter().fold(draft, |draft, (name, value)| draft.header(name, value));
        draft.send().await.unwrap();
    }
    producer.close().await.unwrap();

    let mut reader = stream.reader(Start::First).until_end().await.unwrap();
    for (key, headers, body) in sent {
        let event = reader.next().await.unwrap().unwrap();
        assert_eq!((event.key(), &event.headers().iter().collect::<Vec<_>>()[..]), (key, headers));
        assert!(event[..] == *body);
    }
    assert!(reader.next().await.is_none());
}

pub async fn close_stores_all_that_was_sent(rig: &Rig) {
    publish(&rig.create(8).await, 0..50_000).await;
    stored(&rig.open().await).await.assert_once_in_key_order(50_000);
}

pub async fn processes_that_send_at_once_each_keep_their_order(rig: &Rig) {
    let stream = rig.create(2).await;
    let senders = (0..4_u64).map(async |sender| {
        let producer = rig.open().await.producer().buffer_bytes(500).await.unwrap();
        for value in sender * 1000..(sender + 1) * 1000 {
            producer.send(format!("{sender}-{}", value % 5), &value).await.unwrap();
        }
        producer.close().await.unwrap();
    });
    join_all(senders).await;
    stored(&stream).await.assert_once_in_key_order(4000);
}

pub async fn events_go_where_the_partitioner_or_the_sender_says(rig: &Rig) {
    let by_length = Partitioner::custom("length", |key, count| key.len() as u32 % count);
    let stream = rig.builder().partitions(3).partitioner(by_length).create().await.unwrap();
    let producer = stream.producer().await.unwrap();
    producer.send("a", &1).await.unwrap();
    producer.send("abcde", &2).await.unwrap();
    producer.event(&0).key("a").partition(0).send().await.unwrap();
    let missing = producer.event(&3).partition(3).send().await;
    assert_fails(missing, ErrorKind::InvalidInput, &["no partition 3"]);
    producer.close().await.unwrap();

    // Readers need no function, and producers are never left to guess one.
    let unaware = rig.open().await;
    let events = stored(&unaware).await.deliveries();
    assert!(
        events.len() == 3 && events.iter().all(|event| u64::from(event.partition) == event.value)
    );
    let guessed = unaware.producer().await.unwrap().send("a", &1).await;
    assert_fails(guessed, ErrorKind::InvalidInput, &["custom:length"]);
}

pub async fn keyless_events_spread_over_all_partitions(rig: &Rig) {
    let stream = rig.create(4).await;
    let producer = stream.producer().await.unwrap();
    for value in 0..4 {
        producer.event(&value).send().await.unwrap().confirmed().await.unwrap();
    }
    let events = stored(&stream).await.deliveries();
    let used: BTreeSet<_> = events.iter().map(|event| event.partition).collect();
    assert_eq!(used, (0..4).collect());
}

pub async fn an_oversized_event_fails_alone(rig: &Rig) {
    let stream = rig.builder().bytes().partitions(1).create().await.unwrap();
    let producer = stream.producer().await.unwrap();
    producer.send("k", "0").await.unwrap();
    let refused = producer.send("k", &vec![b'1'; MAX_EVENT_BYTES]).await;
    assert_fails(refused, ErrorKind::TooLarge, &["1024001 bytes", "limit is 1024000"]);
    producer.send("k", "2").await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(stored(&rig.open().await).await.values(), [0, 2]);
}

async fn named(rig: &Rig) -> Producer<u64> {
    rig.open().await.producer().name("loader").await.unwrap()
}

/// Sends each number as its own sequence, and closes.
async fn load(
    producer: Producer<u64>,
    partition: Option<u32>,
    values: Range<u64>,
) -> ProducerTotals {
    for value in values {
        let draft = producer.event(&value).sequence(value);
        partition.into_iter().fold(draft, Draft::partition).send().await.unwrap();
    }
    producer.close().await.unwrap();
    producer.totals()
}

pub async fn a_named_producer_goes_on_after_a_restart(rig: &Rig) {
    let stream = rig.create(1).await;
    load(named(rig).await, None, 0..1).await;
    load(named(rig).await, None, 1..3).await;
    assert_eq!(stored(&stream).await.values(), [0, 1, 2]);

    // With no sequence, nothing is a repeat.
    for _ in 0..2 {
        named(rig).await.send("k", &7).await.unwrap().confirmed().await.unwrap();
    }
    assert_eq!(stored(&stream).await.values(), [0, 1, 2, 7, 7]);
}

pub async fn tasks_share_a_named_producer(rig: &Rig) {
    let (stream, producer) = (rig.create(4).await, named(rig).await);
    let tasks = (0..16_u64).map(|task| {
        let producer = producer.clone();
        tokio::spawn(async move {
            for value in task * 10_000..(task + 1) * 10_000 {
                producer.send([task as u8], &value).await.unwrap();
            }
        })
    });
    try_join_all(tasks).await.unwrap();
    producer.close().await.unwrap();
    stored(&stream).await.assert_once_in_key_order(160_000);
}

pub async fn each_partition_keeps_its_own_sequence(rig: &Rig) {
    let stream = rig.create(2).await;
    load(named(rig).await, Some(0), 0..1000).await;
    load(named(rig).await, Some(1), 0..3).await;
    assert_eq!(load(named(rig).await, Some(0), 1000..1010).await.confirmed(), 10);
    assert_eq!(load(named(rig).await, Some(1), 3..13).await.confirmed(), 10);
    assert_eq!(stored(&stream).await.values().len(), 1023);
}

pub async fn keyless_events_that_are_sent_again_are_stored_once(rig: &Rig) {
    let stream = rig.create(5).await;
    load(named(rig).await, None, 0..600).await;
    let again = load(named(rig).await, None, 0..1000).await;
    assert_eq!((again.duplicates(), again.confirmed()), (600, 400));
    assert_eq!(stored(&stream).await.sorted(), numbers(0..1000));
}

pub async fn two_producers_of_one_name_store_each_sequence_once(rig: &Rig) {
    let stream = rig.create(1).await;
    // The second has read the last sequence before the first sends, so only the backend can tell.
    let (first, second) = (named(rig).await, named(rig).await);
    load(first, None, 0..60).await;
    load(second, None, 0..100).await;
    assert_eq!(stored(&stream).await.values(), numbers(0..100));
}

pub async fn a_refused_sequence_fails_the_later_ones(rig: &Rig) {
    let (stream, process) = (rig.create(1).await, rig.process());
    let producer = process.open().await.producer().name("loader").await.unwrap();
    let send = async |value| {
        let key = key_of(value);
        producer.event(&value).key(&key).sequence(value).send().await?.confirmed().await
    };
    send(9).await.unwrap();
    process.faults.fail(Call::Append);
    assert!(!assert_fails(send(10).await, ErrorKind::DiskFull, &[]).may_be_stored());
    process.faults.heal(Call::Append);
    assert_fails(send(11).await, ErrorKind::DiskFull, &["an earlier send with a sequence failed"]);

    load(named(rig).await, None, 10..12).await;
    assert_eq!(stored(&stream).await.values(), [9, 10, 11]);
}
