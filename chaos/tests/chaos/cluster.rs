//! Three nodes, each behind a proxy, whose faults mend themselves while others are dealt.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch_testkit::broker::{Broker, Signal};
use anabranch_testkit::{Link, Proxy};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

/// The proxies', which the nodes advertise. They are free in a network namespace.
const PORTS: [u16; 3] = [5601, 5602, 5603];

pub(crate) struct Cluster {
    broker: Arc<Mutex<Broker>>,
    proxies: Vec<Arc<Proxy>>,
    restart: Option<JoinHandle<()>>,
    broken_links: JoinSet<()>,
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        let broker =
            Broker::start_with(3, |node| format!("stream.advertised_port = {}", PORTS[node.index]));
        let mut proxies = Vec::new();
        for (node, port) in broker.nodes.iter().zip(PORTS) {
            proxies.push(Proxy::start(port, vec![format!("127.0.0.1:{}", node.port)]).await.into());
        }
        Self {
            broker: Arc::new(broker.into()),
            proxies,
            restart: None,
            broken_links: JoinSet::new(),
        }
    }

    pub(crate) fn url(&self) -> String {
        let hosts = PORTS.map(|port| format!("127.0.0.1:{port}")).join(",");
        format!("rabbitmq-stream://{hosts}?heartbeat=1s")
    }

    pub(crate) fn break_link(&mut self, node: usize, link: Link, outage: Duration) {
        let proxy = Arc::clone(&self.proxies[node]);
        proxy.set(link);
        self.broken_links.spawn(async move {
            tokio::time::sleep(outage).await;
            proxy.set(Link::Up);
        });
    }

    /// One at a time, since a stream promises nothing without a majority.
    pub(crate) async fn end_node(&mut self, node: usize, signal: Signal, outage: Duration) {
        self.wait_for_nodes().await;
        let broker = Arc::clone(&self.broker);
        self.restart = Some(spawn_blocking(move || {
            let node = &mut broker.lock().unwrap().nodes[node];
            node.end(signal);
            std::thread::sleep(outage);
            node.restart();
        }));
    }

    pub(crate) async fn heal(&mut self) {
        std::mem::take(&mut self.broken_links).join_all().await;
        self.wait_for_nodes().await;
    }

    async fn wait_for_nodes(&mut self) {
        if let Some(restart) = self.restart.take() {
            restart.await.unwrap();
        }
    }
}
