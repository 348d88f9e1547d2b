//! Tokens that expire, passwords that are rotated, and permissions that go away for a while.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anabranch::{Client, Credentials, ErrorKind, Handle, Health, Stream};
use anabranch_testkit::broker::{Broker, Node, TokenIssuer};
use anabranch_testkit::*;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::logs::Logs;

const TOKEN_LIFETIME: Duration = Duration::from_secs(6);

/// One test, since starting a broker takes long. It has one thread, so that `Logs` sees every task.
#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn credentials_are_renewed_and_never_logged() {
    let issuer = Arc::new(TokenIssuer::generate());
    let broker = Broker::start(1, &issuer.settings());
    let (node, (logs, _logging)) = (&broker.nodes[0], Logs::capture());

    bounded(tokens_are_renewed_on_open_connections(node, &issuer)).await;
    bounded(a_token_that_expires_is_an_outage(node, &issuer)).await;
    bounded(so_is_an_old_token_that_the_callback_gives_as_new(node, &issuer)).await;
    bounded(a_rotated_password_is_fetched_after_a_refusal(node)).await;
    bounded(a_new_password_waits_for_the_broker_and_for_the_end_of_an_alarm(node, &logs)).await;
    bounded(permissions_that_are_gone_during_a_reconnect_are_an_outage(node)).await;

    assert!(logs.contain("the credentials callback failed: the token server is down"));
    // Every token starts with the encoding of `{"`.
    assert!(!logs.contain("eyJ") && !logs.contain("hunter"));
}

#[tokio::test]
async fn connecting_fails_with_the_first_call_of_the_callback() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("rabbitmq-stream://{}?timeout=1s", listener.local_addr().unwrap());
    let failing = Client::connect(&url).credentials_from(async || Err("it is sealed".into()));
    assert_fails(failing.await, ErrorKind::Unavailable, &["callback failed: it is sealed"]);
    let hanging = Client::connect(&url).credentials_from(std::future::pending);
    assert_fails(hanging.await, ErrorKind::Unavailable, &["callback gave no answer within 1s"]);
    let panicking = Client::connect(&url).credentials_from(async || panic!("hunter2"));
    let error = assert_fails(panicking.await, ErrorKind::Unavailable, &["callback panicked"]);
    assert!(!format!("{error:?}").contains("hunter2"));
}

async fn tokens_are_renewed_on_open_connections(node: &Node, issuer: &Arc<TokenIssuer>) {
    let server = TokenServer::new(issuer);
    let mut service = Service::start(node, "test-renewed", server.connect(&node.url()).await).await;
    // With two calls in a lifetime, the first three tokens have then expired.
    while server.calls.load(Ordering::Relaxed) < 6 {
        service.pass_an_event().await;
    }
    service.assert_never_reconnected();
    service.finish().await;
}

/// The broker refuses requests for up to a second before it closes the connection.
async fn a_token_that_expires_is_an_outage(node: &Node, issuer: &Arc<TokenIssuer>) {
    let server = TokenServer::new(issuer);
    let mut service = Service::start(node, "test-expired", server.connect(&node.url()).await).await;
    server.is_down.store(true, Ordering::Relaxed);
    // The member commits all the while, so it meets those refusals.
    eventually("the token to be refused", async || {
        service.publish_directly().await;
        service.is_held_up_by("token is not valid")
    })
    .await;
    assert!(service.is_held_up_by("the token server is down"));
    server.is_down.store(false, Ordering::Relaxed);
    service.pass_an_event().await;
    service.finish().await;
}

/// As a callback does that reads a file which is no longer refreshed.
async fn so_is_an_old_token_that_the_callback_gives_as_new(node: &Node, issuer: &TokenIssuer) {
    let vault = Vault::new("", &issuer.issue(TOKEN_LIFETIME));
    let client = vault.connect(&node.url(), Some(10 * TOKEN_LIFETIME)).await;
    let mut service = Service::start(node, "test-stale", client).await;
    let stream = service.client.stream("test-stale").open().await.unwrap();
    while !service.is_held_up_by("token is not valid") {
        if let Ok(Err(error)) = timeout(TOKEN_LIFETIME / 2, stream.describe_group("g")).await {
            assert_ne!(error.kind(), ErrorKind::AccessDenied, "{error}");
        }
    }
    vault.set(&issuer.issue(20 * TOKEN_LIFETIME));
    service.pass_an_event().await;
    service.finish().await;
}

async fn a_rotated_password_is_fetched_after_a_refusal(node: &Node) {
    let (vault, (link, url)) =
        (Vault::new("worker", "p@ss/w:rd"), Proxy::in_front_of(&node.url()).await);
    let mut service = Service::start(node, "test-rotated", vault.connect(&url, None).await).await;
    node.control_async(&["change_password", "worker", "hunter2"]).await;
    link.cut();
    eventually("a refusal", async || service.is_held_up_by("the password is wrong")).await;
    vault.set("hunter2");
    service.pass_an_event().await;
    service.finish().await;
}

