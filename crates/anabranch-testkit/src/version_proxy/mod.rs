//! A proxy that reads the stream protocol, and makes the installed broker answer as a version
//! that cannot be installed.

mod fields;
mod rules;
mod settings;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use self::rules::{Refusal, Rules};
use self::settings::Settings;
pub use self::settings::Version;
use crate::broker::{self, tls_acceptor};

/// It stands in front of the shared broker, on loopback.
pub struct VersionProxy {
    settings: Arc<Settings>,
    _accepting: AbortOnDropHandle<()>,
}

impl VersionProxy {
    /// With RabbitMQ's default limit on frames.
    pub async fn start(version: Version) -> Self {
        Self::with_frame_max(version, 1 << 20).await
    }

    /// As a broker with this `stream.frame_max`.
    pub async fn with_frame_max(version: Version, frame_max: u32) -> Self {
        let (broker, listener) =
            (broker::shared(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let [certificate, key] = ["server.pem", "server.key"].map(|file| broker.certificate(file));
        let tls = (version == Version::V4_1_3).then(|| tls_acceptor(certificate, key));
        let port = listener.local_addr().unwrap().port();
        let (max_packed_bytes, refuses_open) = ((64 << 20).into(), false.into());
        let settings =
            Arc::new(Settings { version, port, frame_max, max_packed_bytes, refuses_open });
        let accepting = accept(listener, tls, broker.nodes[0].port, Arc::clone(&settings));
        Self { settings, _accepting: AbortOnDropHandle::new(tokio::spawn(accepting)) }
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.settings.port
    }

    /// The URL that leads through it, with a `login` of the form `USER:PASSWORD`.
    pub fn url_as(&self, login: &str) -> String {
        let port = self.port();
        match self.settings.version {
            Version::V4_1_3 => {
                let ca_file = broker::shared().certificate("ca.pem");
                format!("rabbitmq-stream+tls://{login}@localhost:{port}?ca_file={ca_file}")
            }
            Version::V4_3_5 => format!("rabbitmq-stream://{login}@127.0.0.1:{port}"),
        }
    }

    /// As a broker with this `stream.max_uncompressed_sub_entry_batch_size`.
    pub fn set_max_packed_bytes(&self, bytes: u32) {
        self.settings.max_packed_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Answers new connections as a node does whose vhost is down, or that is at a connection limit.
    pub fn set_refusing(&self, is_refusing: bool) {
        self.settings.refuses_open.store(is_refusing, Ordering::Relaxed);
    }
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    broker_port: u16,
    settings: Arc<Settings>,
) {
    let mut links = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let (tls, rules) = (tls.clone(), Rules::new(Arc::clone(&settings)));
        links.spawn(async move {
            let broker = TcpStream::connect(("127.0.0.1", broker_port)).await?;
            [&client, &broker].iter().try_for_each(|socket| socket.set_nodelay(true))?;
            match tls {
                Some(tls) => join(tls.accept(client).await?, broker, rules).await,
                None => join(client, broker, rules).await,
            }
        });
    }
}

async fn join(
    client: impl AsyncRead + AsyncWrite,
    broker: TcpStream,
    rules: Rules,
) -> io::Result<()> {
    let (mut from_client, to_client) = tokio::io::split(client);
    let to_client = &tokio::sync::Mutex::new(to_client);
    let answer = |frame: Vec<u8>| async move { write(&mut *to_client.lock().await, &frame).await };
    let ((mut from_broker, mut to_broker), rules) = (broker.into_split(), Mutex::new(rules));
    let requests = async {
        loop {
            let frame = read(&mut from_client).await?;
            let verdict = rules.lock().on_request(&frame);
            match verdict {
                Ok(()) => write(&mut to_broker, &frame).await?,
                Err(Refusal::Answer(frame)) => answer(frame).await?,
                Err(Refusal::HangUp(Some(last_frame))) => return answer(last_frame).await,
                Err(Refusal::HangUp(None)) => return Ok(()),
            }
        }
    };
    let answers = async {
        loop {
            let mut frame = read(&mut from_broker).await?;
            rules.lock().on_answer(&mut frame);
            answer(frame).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = answers => ended,
    }
}

async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write(socket: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
    socket.flush().await
}
