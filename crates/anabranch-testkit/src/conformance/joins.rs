//! Pipelines with a second input.

use std::time::{Duration, UNIX_EPOCH};

use anabranch::{ErrorKind, Event, Failure, Interval, Relay, Start, Stream};

use crate::*;

/// Numbers are seconds. Each left one meets the right multiples of 10 in the 4 seconds before it, and
/// gives `1000 * left + right`, with 999 for none.
fn joining(lefts: &Stream<u64>, rights: &Stream<u64>, results: &Stream<u64>) -> Relay {
    let time = |second: &Event<u64>| UNIX_EPOCH + Duration::from_secs(**second);
    let tens = rights.input().event_time(time).filter(|second| **second % 10 == 0);
    lefts
        .group("g")
        .commit_interval(Duration::from_millis(20))
        .idle_after(Duration::from_hours(1))
        .event_time(time)
        .left_join_within(
            "j",
            tens,
            |left| **left / 10 % 7,
            |right| **right / 10 % 7,
            Interval::before(Duration::from_secs(4)),
        )
        .map(|pair| 1000 * pair.left + pair.right.unwrap_or(999))
        .publish(results)
        .exactly_once()
}

pub async fn a_join_is_exact_through_a_hand_over_and_a_kill(rig: &Rig) {
    let (rights, results) = (rig.sibling(), rig.sibling().sibling());
    let (left, right, stored_results) =
        (rig.create(3).await, rights.create(2).await, results.create(1).await);
    let build = async |process: &Process| {
        let open = async |rig: &Rig| process.client.stream(rig.name()).json().open().await.unwrap();
        joining(&open(rig).await, &open(&rights).await, &open(&results).await)
    };
    publish(&left, 0..400).await;
    publish(&right, 0..300).await;
    let (killed, stopped) = (rig.process(), rig.process());
    let (_dead, member) = (build(&killed).await.spawn(), build(&stopped).await.spawn());
    eventually("a first result", async || !stored(&stored_results).await.values().is_empty()).await;
    publish(&left, 400..600).await;
    publish(&right, 300..600).await;
    killed.faults.kill();
    member.shutdown().await.unwrap();
    build(&rig.process()).await.close_at_end().run_to_end().await.unwrap();
    let wanted =
        (0..600).map(|left| 1000 * left + if left % 10 <= 4 { left / 10 * 10 } else { 999 });
    assert_eq!(stored(&stored_results).await.sorted(), Vec::from_iter(wanted));
}

pub async fn an_operator_deals_with_all_inputs_as_one_group(rig: &Rig) {
    let (sibling, process, seen) = (rig.sibling(), rig.process(), Seen::default());
    publish(&rig.create(2).await, 0..10).await;
    publish(&sibling.create(1).await, 10..20).await;
    let (stream, input) =
        (process.open().await, process.client.stream(sibling.name()).json().open().await.unwrap());
    let run = || {
        let checked = input.input().try_map(|number: Event<u64>| {
            match *number == 15 && !number.is_redriven() {
                true => Err(Failure::reject("bad number")),
                false => Ok(*number),
            }
        });
        stream
            .group("g")
            .dead_letters()
            .merge("m", checked, |number| **number)
            .for_each(seen.handler())
            .run_to_end()
    };
    run().await.unwrap();
    assert_eq!(dead_numbers(&stream, "g").await, [15]);
    assert_eq!(stream.redrive("g").await.unwrap(), 1);
    run().await.unwrap();
    assert_eq!(seen.sorted(), numbers(0..20));

    publish(&input, 20..21).await;
    let described = stream.describe_group("g").await.unwrap();
    let lags = Vec::from_iter(described.iter().map(|one| (one.step(), one.lag() > 0)));
    assert_eq!(
        lags,
        [
            (None, false),
            (None, false),
            (Some("m.right"), true),
            (Some("m"), false),
            (Some("m"), false)
        ]
    );
    let survey = process.client.monitor().survey().await;
    let groups_of = |name| survey.streams().iter().find(|one| one.name() == name).unwrap().groups();
    assert_eq!(
        (groups_of(rig.name())[0].partitions().len(), groups_of(sibling.name()).len()),
        (5, 0)
    );

    stream.reset_group("g", Start::Last).apply().await.unwrap();
    run().await.unwrap();
    assert_eq!(seen.sorted().iter().filter(|&&number| number >= 19).count(), 2);

    let [input_group] = &input.groups().await.unwrap()[..] else {
        panic!("the input has one group")
    };
    input.delete_group(input_group).await.unwrap();
    assert_fails(run().await, ErrorKind::Mismatch, &["has lost the group", "group reset"]);
    stream.reset_group("g", Start::Next).apply().await.unwrap();
    run().await.unwrap();
    stream.delete_group("g").await.unwrap();
    assert!(input.groups().await.unwrap().is_empty());
}
