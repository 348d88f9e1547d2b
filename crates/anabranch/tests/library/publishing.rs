//! `publish` and `route`.

use anabranch::{Client, Durability, ErrorKind, MAX_EVENT_BYTES, Pattern, Router, Start, Stream};
use anabranch_testkit::*;
use tokio::time::sleep;

use crate::{SECOND, both, filled};

async fn create(client: &Client, name: &str) -> Stream<u64> {
    client.stream(name).partitions(3).json().create().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn outputs_reach_another_backend_with_their_key_and_headers() {
    let (stream, _) = filled(1, 0).await;
    let producer = stream.producer().await.unwrap();
    producer
        .event(&1)
        .key("ada")
        .header("trace", "4bf9")
        .send()
        .await
        .unwrap()
        .confirmed()
        .await
        .unwrap();
    let elsewhere = Client::connect("memory:").await.unwrap();
    let (same, other) = (create(&elsewhere, "same").await, create(&elsewhere, "other").await);
    stream.group("a").map(|event| *event + 1).publish(&same).run_to_end().await.unwrap();
    stream
        .group("b")
        .publish_with_key(&other, |event| event.to_string())
        .without_headers()
        .run_to_end()
        .await
        .unwrap();

    for (dest, value, key, trace) in [(same, 2, "ada", Some("4bf9")), (other, 1, "1", None)] {
        let event = dest.reader(Start::First).await.unwrap().next().await.unwrap().unwrap();
        assert_eq!(
            (*event, event.key(), event.headers().get("trace")),
            (value, Some(key.as_bytes()), trace)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_commit_waits_for_confirms_and_syncs_and_order_outlasts_failures() {
    for (concurrency, call) in
        both().into_iter().flat_map(|one| [(one, Call::Append), (one, Call::Sync)])
    {
        let (stream, process) = filled(1, 1000).await;
        let dest = process
            .client
            .stream("dest")
            .durability(Durability::Buffered)
            .json()
            .create()
            .await
            .unwrap();
        process.faults.fail(call);
        let member =
            stream.group("g").concurrency(concurrency).buffer_bytes(2000).publish(&dest).spawn();
        sleep(100 * SECOND).await;
        assert_eq!(committed(&stream, "g").await, None);
        process.faults.heal(call);
        caught_up(&stream, "g").await;
        member.shutdown().await.unwrap();
        stored(&dest).await.assert_once_in_key_order(1000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_stores_the_output_and_commits_before_it_lets_go() {
    let (stream, process) = filled(1, 5).await;
    let dest = create(&process.client, "dest").await;
    let (source, outputs, (tell, mut told)) =
        (stream.clone(), dest.clone(), tokio::sync::mpsc::unbounded_channel());
    let pipeline =
        stream.group("g").on_loss(move |_| {
            let (source, outputs, tell) = (source.clone(), outputs.clone(), tell.clone());
            async move {
                Ok(tell.send((stored(&outputs).await.values(), committed(&source, "g").await))?)
            }
        });
    let slow = pipeline.then(async |event| {
        sleep(2 * SECOND).await;
        Ok(*event)
    });
    slow.publish(&dest).run_until(sleep(SECOND)).await.unwrap();
    assert_eq!(told.recv().await, Some((vec![0], Some(0))));
}

#[tokio::test(start_paused = true)]
async fn an_event_s_outputs_are_all_sent_or_none() {
    for concurrency in both() {
        let (stream, process) = filled(1, 3).await;
        let dest =
            process.client.stream("dest").partitions(1).json::<String>().create().await.unwrap();
        let pipeline = stream.group("g").concurrency(concurrency).dead_letters();
        let sizes = pipeline
            .flat_map(|event| [*event as usize, if *event == 1 { MAX_EVENT_BYTES } else { 0 }]);
        sizes.par_map(|size| "x".repeat(*size)).publish(&dest).run_to_end().await.unwrap();
        assert_eq!(dest.describe().await.unwrap().partitions()[0].events(), 4);
        assert!(dead_letters(&stream, "g").await[0].error().contains("limit is 1024000"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_destination_parks_the_partition() {
    let (stream, process) = filled(1, 3).await;
    let dest = create(&process.client, "dest").await;
    process.client.delete_stream("dest").await.unwrap();
    let outcome = stream.group("g").dead_letters().publish(&dest).run_to_end().await;
    assert_fails(outcome, ErrorKind::NotFound, &["stream \"dest\"", "deleted"]);
    assert_eq!((committed(&stream, "g").await, dead_numbers(&stream, "g").await), (None, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_router_sends_one_copy_to_each_stream_that_has_a_route() {
    let (stream, Process { client, .. }) = filled(2, 6).await;
    let (all, some, same) = (
        create(&client, "all").await,
        create(&client, "some").await,
        create(&client, "some").await,
    );
    let router = Router::new()
        .to(&all)
        .to_if(&some, |event| **event % 2 == 0)
        .to_matching(&same, Pattern::key("key-2"));
    stream
        .group("g")
        .route(router.to_matching(&some, Pattern::key("key-5")))
        .exactly_once()
        .run_to_end()
        .await
        .unwrap();
    assert_eq!(
        (stored(&all).await.sorted(), stored(&some).await.sorted()),
        (numbers(0..6), vec![0, 2, 4, 5])
    );
}

#[tokio::test(start_paused = true)]
async fn an_unroutable_event_goes_where_the_user_says_and_never_in_silence() {
    let (stream, process) = filled(1, 3).await;
    let (small, rest) =
        (create(&process.client, "small").await, create(&process.client, "rest").await);
    let router = || Router::new().to_if(&small, |event| **event < 2);
    assert_fails(
        stream.group("a").route(router()).run_to_end().await,
        ErrorKind::Handler,
        &["offset 2", "no route"],
    );
    stream.group("b").dead_letters().route(router()).run_to_end().await.unwrap();
    stream.group("c").route(router().otherwise(&rest)).run_to_end().await.unwrap();
    stream.group("d").route(router().otherwise_discard()).run_to_end().await.unwrap();
    assert_eq!(
        (dead_numbers(&stream, "b").await, stored(&rest).await.values()),
        (vec![2], vec![2])
    );
    assert_eq!(
        process.metric("anabranch_processed_events_total", &["group=\"d\"", "filtered"]),
        Some(1.0)
    );
}

#[test]
fn a_topic_with_many_wildcards_is_quick_to_refuse() {
    let (pattern, key) = (Pattern::topic("#.a.".repeat(200) + "b"), "a.".repeat(2000) + "c");
    assert!(!pattern.matches(Some(key.as_bytes()), anabranch::Headers::from_encoded(&[])));
}
