//! What a client sends. Callers keep strings under 32 KiB.

use bytes::{BufMut, Bytes};

use super::{Code, RESPONSE, key};

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// Where a subscription starts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Position {
    First,
    /// The last chunk that has messages.
    Last,
    Next,
    Offset(u64),
    /// In milliseconds since the Unix epoch.
    Time(u64),
}

/// A frame that is answered. It has no `Debug`, since one of them holds the password.
#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    PeerProperties(Pairs<'a>),
    SaslHandshake,
    SaslAuthenticate { mechanism: &'a str, response: &'a [u8] },
    Open { vhost: &'a str },
    Close,
    Create { stream: &'a str, arguments: Pairs<'a> },
    Delete { stream: &'a str },
    CreateSuperStream { name: &'a str, partitions: &'a [String], arguments: Pairs<'a> },
    DeleteSuperStream { name: &'a str },
    Partitions { super_stream: &'a str },
    Route { super_stream: &'a str, key: &'a str },
    Metadata { streams: &'a [String] },
    Stats { stream: &'a str },
    DeclarePublisher { id: u8, reference: &'a str, stream: &'a str },
    DeletePublisher { id: u8 },
    QuerySequence { reference: &'a str, stream: &'a str },
    Subscribe { id: u8, stream: &'a str, position: Position, credit: u16, properties: Pairs<'a> },
    Unsubscribe { id: u8 },
    QueryOffset { reference: &'a str, stream: &'a str },
}

/// A frame that is not answered.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Command<'a> {
    Tune {
        frame_max: u32,
        heartbeat_seconds: u32,
    },
    Heartbeat,
    Credit {
        id: u8,
        chunks: u16,
    },
    StoreOffset {
        reference: &'a str,
        stream: &'a str,
        value: u64,
    },
    /// An activated subscription then stays at the end of the stream.
    AnswerConsumerUpdate {
        correlation: u32,
    },
}

impl Request<'_> {
    /// What the broker compares with its limit on frames, which leaves out the size in front.
    pub(crate) fn frame_bytes(self) -> usize {
        self.encode(0).len() - size_of::<u32>()
    }

    pub(crate) fn encode(self, correlation: u32) -> Bytes {
        let frame = |key| Frame::new(key).u32(correlation);
        match self {
            Self::PeerProperties(properties) => frame(key::PEER_PROPERTIES).pairs(properties),
            Self::SaslHandshake => frame(key::SASL_HANDSHAKE),
            Self::SaslAuthenticate { mechanism, response } => {
                frame(key::SASL_AUTHENTICATE).string(mechanism).bytes(response)
            }
            Self::Open { vhost } => frame(key::OPEN).string(vhost),
            Self::Close => frame(key::CLOSE).u16(Code::OK.0).string("OK"),
            Self::Create { stream, arguments } => {
                frame(key::CREATE).string(stream).pairs(arguments)
            }
            Self::Delete { stream } => frame(key::DELETE).string(stream),
            Self::CreateSuperStream { name, partitions, arguments } => {
                let binding_keys: Vec<_> = (0..partitions.len()).map(|n| n.to_string()).collect();
                let named = frame(key::CREATE_SUPER_STREAM).string(name);
                named.strings(partitions).strings(&binding_keys).pairs(arguments)
            }
            Self::DeleteSuperStream { name } => frame(key::DELETE_SUPER_STREAM).string(name),
            Self::Partitions { super_stream } => frame(key::PARTITIONS).string(super_stream),
            Self::Route { super_stream, key } => frame(key::ROUTE).string(key).string(super_stream),
            Self::Metadata { streams } => frame(key::METADATA).strings(streams),
            Self::Stats { stream } => frame(key::STREAM_STATS).string(stream),
            Self::DeclarePublisher { id, reference, stream } => {
                frame(key::DECLARE_PUBLISHER).u8(id).string(reference).string(stream)
            }
            Self::DeletePublisher { id } => frame(key::DELETE_PUBLISHER).u8(id),
            Self::QuerySequence { reference, stream } => {
                frame(key::QUERY_SEQUENCE).string(reference).string(stream)
            }
            Self::Subscribe { id, stream, position, credit, properties } => {
                let placed = frame(key::SUBSCRIBE).u8(id).string(stream).position(position);
                placed.u16(credit).pairs(properties)
            }
            Self::Unsubscribe { id } => frame(key::UNSUBSCRIBE).u8(id),
            Self::QueryOffset { reference, stream } => {
                frame(key::QUERY_OFFSET).string(reference).string(stream)
            }
        }
        .finish(0)
    }
}

impl Command<'_> {
    pub(crate) fn encode(self) -> Bytes {
        match self {
            Self::Tune { frame_max, heartbeat_seconds } => {
                Frame::new(key::TUNE | RESPONSE).u32(frame_max).u32(heartbeat_seconds)
            }
            Self::Heartbeat => Frame::new(key::HEARTBEAT),
            Self::Credit { id, chunks } => Frame::new(key::CREDIT).u8(id).u16(chunks),
            Self::StoreOffset { reference, stream, value } => {
                Frame::new(key::STORE_OFFSET).string(reference).string(stream).u64(value)
            }
            Self::AnswerConsumerUpdate { correlation } => {
                let answer = Frame::new(key::CONSUMER_UPDATE | RESPONSE).u32(correlation);
                answer.u16(Code::OK.0).position(Position::Next)
            }
        }
        .finish(0)
    }
}

/// What goes in front of `count` entries that take `bytes`, to make a frame of them.
pub(super) fn publish_prefix(publisher: u8, count: u32, bytes: usize) -> Bytes {
    Frame::new(key::PUBLISH).u8(publisher).u32(count).finish(bytes)
}

struct Frame(Vec<u8>);

impl Frame {
    fn new(key: u16) -> Self {
        Self(Vec::with_capacity(64)).u32(0).u16(key).u16(1)
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.put_slice(bytes);
        self
    }

    fn u8(self, value: u8) -> Self {
        self.raw(&[value])
    }

    fn u16(self, value: u16) -> Self {
        self.raw(&value.to_be_bytes())
    }

    fn u32(self, value: u32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    fn u64(self, value: u64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        self.u32(bytes.len() as u32).raw(bytes)
    }

    fn string(self, text: &str) -> Self {
        self.u16(text.len() as u16).raw(text.as_bytes())
    }

    fn strings(self, texts: &[String]) -> Self {
        texts.iter().fold(self.u32(texts.len() as u32), |frame, text| frame.string(text))
    }

    fn pairs(self, pairs: Pairs<'_>) -> Self {
        let counted = self.u32(pairs.len() as u32);
        pairs.iter().fold(counted, |frame, (name, value)| frame.string(name).string(value))
    }

    fn position(self, position: Position) -> Self {
        match position {
            Position::First => self.u16(1),
            Position::Last => self.u16(2),
            Position::Next => self.u16(3),
            Position::Offset(offset) => self.u16(4).u64(offset),
            Position::Time(millis) => self.u16(5).u64(millis.min(i64::MAX as u64)),
        }
    }

    /// `following` bytes of the frame are sent apart.
    fn finish(mut self, following: usize) -> Bytes {
        let size = (self.0.len() - 4 + following) as u32;
        self.0[..4].copy_from_slice(&size.to_be_bytes());
        self.0.into()
    }
}
