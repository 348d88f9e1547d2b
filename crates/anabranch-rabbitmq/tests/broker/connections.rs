//! Links that are cut, go silent or stay down.

use std::time::Duration;

use anabranch::{Client, ErrorKind, Handle, Health, Start, Stream};
use anabranch_testkit::broker::with_options;
use anabranch_testkit::*;

use crate::{open_at, rig};

async fn behind_proxy(rig: &Rig, options: &str) -> (Proxy, Stream<u64>) {
    let (proxy, url) = Proxy::in_front_of(&broker::shared_url()).await;
    (proxy, open_at(&with_options(&url, options), rig).await)
}

async fn cut_twenty_times(options: &str, is_sequenced: bool) {
    let (rig, (proxy, url)) = (rig(), Proxy::in_front_of(&broker::shared_url()).await);
    let direct = rig.create(4).await;
    let client = Client::connect(with_options(&url, options)).await.unwrap();
    let stream = client.stream(rig.name()).json::<u64>().open().await.unwrap();
    let producer = stream.producer().name("loader").await.unwrap();
    for round in 0..20 {
        let before = proxy.sent_bytes();
        for value in round * 5000..(round + 1) * 5000 {
            let key = key_of(value);
            let event = producer.event(&value).key(&key);
            if is_sequenced { event.sequence(value) } else { event }.send().await.unwrap();
        }
        eventually("events to be on their way", async || proxy.sent_bytes() > before + 5000).await;
        proxy.cut();
    }
    producer.close().await.unwrap();
    assert_eq!(producer.totals().confirmed(), 100_000);
    stored(&direct).await.assert_once_in_key_order(100_000);
    assert!(!client.metrics().render().contains("anabranch_reconnects_total 0\n"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn cuts_lose_and_repeat_no_ordinary_event() {
    cut_twenty_times("", false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn cuts_lose_and_repeat_no_packed_event() {
    cut_twenty_times("packed=true", false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn cuts_lose_and_repeat_no_sequenced_event() {
    cut_twenty_times("packed=true", true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn events_whose_confirms_were_lost_are_stored_once() {
    let rig = rig();
    let (direct, (proxy, stream)) = (rig.create(1).await, behind_proxy(&rig, "").await);
    let producer = stream.producer().await.unwrap();
    producer.send(key_of(0), &0).await.unwrap().confirmed().await.unwrap();
    proxy.set(Link::OneWay);
    producer.send(key_of(1), &1).await.unwrap();
    eventually("it to be stored", async || stored(&direct).await.values() == [0, 1]).await;
    proxy.cut();
    proxy.set(Link::Up);
    producer.send(key_of(2), &2).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(stored(&direct).await.values(), [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_send_ends_in_time_and_says_whether_it_may_be_stored() {
    let rig = rig();
    let (direct, (proxy, stream)) = (rig.create(1).await, behind_proxy(&rig, "").await);
    let producer = stream.producer().delivery_time_limit(Duration::from_secs(2)).await.unwrap();
    let send = async |value| producer.send("k", &value).await.unwrap().confirmed().await;
    send(0).await.unwrap();
    proxy.set(Link::OneWay);
    assert!(assert_fails(send(1).await, ErrorKind::TimedOut, &[]).may_be_stored());
    proxy.set(Link::Down);
    let address = format!("cannot connect to 127.0.0.1:{}", proxy.port);
    assert!(!assert_fails(send(2).await, ErrorKind::TimedOut, &[&address]).may_be_stored());
    proxy.set(Link::Up);
    send(3).await.unwrap();
    assert_eq!(stored(&direct).await.values(), [0, 1, 3]);
}

async fn wait_until_disconnected(member: &Handle) {
    eventually("health to go down", async || matches!(member.health(), Health::Disconnected(_)))
        .await;
}

async fn resumes_without_a_gap_after(link: Link) {
    let (rig, seen) = (rig(), Seen::default());
    let (direct, (proxy, stream)) = (rig.create(3).await, behind_proxy(&rig, "heartbeat=1s").await);
    let member = stream.group("g").for_each(seen.handler()).spawn();
    member.ready().await.unwrap();
    publish(&direct, 0..100).await;
    caught_up(&direct, "g").await;
    assert!(member.health().is_up());

    proxy.set(link);
    publish(&direct, 100..200).await;
    wait_until_disconnected(&member).await;
    proxy.set(Link::Up);
    caught_up(&direct, "g").await;
    eventually("health to come back", async || member.health().is_up()).await;
    member.shutdown().await.unwrap();
    seen.assert_once_in_key_order(200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_member_resumes_after_its_link_has_closed() {
    resumes_without_a_gap_after(Link::Down).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_member_resumes_after_its_link_has_gone_silent() {
    resumes_without_a_gap_after(Link::Silent).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_reader_at_next_gets_what_was_published_while_it_was_cut_off() {
    let rig = rig();
    let (direct, (proxy, stream)) = (rig.create(1).await, behind_proxy(&rig, "").await);
    publish(&direct, 0..100).await;
    let mut reader = stream.reader(Start::Next).await.unwrap();
    proxy.set(Link::Down);
    publish(&direct, 100..105).await;
    proxy.set(Link::Up);
    for value in 100..105 {
        assert_eq!(*reader.next().await.unwrap().unwrap(), value);
    }
    proxy.cut();
    publish(&direct, 105..106).await;
    assert_eq!(*reader.next().await.unwrap().unwrap(), 105);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_reader_that_was_cut_off_does_not_go_on_in_a_new_stream_of_the_name() {
    let rig = rig();
    let (old, (proxy, stream)) = (rig.create(1).await, behind_proxy(&rig, "").await);
    publish(&old, 0..10).await;
    let mut reader = stream.reader(Start::Last).await.unwrap();
    assert_eq!(*reader.next().await.unwrap().unwrap(), 9);
    proxy.set(Link::Down);
    rig.process().client.delete_stream(rig.name()).await.unwrap();
    publish(&rig.create(1).await, 0..100).await;
    proxy.set(Link::Up);
    assert_fails(reader.next().await.unwrap(), ErrorKind::NotFound, &["deleted"]);
}

async fn shutdown_reports_the_commit_after(link: Link) {
    let (rig, seen) = (rig(), Seen::default());
    let (direct, (proxy, stream)) =
        (rig.create(1).await, behind_proxy(&rig, "heartbeat=1h&timeout=1h").await);
    let pipeline = stream.group("g").commit_interval(Duration::from_secs(3600));
    let member = pipeline.drain_time_limit(Duration::from_secs(2)).for_each(seen.handler()).spawn();
    let (producer, reader) = (stream.producer().await, stream.reader(Start::First).await);
    publish(&direct, 0..10).await;
    seen.wait_for(10).await;
    proxy.set(link);
    // The URL's limits are an hour, so only the drain's can end this.
    assert!(bounded(member.shutdown()).await.unwrap_err().to_string().contains("cannot commit"));
    drop((producer.unwrap(), reader.unwrap(), stream));
    assert_eq!(committed(&direct, "g").await, None);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn shutdown_on_one_thread_reports_the_commit_that_a_dead_broker_cost() {
    shutdown_reports_the_commit_after(Link::Down).await;
    shutdown_reports_the_commit_after(Link::Silent).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn any_one_host_of_the_url_will_do() {
    let (rig, (proxy, url)) = (rig(), Proxy::in_front_of(&broker::shared_url()).await);
    publish(&rig.create(2).await, 0..10).await;
    let host = format!("127.0.0.1:{}", proxy.port);
    let url = url.replace(&host, &format!("127.0.0.1:{},{host}", broker::free_port()));
    stored(&open_at(&url, &rig).await).await.assert_once_in_key_order(10);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_reader_that_was_cut_off_notices_that_a_plain_stream_has_other_events() {
    let (rig, official) = (rig(), broker::official::environment().await);
    official.stream_creator().create(rig.name()).await.unwrap();
    let (proxy, stream) = behind_proxy(&rig, "").await;
    publish(&rig.open().await, 0..10).await;
    let mut reader = stream.reader(Start::Last).await.unwrap();
    assert_eq!(*reader.next().await.unwrap().unwrap(), 9);
    proxy.set(Link::Down);
    official.delete_stream(rig.name()).await.unwrap();
    official.stream_creator().create(rig.name()).await.unwrap();
    for ten in 0..3 {
        publish(&rig.open().await, ten * 10..(ten + 1) * 10).await;
    }
    proxy.set(Link::Up);
    assert_fails(reader.next().await.unwrap(), ErrorKind::Damaged, &["read up to offset 9"]);
}

/// The runtime has one thread, and the broker hangs up after two heartbeats of silence.
#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_handler_that_blocks_its_thread_keeps_the_connection() {
    let (rig, seen) = (rig(), Seen::default());
    publish(&rig.create(2).await, 0..100).await;
    let client =
        Client::connect(with_options(&broker::shared_url(), "heartbeat=1s")).await.unwrap();
    let stream = client.stream(rig.name()).json::<u64>().open().await.unwrap();
    let blocking = stream.group("g").map(|value| {
        if *value == 50 {
            std::thread::sleep(Duration::from_secs(5));
        }
        *value
    });
    let (outcome, warnings) = with_warnings(blocking.for_each(seen.handler()).run_to_end()).await;
    outcome.unwrap();
    seen.assert_once_in_key_order(100);
    assert!(matches!(&warnings[..], [only] if only.contains("blocked its thread")), "{warnings:?}");
    assert!(client.metrics().render().contains("anabranch_reconnects_total 0\n"));
}
