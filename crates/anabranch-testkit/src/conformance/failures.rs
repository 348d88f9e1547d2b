//! Dead letters, redrives, skips and resets.

use std::future::ready;

use anabranch::{ErrorKind, Failure, MAX_EVENT_BYTES, Start};

use futures_util::StreamExt;

use super::resuming::OFTEN;
use crate::*;

pub async fn a_dead_letter_keeps_its_bytes_through_ten_redrives(rig: &Rig) {
    let raw = rig.builder().bytes().partitions(1).create().await.unwrap();
    let producer = raw.producer().await.unwrap();
    for body in [&b"0"[..], b"\xff{\0", b"2"] {
        producer.event(body).key(b"\xfe").header("anabranch-error", "mine").send().await.unwrap();
    }
    producer.close().await.unwrap();
    let original = raw.reader(Start::First).await.unwrap().skip(1).next().await.unwrap().unwrap();

    let (stream, seen) = (rig.open().await, Seen::default());
    let name = format!("{}~dead-letters~g", rig.name());
    let mut sizes = Vec::new();
    for _ in 0..=10 {
        stream.group("g").dead_letters().for_each(seen.handler()).run_to_end().await.unwrap();
        let [letter] = &dead_letters(&stream, "g").await[..] else { panic!("not one dead letter") };
        assert_eq!(
            format!("{:?}", (letter.event(), letter.event().timestamp())),
            format!("{:?}", (&original, original.timestamp()))
        );
        let letters = rig.process().client.stream(&name).open().await.unwrap();
        let stored = letters.reader(Start::Last).await.unwrap().next().await.unwrap().unwrap();
        sizes.push(format!("{:?}", stored.headers()).len() + stored.len());
        assert_eq!(stream.redrive("g").await.unwrap(), 1);
    }
    assert_eq!((seen.values(), &sizes), (vec![0, 2], &vec![sizes[0]; 11]));
}

pub async fn an_event_of_the_largest_size_can_be_a_dead_letter(rig: &Rig) {
    let (stream, largest) =
        (rig.builder().bytes().partitions(1).create().await.unwrap(), vec![7; MAX_EVENT_BYTES]);
    stream
        .producer()
        .await
        .unwrap()
        .event(&largest)
        .send()
        .await
        .unwrap()
        .confirmed()
        .await
        .unwrap();
    let wordy = stream
        .group("g")
        .dead_letters()
        .for_each(|_| ready(Err(Failure::reject("é".repeat(100_000)))));
    wordy.run_to_end().await.unwrap();
    assert!(dead_letters(&stream, "g").await[0].event()[..] == largest);
}

pub async fn a_redrive_reaches_its_own_group_once(rig: &Rig) {
    let (stream, seen, other) = (rig.create(2).await, Seen::default(), Seen::default());
    publish(&stream, 0..20).await;
    let _other = stream.group("other").for_each(other.handler()).spawn();
    let pipeline = stream.group("g").dead_letters().commit_interval(OFTEN);
    let mended = pipeline.try_map(|event| {
        if event.is_redriven() { Ok(*event) } else { rejecting(&[3, 4, 11])(event) }
    });
    let member = mended.for_each(seen.handler()).spawn();
    member.ready().await.unwrap();
    caught_up(&stream, "g").await;
    assert_eq!(dead_numbers(&stream, "g").await, [3, 4, 11]);

    let operator = rig.open().await;
    assert_eq!(operator.redrive("g").await.unwrap(), 3);
    operator.redrive("g").await.unwrap();
    eventually("the redrive", async || dead_numbers(&stream, "g").await.is_empty()).await;
    member.shutdown().await.unwrap();
    assert_eq!(
        (operator.redrive("g").await.unwrap(), run_to_end(&stream, "g").await.values()),
        (0, vec![])
    );
    let [mut delivered, mut stored] = [seen.deliveries(), stored(&stream).await.deliveries()];
    [&mut delivered, &mut stored]
        .into_iter()
        .for_each(|events| events.sort_by_key(|event| event.value));
    assert_eq!(delivered, stored);
    other.wait_for(20).await;
    other.assert_once_in_key_order(20);
}

