//! Opening a connection: TCP, TLS, login, tuning and the vhost. Each way to fail names its cause.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anabranch_core::{Age, BufferPool, Error, ErrorKind, Result};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::socket::{Socket, read_frame, write_now};
use super::{Connection, Role, Terms, tls, unavailable};
use crate::address::Address;
use crate::config::{Config, Login};
use crate::wire::{Answer, Code, Command, Inbound, Request};

/// The first release whose protocol can create super streams.
const OLDEST_BROKER: (u32, u32) = (3, 13);

/// RabbitMQ's default, and what the limit on events is made for.
const MAX_FRAME_BYTES: u32 = 1 << 20;

/// Short, since there may be another address to try.
const TCP_TIME_LIMIT: Duration = Duration::from_secs(3);

/// The broker waits 3 s before it refuses a login.
const SHORTEST_LOGIN_LIMIT: Duration = Duration::from_secs(5);

const SPARE_BUFFER_BYTES: usize = 32 << 20;

pub(crate) struct Dialer {
    pub(crate) config: Config,
    /// For frames in both directions.
    pub(crate) buffers: BufferPool,
    pub(crate) smallest_frame_max: AtomicUsize,
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let tls = config.tls.as_ref().map(tls::connector).transpose()?;
        let smallest_frame_max = AtomicUsize::new(MAX_FRAME_BYTES as usize);
        Ok(Self { config, buffers: BufferPool::new(SPARE_BUFFER_BYTES), smallest_frame_max, tls })
    }

    pub(crate) async fn dial(&self, address: &Address, role: Role) -> Result<Arc<Connection>> {
        let dialing = async {
            let tcp = open_tcp(address, self.config.time_limit).await?;
            let mut socket = self.secure(tcp, address).await?;
            within(self.config.time_limit.max(SHORTEST_LOGIN_LIMIT), async {
                let terms =
                    Handshake { dialer: self, socket: &mut socket }.run(address, role).await?;
                self.smallest_frame_max.fetch_min(terms.frame_max, Ordering::Relaxed);
                Ok(Connection::start(socket, terms, self.buffers.clone()))
            })
            .await
        };
        dialing.await.map_err(|error| error.context(format_args!("cannot connect to {address}")))
    }

    async fn secure(&self, tcp: TcpStream, address: &Address) -> Result<Box<dyn Socket>> {
        let Some(tls) = &self.tls else { return Ok(Box::new(tcp)) };
        let name = ServerName::try_from(address.host.clone());
        let name = name.map_err(|cause| Error::invalid("TLS cannot check it").caused_by(cause))?;
        // A plain port takes the greeting for the start of a huge frame, and waits for the rest.
        let shaking = tokio::time::timeout(self.config.time_limit, tls.connect(name, tcp)).await;
        let silent = |_| unavailable("nothing answered over TLS; is this the broker's TLS port?");
        Ok(Box::new(shaking.map_err(silent)?.map_err(broken)?))
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(unavailable(format!("no answer came within {}", Age::from(limit))));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

async fn open_tcp(address: &Address, limit: Duration) -> Result<TcpStream> {
    let resolving = async {
        lookup_host((&*address.host, address.port))
            .await
            .map_err(|cause| unavailable(cause.to_string()))
    };
    let resolved = within(limit, resolving).await;
    let mut failure = None;
    for resolved in resolved.map_err(|error| error.context("its name was not resolved"))? {
        match within(TCP_TIME_LIMIT, open_tcp_at(resolved)).await {
            Ok(tcp) => return Ok(tcp),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| unavailable("its name has no address")))
}

async fn open_tcp_at(address: SocketAddr) -> Result<TcpStream> {
    let tcp = TcpStream::connect(address).await;
    tcp.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp)).map_err(|cause| {
        unavailable(match cause.kind() {
            io::ErrorKind::ConnectionRefused => "the connection was refused; is RabbitMQ running \
                 there, with the plugin rabbitmq_stream enabled?"
                .into(),
            _ => cause.to_string(),
        })
    })
}

/// A port that is mapped or balanced accepts a connection even when nothing listens behind it.
fn broken(cause: io::Error) -> Error {
    let hint = "the other side hung up (is this the port of RabbitMQ's plugin rabbitmq_stream, and \
                does the URL have +tls if and only if that port does?)";
    tls::refusal(&cause).unwrap_or_else(|| unavailable(hint).caused_by(cause))
}

struct Handshake<'a> {
    dialer: &'a Dialer,
    socket: &'a mut Box<dyn Socket>,
}

