//! Versions that cannot be installed, through a proxy that answers as their source does.

use anabranch::{Client, ErrorKind, Failure, Health, Start};
use anabranch_testkit::broker::official;
use anabranch_testkit::*;

use super::logs::Logs;
use super::{node, rig};
use crate::open_at;

const DENIED: ErrorKind = ErrorKind::AccessDenied;
const GUEST: &str = "guest:guest";

async fn newest() -> VersionProxy {
    VersionProxy::start(Version::V4_3_5).await
}

/// As a user whose password is its name.
async fn client_as(proxy: &VersionProxy, user: &str) -> Client {
    Client::connect(proxy.url_as(&format!("{user}:{user}"))).await.unwrap()
}

/// As another client does it, so with no notes.
async fn create_foreign(rig: &Rig, binding_keys: [&str; 2]) {
    let (connection, name) = (official::connection(&node().url()).await, rig.name());
    let partitions = binding_keys.map(|key| format!("{name}-{key}")).into();
    let keys = binding_keys.map(String::from).into();
    let created = connection.create_super_stream(name, partitions, keys, Default::default());
    assert!(created.await.unwrap().is_ok());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn users_with_one_permission_on_exactly_one_stream_publish_and_consume() {
    let (proxy, ours, foreign) = (newest().await, rig(), rig());
    ours.create(2).await;
    create_foreign(&foreign, ["0", "1"]).await;
    for rig in [ours, foreign] {
        let sender = open_at(&proxy.url_as("exact-sender:exact-sender"), &rig).await;
        let reader = open_at(&proxy.url_as("exact-reader:exact-reader"), &rig).await;
        publish(&sender, 0..100).await;
        assert_eq!(reader.describe().await.unwrap().partitioner(), "murmur3");
        stored(&reader).await.assert_once_in_key_order(100);
        run_to_end(&reader, "g").await.assert_once_in_key_order(100);
        caught_up(&reader, "g").await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_user_who_may_only_read_opens_a_stream_that_is_routed_by_binding_key() {
    let (proxy, rig) = (newest().await, rig());
    create_foreign(&rig, ["west", "east"]).await;
    let sender = open_at(&proxy.url_as("exact-sender:exact-sender"), &rig).await;
    let producer = sender.producer().await.unwrap();
    producer.send("east", &7).await.unwrap().confirmed().await.unwrap();

    let reader = open_at(&proxy.url_as("exact-reader:exact-reader"), &rig).await;
    assert_eq!(reader.describe().await.unwrap().partitioner(), "binding-key");
    let events = run_to_end(&reader, "g").await.deliveries();
    assert_eq!(events.iter().map(|one| (one.partition, one.value)).collect::<Vec<_>>(), [(1, 7)]);
    let refused = reader.producer().await.unwrap().send("east", &8).await;
    assert_fails(refused, DENIED, &["lacks the write permission", rig.name()]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_plain_stream_opens_though_its_name_looks_like_a_forbidden_stream_s_partition() {
    let (proxy, rig) = (newest().await, rig());
    let name = format!("{}-2024", rig.name());
    let (rig, connection) = (rig.named(&name), official::connection(&node().url()).await);
    assert!(connection.create_stream(&name, Default::default()).await.unwrap().is_ok());
    let stream = open_at(&proxy.url_as("partitions-only:partitions-only"), &rig).await;
    publish(&stream, 0..10).await;
    assert_eq!(run_to_end(&stream, "g").await.values(), numbers(0..10));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_user_without_the_catalog_has_dead_letters_and_state_and_manages_groups() {
    let (proxy, rig) = (newest().await, rig());
    let client = client_as(&proxy, "owner").await;
    // Their owners race to create the companions.
    let stream = client.stream(rig.name()).partitions(6).json::<u64>().create().await.unwrap();
    publish(&stream, 0..10).await;
    let rejecting = stream.group("g").dead_letters().try_map(rejecting(&[3]));
    rejecting.for_each(Seen::default().handler()).run_to_end().await.unwrap();
    assert_eq!(dead_numbers(&stream, "g").await, [3]);
    let counting = stream.group("h").stateful(|count: &mut Option<u64>, _| {
        Ok::<_, Failure>(*count.insert(count.unwrap_or(0) + 1))
    });
    counting.for_each(Seen::default().handler()).run_to_end().await.unwrap();
    assert!(rig.state_stream("h", 0).await.is_some());

    for group in ["g", "h"] {
        stream.reset_group(group, Start::First).apply().await.unwrap();
        stream.delete_group(group).await.unwrap();
    }
    assert!(rig.state_stream("h", 0).await.is_none());
    assert_fails(client.streams().await, DENIED, &["read permission on \"anabranch~catalog\""]);
    client.delete_stream(rig.name()).await.unwrap();
    assert_fails(client.stream(rig.name()).open().await, ErrorKind::NotFound, &[]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_forbidden_name_is_neither_listed_nor_taken_for_an_outage() {
    let (proxy, visible, hidden) = (newest().await, rig(), rig());
    let name = format!("secret-{}", hidden.name());
    let hidden = hidden.named(&name);
    tokio::join!(visible.create(1), hidden.create(1));
    let client = client_as(&proxy, "lister").await;
    let listed = client.streams().await.unwrap();
    assert!(listed.contains(&visible.name().into()) && !listed.contains(&name), "{listed:?}");
    for name in [&*name, "secret-and-missing"] {
        let cause = format!("read permission on {name:?}");
        assert_fails(client.stream(name).open().await, DENIED, &[&cause]);
        assert_fails(client.stream(name).create().await, DENIED, &[&cause]);
        assert_fails(client.delete_stream(name).await, DENIED, &[&cause]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn dead_letters_that_are_forbidden_do_not_pass_for_none() {
    let (proxy, rig) = (newest().await, rig());
    let direct = rig.create(1).await;
    publish(&direct, 0..10).await;
    let rejecting = direct.group("g").dead_letters().try_map(rejecting(&[3]));
    rejecting.for_each(Seen::default().handler()).run_to_end().await.unwrap();

    let stream = open_at(&proxy.url_as("exact-lister:exact-lister"), &rig).await;
    assert_fails(stream.verify().await, DENIED, &["~dead-letters~g"]);
}

/// A user cannot know that a forbidden stream is absent, so going on could leave a group half reset.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn permissions_that_only_newer_brokers_need_are_named() {
    let (proxy, rig) = (newest().await, rig());
    publish(&rig.create(1).await, 0..10).await;
    let refused = client_as(&proxy, "partitions-only").await.stream(rig.name()).open().await;
    assert_fails(refused, DENIED, &[&format!("permission on {:?}", rig.name())]);

    let stream = open_at(&proxy.url_as("exact-reader:exact-reader"), &rig).await;
    run_to_end(&stream, "g").await;
    let before = committed(&stream, "g").await;
    let refused = stream.reset_group("g", Start::First).apply().await;
    assert_fails(refused, DENIED, &["permission on", "~dead-letters~g"]);
    assert_fails(stream.delete_group("g").await, DENIED, &["permission on", "~state-0~g"]);
    assert_eq!(committed(&stream, "g").await, before);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_vhost_that_is_down_is_an_outage_once_the_client_has_connected() {
    let (proxy, rig, seen) = (newest().await, rig(), Seen::default());
    let (direct, (link, url)) =
        (rig.create(2).await, Proxy::in_front_of(&proxy.url_as(GUEST)).await);
    let stream = open_at(&url, &rig).await;
    let (member, producer) =
        (stream.group("g").for_each(seen.handler()).spawn(), stream.producer().await.unwrap());
    member.ready().await.unwrap();

    proxy.set_refusing(true);
    link.cut();
    producer.send(key_of(0), &0).await.unwrap();
    let is_refused = |health| matches!(health, Health::Disconnected(cause) if cause.to_string().contains("is down"));
    eventually("the refusal", async || {
        is_refused(member.health()) && is_refused(producer.health())
    })
    .await;
    assert_fails(Client::connect(&url).await, DENIED, &["is down", "limit on connections"]);

    proxy.set_refusing(false);
    producer.close().await.unwrap();
    caught_up(&direct, "g").await;
    member.shutdown().await.unwrap();
    assert_eq!(seen.values(), [0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_host_that_refuses_the_vhost_is_passed_over_for_the_next() {
    let (refusing, serving, rig) = (newest().await, newest().await, rig());
    publish(&rig.create(1).await, 0..10).await;
    refusing.set_refusing(true);
    let url = format!("{},127.0.0.1:{}", refusing.url_as(GUEST), serving.port());
    stored(&open_at(&url, &rig).await).await.assert_once_in_key_order(10);
}

/// It has one thread, so that `Logs` sees every task.
#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn only_a_version_that_can_leave_a_partition_without_an_owner_is_warned_of() {
    let (logs, _logging) = Logs::capture();
    client_as(&newest().await, "guest").await;
    assert!(!logs.contain("no owner"));
    client_as(&VersionProxy::start(Version::V4_1_3).await, "guest").await;
    assert!(logs.contain("RabbitMQ 4.1.3 can leave") && logs.contain("upgrade to 4.2.4"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_token_that_is_too_long_for_the_first_frames_is_named() {
    let (proxy, token) = (newest().await, "hunter2".repeat(1200));
    let refused = Client::connect(proxy.url_as(GUEST)).credentials("", token).await;
    let error = assert_fails(refused, DENIED, &["8192", "stream.initial_frame_max"]);
    assert!(!error.to_string().contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn lookups_keep_to_a_small_frame_size_and_a_creation_that_cannot_is_named() {
    let (proxy, rig) = (VersionProxy::with_frame_max(Version::V4_3_5, 4096).await, rig());
    let name = format!("{:x<100}", rig.name());
    let (rig, client) = (rig.named(&name), client_as(&proxy, "guest").await);
    let refused = client.stream(&name).partitions(42).create().await;
    assert_fails(refused, ErrorKind::InvalidInput, &["stream.frame_max is 4096"]);

    publish(&rig.create(42).await, 0..100).await;
    stored(&open_at(&proxy.url_as(GUEST), &rig).await).await.assert_once_in_key_order(100);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_packed_entry_over_the_broker_s_limit_fails_at_once_and_names_the_setting() {
    let (proxy, rig) = (newest().await, rig());
    let direct = rig.builder().bytes().partitions(1).create().await.unwrap();
    proxy.set_max_packed_bytes(1000);
    let client = Client::connect(proxy.url_as(GUEST) + "?packed=true").await.unwrap();
    let stream = client.stream(rig.name()).open().await.unwrap();
    let send = async |body: &[u8]| {
        let producer = stream.producer().await.unwrap();
        producer.event(&body.to_vec()).send().await.unwrap().confirmed().await
    };
    let setting = "stream.max_uncompressed_sub_entry_batch_size";
    assert_fails(send(&[0; 2000]).await, ErrorKind::InvalidInput, &[setting]);

    send(b"small").await.unwrap();
    let mut reader = direct.reader(Start::First).await.unwrap();
    assert_eq!(reader.next().await.unwrap().unwrap()[..], *b"small");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_node_that_metadata_calls_by_another_name_is_read_over_tls() {
    let (proxy, rig) = (VersionProxy::start(Version::V4_1_3).await, rig());
    rig.create(2).await;
    let stream = open_at(&proxy.url_as(GUEST), &rig).await;
    publish(&stream, 0..100).await;
    stored(&stream).await.assert_once_in_key_order(100);
    run_to_end(&stream, "g").await.assert_once_in_key_order(100);
}