/// The broker would close a connection that sent it earlier.
async fn a_new_password_waits_for_the_broker_and_for_the_end_of_an_alarm(node: &Node, logs: &Logs) {
    let vault = Vault::new("owner", "owner");
    let client = vault.connect(&node.url(), Some(Duration::from_secs(2))).await;
    let mut service = Service::start(node, "test-early", client).await;
    let waits_since = async |cause: &str| {
        let warning = format!("keep their old credentials for now: {cause}");
        eventually(&warning, async || logs.contain(&warning)).await;
    };
    vault.set("hunter3");
    waits_since("cannot connect").await;
    node.control_async(&["set_disk_free_limit", "1000000GB"]).await;
    node.control_async(&["change_password", "owner", "hunter3"]).await;
    waits_since("RabbitMQ has a disk alarm").await;
    node.control_async(&["set_disk_free_limit", "1MB"]).await;
    // The callback is called again only once the wait is over.
    let calls = vault.calls.load(Ordering::Relaxed);
    while vault.calls.load(Ordering::Relaxed) < calls + 3 {
        service.pass_an_event().await;
    }
    service.assert_never_reconnected();
    service.finish().await;
}

async fn permissions_that_are_gone_during_a_reconnect_are_an_outage(node: &Node) {
    let (link, url) = Proxy::in_front_of(&node.url()).await;
    let client = Client::connect(url).credentials("owner", "hunter3").await.unwrap();
    let mut service = Service::start(node, "test-revoked", client).await;
    link.set(Link::Down);
    node.control_async(&["clear_permissions", "owner"]).await;
    link.set(Link::Up);
    eventually("a refusal", async || service.is_held_up_by("no permissions in it")).await;
    node.control_async(&["set_permissions", "owner", "^test-", "^test-", "^test-"]).await;
    service.pass_an_event().await;
    service.finish().await;
}

/// A member and a producer on one client.
struct Service {
    client: Client,
    producer: anabranch::Producer<u64>,
    member: Handle,
    /// The same stream, as the user `guest`.
    direct: Stream<u64>,
    seen: Seen,
    sent: u64,
}

impl Service {
    async fn start(node: &Node, name: &str, client: Client) -> Self {
        let (guest, seen) = (Client::connect(node.url()).await.unwrap(), Seen::default());
        let direct = guest.stream(name).partitions(2).json().create().await.unwrap();
        let stream = client.stream(name).json::<u64>().open().await.unwrap();
        let pipeline = stream.group("g").commit_interval(Duration::from_millis(10));
        let member = pipeline.for_each(seen.handler()).spawn();
        member.ready().await.unwrap();
        let producer =
            stream.producer().delivery_time_limit(Duration::from_secs(120)).await.unwrap();
        let mut service = Self { client, producer, member, direct, seen, sent: 0 };
        service.pass_an_event().await;
        service
    }

    async fn pass_an_event(&mut self) {
        let sending = self.producer.send(key_of(self.sent), &self.sent).await;
        sending.unwrap().confirmed().await.unwrap();
        self.sent += 1;
        caught_up(&self.direct, "g").await;
    }

    async fn publish_directly(&mut self) {
        publish(&self.direct, self.sent..self.sent + 1).await;
        self.sent += 1;
    }

    fn is_held_up_by(&self, text: &str) -> bool {
        matches!(self.member.health(), Health::Disconnected(cause) if cause.to_string().contains(text))
    }

    fn assert_never_reconnected(&self) {
        assert!(self.client.metrics().render().contains("anabranch_reconnects_total 0\n"));
    }

    /// An outage may repeat the events that were not committed.
    async fn finish(self) {
        self.member.shutdown().await.unwrap();
        let mut values = self.seen.sorted();
        values.dedup();
        assert_eq!(values, numbers(0..self.sent));
    }
}

struct TokenServer {
    issuer: Arc<TokenIssuer>,
    calls: AtomicUsize,
    is_down: AtomicBool,
}

impl TokenServer {
    fn new(issuer: &Arc<TokenIssuer>) -> Arc<Self> {
        Arc::new(Self { issuer: Arc::clone(issuer), calls: 0.into(), is_down: false.into() })
    }

    async fn connect(self: &Arc<Self>, url: &str) -> Client {
        let server = Arc::clone(self);
        let callback = move || {
            server.calls.fetch_add(1, Ordering::Relaxed);
            let token = Credentials::new("", server.issuer.issue(TOKEN_LIFETIME));
            ready(match server.is_down.load(Ordering::Relaxed) {
                true => Err("the token server is down".into()),
                false => Ok(token.expires_in(TOKEN_LIFETIME)),
            })
        };
        Client::connect(url).credentials_from(callback).await.unwrap()
    }
}

/// Where a program looks up its password.
struct Vault {
    user: &'static str,
    password: Mutex<String>,
    calls: AtomicUsize,
}

impl Vault {
    fn new(user: &'static str, password: &str) -> Arc<Self> {
        Arc::new(Self { user, password: Mutex::new(password.into()), calls: 0.into() })
    }

    fn set(&self, password: &str) {
        *self.password.lock() = password.into();
    }

    async fn connect(self: &Arc<Self>, url: &str, lifetime: Option<Duration>) -> Client {
        let vault = Arc::clone(self);
        let callback = move || {
            vault.calls.fetch_add(1, Ordering::Relaxed);
            let login = Credentials::new(vault.user, vault.password.lock().clone());
            ready(Ok(lifetime.into_iter().fold(login, Credentials::expires_in)))
        };
        Client::connect(url).credentials_from(callback).await.unwrap()
    }
}
