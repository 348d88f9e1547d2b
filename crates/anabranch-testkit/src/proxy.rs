//! A TCP proxy on loopback whose links a test can cut, silence or refuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::broker::Endpoint;

/// What happens to connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Bytes pass.
    Up,
    /// Each is closed at once.
    Down,
    /// They stay open, and nothing passes.
    Silent,
    /// Only what the client sends passes.
    OneWay,
}

/// It takes its targets in turn, as a load balancer does.
pub struct Proxy {
    /// Where it listens.
    pub port: u16,
    shared: Arc<Shared>,
    _accepting: AbortOnDropHandle<()>,
}

struct Shared {
    link: watch::Sender<Link>,
    cuts: watch::Sender<()>,
    sent_bytes: AtomicUsize,
}

impl Proxy {
    /// Listens on `port`, or on any if that is 0.
    pub async fn start(port: u16, targets: Vec<String>) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (link, cuts) = (watch::Sender::new(Link::Up), watch::Sender::new(()));
        let shared = Arc::new(Shared { link, cuts, sent_bytes: AtomicUsize::new(0) });
        let accepting = tokio::spawn(accept(listener, targets, Arc::clone(&shared)));
        Self { port, shared, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// A proxy for the one host in a RabbitMQ URL, and the URL that leads through it.
    pub async fn in_front_of(url: &str) -> (Self, String) {
        let Endpoint { host, port, .. } = Endpoint::of(url);
        let proxy = Self::start(0, vec![format!("{host}:{port}")]).await;
        let address = url.find('@').map_or("rabbitmq-stream://".len(), |at| at + 1);
        let rest = url[address..].find(['/', '?']).map_or("", |at| &url[address + at..]);
        let url = format!("{}127.0.0.1:{}{rest}", &url[..address], proxy.port);
        (proxy, url)
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Holds for open and new connections.
    pub fn set(&self, link: Link) {
        self.shared.link.send_replace(link);
        if link == Link::Down {
            self.cut();
        }
    }

    /// How much has passed from clients.
    pub fn sent_bytes(&self) -> usize {
        self.shared.sent_bytes.load(Ordering::Relaxed)
    }
}

async fn accept(listener: TcpListener, targets: Vec<String>, shared: Arc<Shared>) {
    let mut links = JoinSet::new();
    for target in targets.into_iter().cycle() {
        let (client, _) = listener.accept().await.unwrap();
        let mut cuts = shared.cuts.subscribe();
        let shared = Arc::clone(&shared);
        links.spawn(async move {
            if *shared.link.borrow() != Link::Down {
                tokio::select! {
                    _ = cuts.changed() => {}
                    _ = join(client, &target, &shared) => {}
                }
            }
        });
    }
}

async fn join(client: TcpStream, target: &str, shared: &Shared) -> std::io::Result<()> {
    let server = TcpStream::connect(target).await?;
    [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    tokio::select! {
        ended = pass(from_client, to_server, shared, true) => ended,
        ended = pass(from_server, to_client, shared, false) => ended,
    }
}

async fn pass(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    shared: &Shared,
    is_sent: bool,
) -> std::io::Result<()> {
    let (mut buffer, mut link) = (vec![0; 16 << 10], shared.link.subscribe());
    loop {
        let count = from.read(&mut buffer).await?;
        let passes = |&link: &Link| link == Link::Up || (is_sent && link == Link::OneWay);
        link.wait_for(passes).await.map(drop).unwrap();
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count]).await?;
        shared.sent_bytes.fetch_add(if is_sent { count } else { 0 }, Ordering::Relaxed);
    }
}
