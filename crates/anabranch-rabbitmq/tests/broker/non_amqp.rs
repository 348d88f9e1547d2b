//! Messages that are plain bytes, as Python's rstream can send them.

use anabranch::{ErrorKind, Start};
use anabranch_testkit::*;

use crate::rig;

/// The numbers 1 to 3, of which 2 is not AMQP.
async fn rig_with_plain_bytes() -> Rig {
    let rig = rig();
    rig.create(1).await;
    let messages: [&[u8]; 3] = [b"\0\x53\x75\xa0\x011", b"2", b"\0\x53\x75\xa0\x013"];
    broker::publish_raw(&format!("{}-0", rig.name()), &messages);
    rig
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn plain_bytes_fail_with_the_way_out_and_are_the_body_once_allowed() {
    let rig = rig_with_plain_bytes().await;
    let refused = rig.open().await.group("g").for_each(async |_| Ok(())).run_to_end().await;
    assert_fails(refused, ErrorKind::Decode, &["not an AMQP 1.0 message", "allow_non_amqp()"]);

    let allowing = rig.builder().allow_non_amqp().open().await.unwrap();
    assert_eq!(run_to_end(&allowing, "g").await.values(), [2, 3]);
    let mut reader = allowing.reader(Start::Offset(offset_of(&allowing, 2).await)).await.unwrap();
    let plain = reader.next().await.unwrap().unwrap();
    assert_eq!((*plain, plain.key(), plain.headers().is_empty()), (2, None, true));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_dead_letter_of_plain_bytes_is_decoded_and_redriven_once_they_are_allowed() {
    let (rig, seen) = (rig_with_plain_bytes().await, Seen::default());
    let strict = rig.open().await;
    // It becomes a dead letter, and then fails in a redrive.
    for _ in 0..2 {
        strict.group("g").dead_letters().for_each(seen.handler()).run_to_end().await.unwrap();
        let letter = dead_letters(&strict, "g").await.remove(0);
        assert_fails(letter.decode(&strict), ErrorKind::Decode, &["allow_non_amqp()"]);
        assert_eq!(strict.redrive("g").await.unwrap(), 1);
    }
    assert_eq!(seen.values(), [1, 3]);

    let allowing = rig.builder().allow_non_amqp().open().await.unwrap();
    assert_eq!(*dead_letters(&allowing, "g").await[0].decode(&allowing).unwrap(), 2);
    assert_eq!(run_to_end(&allowing, "g").await.values(), [2]);
    assert!(dead_letters(&allowing, "g").await.is_empty());
}
