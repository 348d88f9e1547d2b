//! RabbitMQ for tests and benchmarks: nodes on free loopback ports that end with this process.

mod certificates;
mod child;
mod endpoint;
mod installation;
mod node;
pub mod official;
mod port;
mod raw;
mod tokens;
mod users;

use std::sync::LazyLock;

use tempfile::TempDir;

pub use self::certificates::tls_acceptor;
pub use self::child::{Child, Signal};
pub(crate) use self::endpoint::Endpoint;
pub use self::installation::installation;
pub use self::node::Node;
pub use self::port::free_port;
pub use self::raw::publish_raw;
pub use self::tokens::TokenIssuer;
pub(crate) use self::users::User;

/// A broker to use in place of starting one. Tests create and delete streams in it.
const URL_VARIABLE: &str = "ANABRANCH_TEST_RABBITMQ_URL";

/// The URL of the broker that tests share.
pub fn shared_url() -> String {
    std::env::var(URL_VARIABLE).unwrap_or_else(|_| shared().nodes[0].url())
}

/// Adds `options` to those that `url` has.
pub fn with_options(url: &str, options: &str) -> String {
    format!("{url}{}{options}", if url.contains('?') { '&' } else { '?' })
}

/// The shared broker, for tests that need its users, certificates or other ports.
pub fn shared() -> &'static Broker {
    static SHARED: LazyLock<Broker> = LazyLock::new(|| Broker::start(1, ""));
    &SHARED
}

/// One node, or a cluster.
pub struct Broker {
    /// In the order of their names.
    pub nodes: Vec<Node>,
    _port_mapper: Child,
    scratch: TempDir,
}

impl Broker {
    /// Returns once all nodes take connections. `settings` are lines for each `rabbitmq.conf`.
    pub fn start(size: usize, settings: &str) -> Self {
        Self::start_with(size, |_| settings.into())
    }

    /// As [`start`](Self::start), with settings that depend on the node.
    pub fn start_with(size: usize, settings: impl Fn(&Node) -> String) -> Self {
        let scratch = tempfile::Builder::new().prefix("anabranch-rabbitmq-").tempdir().unwrap();
        certificates::write(scratch.path());
        let mapper_port = free_port();
        let mut mapper = Child::command(&installation().join("bin/epmd"), scratch.path());
        mapper.args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()]);
        let port_mapper = Child::spawn(mapper);

        let mut nodes: Vec<_> =
            (0..size).map(|index| Node::plan(scratch.path(), index, mapper_port)).collect();
        for node in &mut nodes {
            node.configure(size, &settings(node));
            node.launch();
        }
        nodes.iter_mut().for_each(Node::wait_until_ready);
        Self { nodes, _port_mapper: port_mapper, scratch }
    }

    /// `ca.pem` signs the nodes' certificate, and `client.pem` with its `client.key`. `other-ca.pem`
    /// signs only `stranger.pem`, with its `stranger.key`.
    pub fn certificate(&self, file: &str) -> String {
        self.scratch.path().join(file).display().to_string()
    }
}
