//! Three nodes: leaders that die, and addresses that lead nowhere.

use std::time::Duration;

use anabranch::{Client, ErrorKind, Stream};
use anabranch_testkit::broker::{Broker, Signal, official};
use anabranch_testkit::*;
use tokio_util::sync::CancellationToken;

/// Each node advertises the port of a proxy, which is nothing but a dead address until it is started.
const ADVERTISED_PORTS: [u16; 3] = [5601, 5602, 5603];

/// One test, since starting a cluster takes long.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_cluster_is_reached_by_any_address_and_outlives_its_leaders() {
    if !enter_network_namespace() {
        return;
    }
    let mut broker = Broker::start_with(3, |node| {
        format!("stream.advertised_port = {}", ADVERTISED_PORTS[node.index])
    });
    let addresses: Vec<_> =
        broker.nodes.iter().map(|node| format!("127.0.0.1:{}", node.port)).collect();
    bounded(a_load_balancer_leads_to_every_node(&addresses)).await;
    bounded(one_reachable_node_serves_what_it_has_a_replica_of(&broker)).await;

    let mut proxies = Vec::new();
    for (port, address) in ADVERTISED_PORTS.into_iter().zip(addresses) {
        proxies.push(Proxy::start(port, vec![address]).await);
    }
    for (name, signal) in [("stopped", Signal::Stop), ("killed", Signal::Kill)] {
        bounded(a_leader_s_end_under_load_costs_nothing(&mut broker, name, signal)).await;
    }
}

async fn create(url: &str, name: &str, replicas: u32) -> Stream<u64> {
    let client = Client::connect(url).await.unwrap();
    client.stream(name).partitions(6).replicas(replicas).json().create().await.unwrap()
}

async fn a_load_balancer_leads_to_every_node(addresses: &[String]) {
    let balancer = Proxy::start(0, addresses.to_vec()).await;
    // With one replica each, only the right node can serve a reader.
    let stream =
        create(&format!("rabbitmq-stream://127.0.0.1:{}", balancer.port), "balanced", 1).await;
    publish(&stream, 0..1000).await;
    run_to_end(&stream, "g").await.assert_once_in_key_order(1000);
}

async fn one_reachable_node_serves_what_it_has_a_replica_of(broker: &Broker) {
    let (url, seen) = (broker.nodes[0].url(), Seen::default());
    let stream = create(&url, "mapped", 3).await;
    let member = stream.group("g").for_each(seen.handler()).spawn();
    publish(&stream, 0..1000).await;
    seen.wait_for(1000).await;
    member.shutdown().await.unwrap();
    seen.assert_once_in_key_order(1000);

    let hasty = Client::connect(format!("{url}?timeout=1s")).await.unwrap();
    let described = hasty.stream("balanced").open().await.unwrap().describe().await;
    let both = [
        "on the node 127.0.0.1:560",
        &format!("127.0.0.1:{} leads to no replica", broker.nodes[0].port),
    ];
    assert_fails(described, ErrorKind::Unavailable, &both);
}

async fn a_leader_s_end_under_load_costs_nothing(broker: &mut Broker, name: &str, signal: Signal) {
    // The URL names only the node that will end, so the client has to use the others that it learns of.
    create(&broker.nodes[0].url(), name, 3).await;
    let leader = leader_of(&broker.nodes[0].url(), &format!("{name}-0")).await;
    let (stream, seen) = (create(&broker.nodes[leader].url(), name, 3).await, Seen::default());
    let member = stream.group("g").for_each(seen.handler()).spawn();
    member.ready().await.unwrap();
    let producer = stream
        .producer()
        .buffer_bytes(200_000)
        .delivery_time_limit(Duration::from_secs(200))
        .await
        .unwrap();
    let (enough, sender) = (CancellationToken::new(), producer.clone());
    let stop = enough.clone();
    let sending = tokio::spawn(async move {
        let mut sent = 0;
        while !stop.is_cancelled() {
            sender.send(key_of(sent), &sent).await.unwrap();
            sent += 1;
        }
        sent
    });
    let confirms_pass =
        async |count| eventually("confirms", async || producer.totals().confirmed() > count).await;

    confirms_pass(50_000).await;
    broker.nodes[leader].end(signal);
    confirms_pass(producer.totals().confirmed() + 50_000).await;
    enough.cancel();
    let sent = sending.await.unwrap();
    producer.close().await.unwrap();
    stored(&stream).await.assert_once_in_key_order(sent);

    caught_up(&stream, "g").await;
    member.shutdown().await.unwrap();
    let mut handled = seen.sorted();
    handled.dedup();
    assert!(handled == numbers(0..sent), "{} of {sent} were handled", handled.len());
    if let Signal::Stop = signal {
        broker.nodes[leader].restart();
    }
}

async fn leader_of(url: &str, stream: &str) -> usize {
    let official = official::connection(url).await;
    let port = official.metadata(vec![stream.into()]).await.unwrap()[stream].leader.port;
    ADVERTISED_PORTS.iter().position(|&advertised| u32::from(advertised) == port).unwrap()
}