impl Handshake<'_> {
    async fn run(mut self, address: &Address, role: Role) -> Result<Terms> {
        let config = &self.dialer.config;
        self.introduce(role).await?;
        self.log_in().await?;

        let Inbound::Tune { frame_max } = self.read().await? else { return Err(out_of_turn()) };
        let frame_max =
            if frame_max == 0 { MAX_FRAME_BYTES } else { frame_max.min(MAX_FRAME_BYTES) };
        // The broker sends no heartbeat while it works on a request, and these may take minutes.
        let heartbeat = (role != Role::Admin).then_some(config.heartbeat);
        let heartbeat_seconds = heartbeat.map_or(0, |interval| interval.as_secs() as u32);
        let tune = Command::Tune { frame_max, heartbeat_seconds }.encode();
        write_now(self.socket, &tune).await.map_err(broken)?;

        let opened = self.ask(Request::Open { vhost: &config.vhost }).await?;
        if opened.code != Code::OK {
            let vhost = &config.vhost;
            return Err(denied(format!(
                "the vhost {vhost:?} does not exist, or the user has no permissions in it"
            )));
        }
        let mut properties = opened.properties()?;
        let port = properties.get("advertised_port").and_then(|port| port.parse().ok());
        let advertised = properties.remove("advertised_host").zip(port);
        Ok(Terms {
            role,
            address: address.clone(),
            node: advertised.map_or_else(|| address.clone(), |(host, port)| Address { host, port }),
            frame_max: frame_max as usize,
            heartbeat,
            time_limit: config.time_limit,
        })
    }

    async fn introduce(&mut self, role: Role) -> Result<()> {
        let name = format!("anabranch {role:?}").to_lowercase();
        let ours = [
            ("product", "anabranch"),
            ("version", env!("CARGO_PKG_VERSION")),
            ("platform", "Rust"),
            ("connection_name", &name),
        ];
        let theirs = self.ask(Request::PeerProperties(&ours)).await?.properties()?;
        let version = theirs.get("version").map_or("", String::as_str);
        let mut numbers = version.split('.').map_while(|number| number.parse().ok());
        if numbers.next().zip(numbers.next()).is_some_and(|release| release < OLDEST_BROKER) {
            let (major, minor) = OLDEST_BROKER;
            return Err(unsupported(format!(
                "RabbitMQ {version} is too old; anabranch needs the super streams of \
                 {major}.{minor} or later"
            )));
        }
        Ok(())
    }

    async fn log_in(&mut self) -> Result<()> {
        let (mechanism, response, who) = match &self.dialer.config.login {
            Login::Password { user, password } => {
                ("PLAIN", format!("\0{user}\0{password}"), format!("the user {user:?}"))
            }
            Login::Certificate => ("EXTERNAL", String::new(), "the certificate's user".into()),
        };
        let offered = self.ask(Request::SaslHandshake).await?.strings()?;
        if !offered.iter().any(|offered| offered == mechanism) {
            return Err(denied(format!(
                "the broker offers the logins {offered:?}, not {mechanism}"
            )));
        }
        let response = response.as_bytes();
        match self.ask(Request::SaslAuthenticate { mechanism, response }).await?.code {
            Code::OK => Ok(()),
            Code::LOOPBACK_ONLY => {
                Err(denied(format!("{who} may log in only from the broker's host")))
            }
            _ if mechanism == "PLAIN" => {
                Err(denied(format!("{who} is unknown, or the password is wrong")))
            }
            _ => Err(denied(format!("the broker does not know {who}"))),
        }
    }

    async fn ask(&mut self, request: Request<'_>) -> Result<Answer> {
        write_now(self.socket, &request.encode(0)).await.map_err(broken)?;
        match self.read().await? {
            Inbound::Answer { answer, .. } => Ok(answer),
            _ => Err(out_of_turn()),
        }
    }

    async fn read(&mut self) -> Result<Inbound> {
        loop {
            let size = self.socket.read_u32().await.map_err(broken)?;
            if size > MAX_FRAME_BYTES {
                return Err(other_protocol(size.to_be_bytes()));
            }
            let frame =
                read_frame(self.socket, size as usize, &self.dialer.buffers, Duration::MAX, || ());
            match Inbound::parse(frame.await.map_err(broken)?)? {
                Inbound::Ignored => {}
                frame => return Ok(frame),
            }
        }
    }
}

fn other_protocol(greeting: [u8; 4]) -> Error {
    const WANTED: &str = "enable the plugin rabbitmq_stream, and use its port, 5552 by default";
    unsupported(match &greeting {
        b"AMQP" => format!("this port speaks AMQP; {WANTED}"),
        [0x15 | 0x16, 3, ..] => "this port speaks TLS; use rabbitmq-stream+tls://".into(),
        _ => format!("this port does not speak RabbitMQ's stream protocol; {WANTED}"),
    })
}

fn out_of_turn() -> Error {
    unsupported("the broker broke off the handshake".into())
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

fn denied(message: String) -> Error {
    Error::new(ErrorKind::AccessDenied, message)
}
