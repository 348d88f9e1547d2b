//! The first frames of a connection: versions, login, tuning and the vhost.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch_core::{BufferPool, Error, ErrorKind, Result};
use tokio::io::AsyncReadExt;

use super::socket::{Socket, read_frame, write_now};
use super::version::Version;
use super::{ConnectionInfo, Role, tls};
use crate::address::Address;
use crate::config::Config;
use crate::credentials::Secret;
use crate::retry::unavailable;
use crate::wire::{Answer, Code, Command, Inbound, Request};

/// RabbitMQ's default, and the size from which the limit on events is derived.
pub(super) const MAX_FRAME_BYTES: u32 = 1 << 20;

/// From 4.3.5, the broker by default hangs up on a larger frame until the vhost is open.
const INITIAL_FRAME_BYTES: usize = 8192;

pub(super) struct Handshake<'a> {
    pub(super) config: &'a Config,
    pub(super) buffers: &'a BufferPool,
    pub(super) socket: &'a mut Box<dyn Socket>,
    /// `None` logs in with the client's certificate.
    pub(super) secret: Option<&'a Secret>,
    /// Set once the broker accepts the login.
    pub(super) has_logged_in: &'a AtomicBool,
}

impl Handshake<'_> {
    pub(super) async fn run(mut self, address: &Address, role: Role) -> Result<ConnectionInfo> {
        let config = self.config;
        let version = self.introduce(role).await?;
        self.log_in().await?;

        let Inbound::Tune { frame_max } = self.read().await? else {
            return Err(unexpected_frame());
        };
        let frame_max =
            if frame_max == 0 { MAX_FRAME_BYTES } else { frame_max.min(MAX_FRAME_BYTES) };
        // The broker sends no heartbeat while it works on a request, and an admin request may take
        // minutes.
        let heartbeat = (role != Role::Admin).then_some(config.heartbeat);
        let heartbeat_seconds = heartbeat.map_or(0, |interval| interval.as_secs() as u32);
        let tune = Command::Tune { frame_max, heartbeat_seconds }.encode();
        write_now(self.socket, &tune).await.map_err(broken)?;

        let opened = self.ask(Request::Open { vhost: &config.vhost }).await?;
        // The broker has one code for all of these causes.
        if opened.code != Code::OK {
            return Err(denied(format!(
                "the vhost {:?} does not exist or is down, the user has no permissions in it, or \
                 a limit on connections is reached; the broker's log says which",
                config.vhost
            )));
        }
        let mut properties = opened.properties()?;
        let port = properties.get("advertised_port").and_then(|port| port.parse().ok());
        let advertised = properties.remove("advertised_host").zip(port);
        Ok(ConnectionInfo {
            role,
            address: address.clone(),
            node: advertised.map_or_else(|| address.clone(), |(host, port)| Address { host, port }),
            may_differ_in_metadata: config.tls.is_some()
                && version.is_some_and(|version| version < Version::TLS_HOST_IN_METADATA),
            version,
            frame_max: frame_max as usize,
            heartbeat,
            time_limit: config.time_limit,
        })
    }

    async fn introduce(&mut self, role: Role) -> Result<Option<Version>> {
        let name = format!("anabranch {role:?}").to_lowercase();
        let ours = [
            ("product", "anabranch"),
            ("version", env!("CARGO_PKG_VERSION")),
            ("platform", "Rust"),
            ("connection_name", &name),
        ];
        let theirs = self.ask(Request::PeerProperties(&ours)).await?.properties()?;
        let text = theirs.get("version").map_or("", String::as_str);
        match Version::parse(text) {
            Some(version) if version < Version::SUPER_STREAMS => Err(unsupported(format!(
                "RabbitMQ {text} is too old; anabranch needs the super streams of 3.13 or later"
            ))),
            version => Ok(version),
        }
    }

    async fn log_in(&mut self) -> Result<()> {
        let (mechanism, response, who) = match self.secret {
            Some(secret) => {
                ("PLAIN", secret.plain_response(), format!("the user {:?}", secret.user))
            }
            None => ("EXTERNAL", Vec::new(), "the certificate's user".into()),
        };
        let offered = self.ask(Request::SaslHandshake).await?.strings()?;
        if !offered.iter().any(|offered| offered == mechanism) {
            return Err(denied(format!(
                "the broker offers the logins {offered:?}, not {mechanism}"
            )));
        }
        let request = Request::SaslAuthenticate { mechanism, response: &response };
        let answer = self.ask(request).await.map_err(|error| match request.frame_bytes() {
            bytes if bytes > INITIAL_FRAME_BYTES => denied(format!(
                "the broker hung up on a login of {bytes} bytes; from 4.3.5 it takes \
                 {INITIAL_FRAME_BYTES}, so raise its stream.initial_frame_max or use a shorter token"
            )),
            _ => error,
        })?;
        match answer.code {
            Code::OK => {
                self.secret.inspect(|secret| secret.mark_accepted());
                self.has_logged_in.store(true, Ordering::Relaxed);
                Ok(())
            }
            Code::LOOPBACK_ONLY => {
                Err(denied(format!("{who} may log in only from the broker's host")))
            }
            _ if self.secret.is_some() => Err(denied(format!(
                "{who} is unknown, the password is wrong, or the token is not valid"
            ))),
            _ => Err(denied(format!("the broker does not know {who}"))),
        }
    }

    async fn ask(&mut self, request: Request<'_>) -> Result<Answer> {
        write_now(self.socket, &request.encode(0)).await.map_err(broken)?;
        match self.read().await? {
            Inbound::Answer { answer, .. } => Ok(answer),
            _ => Err(unexpected_frame()),
        }
    }

    async fn read(&mut self) -> Result<Inbound> {
        loop {
            let size = self.socket.read_u32().await.map_err(broken)?;
            if size > MAX_FRAME_BYTES {
                return Err(other_protocol(size.to_be_bytes()));
            }
            let frame = read_frame(self.socket, size as usize, self.buffers, Duration::MAX, || ());
            match Inbound::parse(frame.await.map_err(broken)?)? {
                Inbound::Ignored => {}
                frame => return Ok(frame),
            }
        }
    }
}

/// A port that is mapped or balanced accepts a connection even when nothing listens behind it.
pub(super) fn broken(cause: io::Error) -> Error {
    let hint = "the other side hung up (is this the port of RabbitMQ's plugin rabbitmq_stream, and \
                does the URL have +tls if and only if that port does?)";
    tls::refusal(&cause).unwrap_or_else(|| unavailable(hint).caused_by(cause))
}

fn other_protocol(greeting: [u8; 4]) -> Error {
    const WANTED: &str = "enable the plugin rabbitmq_stream, and use its port, 5552 by default";
    unsupported(match &greeting {
        b"AMQP" => format!("this port speaks AMQP; {WANTED}"),
        [0x15 | 0x16, 3, ..] => "this port speaks TLS; use rabbitmq-stream+tls://".into(),
        _ => format!("this port does not speak RabbitMQ's stream protocol; {WANTED}"),
    })
}

fn unexpected_frame() -> Error {
    unsupported("the broker broke off the handshake".into())
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

fn denied(message: String) -> Error {
    Error::new(ErrorKind::AccessDenied, message)
}