pub async fn a_skip_resumes_a_parked_partition_while_its_member_runs(rig: &Rig) {
    let (stream, seen) = (rig.create(2).await, Seen::default());
    publish(&stream, 0..50).await;
    let member = stream
        .group("g")
        .commit_interval(OFTEN)
        .try_map(rejecting(&[5]))
        .for_each(seen.handler())
        .spawn();
    let cause = parked(&member).await;
    let (partition, offset, operator) =
        (cause.partition().unwrap(), cause.offset().unwrap(), rig.open().await);
    eventually("the other partition to finish", async || {
        stream.describe_group("g").await.unwrap()[1 - partition as usize].lag() == 0
    })
    .await;
    assert_fails(
        operator.skip("g", partition, 1 << 40).await,
        ErrorKind::InvalidInput,
        &["no event"],
    );
    assert_fails(operator.skip("h", partition, offset).await, ErrorKind::NotFound, &["no group"]);

    operator.skip("g", partition, offset).await.unwrap();
    caught_up(&stream, "g").await;
    assert!(member.health().is_up());
    member.shutdown().await.unwrap();
    assert_eq!((seen.values().len(), dead_numbers(&stream, "g").await), (49, vec![5]));
    assert_fails(
        operator.skip("g", partition, offset).await,
        ErrorKind::InvalidInput,
        &["past offset"],
    );

    assert_eq!(operator.redrive("g").await.unwrap(), 1);
    assert_eq!(run_to_end(&stream, "g").await.values(), [5]);
}

pub async fn every_skip_that_was_promised_is_carried_out(rig: &Rig) {
    let stream = rig.create(1).await;
    publish(&stream, 0..2).await;
    run_to_end(&stream, "g").await;
    publish(&stream, 2..40).await;
    let events = stored(&stream).await.deliveries();
    let skip = async |value: u64| stream.skip("g", 0, events[value as usize].offset).await;

    let skipped = [numbers(2..10), numbers(18..26)].concat();
    let at_once = skipped.iter().map(async |&value| {
        rig.open().await.skip("g", 0, events[value as usize].offset).await.unwrap();
    });
    futures_util::future::join_all(at_once).await;
    skip(2).await.unwrap();
    assert_fails(skip(39).await, ErrorKind::InUse, &["16 events to skip"]);
    let handled = run_to_end(&stream, "g").await.values();
    assert_eq!(handled, [numbers(10..18), numbers(26..40)].concat());
    assert_eq!(dead_numbers(&stream, "g").await, skipped);

    stream.reset_group("g", Start::First).apply().await.unwrap();
    skip(39).await.unwrap();
    assert_eq!(run_to_end(&stream, "g").await.values(), numbers(0..39));
}

pub async fn a_reset_moves_a_group_that_has_no_members(rig: &Rig) {
    let (stream, seen) = (rig.create(2).await, Seen::default());
    publish(&stream, 0..40).await;
    let member = stream.group("g").commit_interval(OFTEN).for_each(seen.handler()).spawn();
    member.ready().await.unwrap();
    caught_up(&stream, "g").await;
    let operator = rig.open().await;
    assert_eq!(operator.reset_group("g", Start::First).preview().await.unwrap().len(), 2);
    assert_fails(
        operator.reset_group("g", Start::First).apply().await,
        ErrorKind::InUse,
        &["has members"],
    );
    member.shutdown().await.unwrap();
    seen.assert_once_in_key_order(40);

    let of_second: Vec<_> = stored(&stream)
        .await
        .deliveries()
        .into_iter()
        .filter(|event| event.partition == 1)
        .collect();
    operator
        .reset_group("g", Start::Offset(of_second[3].offset))
        .partition(1)
        .apply()
        .await
        .unwrap();
    assert_eq!(run_to_end(&stream, "g").await.deliveries(), of_second[3..]);
    operator.reset_group("g", Start::First).apply().await.unwrap();
    run_to_end(&stream, "g").await.assert_once_in_key_order(40);
    publish(&stream, 40..50).await;
    operator.reset_group("g", Start::Next).apply().await.unwrap();
    assert_eq!(run_to_end(&stream, "g").await.values(), [0; 0]);

    assert_fails(
        operator.reset_group("g", Start::Offset(1 << 40)).apply().await,
        ErrorKind::InvalidInput,
        &["past its end"],
    );
    assert_fails(
        operator.reset_group("h", Start::First).apply().await,
        ErrorKind::NotFound,
        &["no group"],
    );
}

pub async fn dead_letters_go_with_their_stream(rig: &Rig) {
    let (stream, client) = (rig.create(1).await, rig.process().client);
    publish(&stream, 0..3).await;
    stream
        .group("g")
        .dead_letters()
        .try_map(rejecting(&[1]))
        .for_each(Seen::default().handler())
        .run_to_end()
        .await
        .unwrap();
    assert!(!client.streams().await.unwrap().iter().any(|name| name.contains('~')));
    client.delete_stream(rig.name()).await.unwrap();
    assert_fails(
        client.stream(format!("{}~dead-letters~g", rig.name())).open().await,
        ErrorKind::NotFound,
        &[],
    );
}
