//! Where other versions answer differently from 4.2.5, as read in their `rabbit_stream_reader.erl`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Buf, BufMut};

use super::fields::{Metadata, get_array, get_string, put_array, replace_properties};
use super::settings::{Settings, Version};
use crate::broker::User;

const PUBLISH: u16 = 0x02;
const PUBLISH_ERROR: u16 = 0x04;
const METADATA: u16 = 0x0f;
const PEER_PROPERTIES: u16 = 0x11;
const SASL_AUTHENTICATE: u16 = 0x13;
const TUNE: u16 = 0x14;
const OPEN: u16 = 0x15;
const ROUTE: u16 = 0x18;
const PARTITIONS: u16 = 0x19;
const RESPONSE: u16 = 0x8000;

const OK: u16 = 1;
const VHOST_REFUSED: u16 = 12;
const ACCESS_REFUSED: u16 = 16;
const PRECONDITION_FAILED: u16 = 17;
const NO_LEADER: u16 = 0xffff;

/// Key, version and correlation id.
const PREFIX_BYTES: usize = 8;

/// The default of `stream.initial_frame_max`.
const INITIAL_FRAME_MAX: usize = 8192;

/// A Close with code 14.
const FRAME_TOO_LARGE: &[u8] = b"\0\x16\0\x01\0\0\0\x01\0\x0e\0\x0fframe too large";

/// What one connection has said so far.
pub(super) struct Rules {
    settings: Arc<Settings>,
    user: Option<&'static User>,
    is_open: bool,
    /// The super stream of each Route or Partitions that is unanswered, by correlation id.
    asked: HashMap<u32, String>,
}

/// What happens in place of passing a request on.
pub(super) enum Refusal {
    /// The client gets this frame, and the connection stays open.
    Answer(Vec<u8>),
    /// The connection ends, after this frame to the client if there is one.
    HangUp(Option<Vec<u8>>),
}

impl Rules {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, user: None, is_open: false, asked: HashMap::new() }
    }

    pub(super) fn on_request(&mut self, frame: &[u8]) -> Result<(), Refusal> {
        self.check_size(frame.len())?;
        let fields = &mut &frame[..];
        let (key, _version) = (fields.get_u16(), fields.get_u16());
        match key {
            SASL_AUTHENTICATE => {
                let (_correlation, _mechanism) = (fields.get_u32(), get_string(fields));
                let login = str::from_utf8(&fields[size_of::<u32>()..]).unwrap();
                self.user = login.split('\0').nth(1).and_then(User::named);
            }
            OPEN if self.settings.refuses_open.load(Ordering::Relaxed) => {
                let (key, code) = ((OPEN | RESPONSE).to_be_bytes(), VHOST_REFUSED.to_be_bytes());
                return Err(Refusal::HangUp(Some([&key, &frame[2..PREFIX_BYTES], &code].concat())));
            }
            PUBLISH => self.check_packed_size(fields)?,
            PARTITIONS => drop(self.asked.insert(fields.get_u32(), get_string(fields))),
            ROUTE => {
                let (correlation, _binding_key) = (fields.get_u32(), get_string(fields));
                self.asked.insert(correlation, get_string(fields));
            }
            _ => {}
        }
        Ok(())
    }

    /// Rewrites a frame of the real broker.
    pub(super) fn on_answer(&mut self, frame: &mut Vec<u8>) {
        let key = (&frame[..]).get_u16();
        if key == TUNE {
            frame[4..8].copy_from_slice(&self.settings.frame_max.to_be_bytes());
        }
        let Some(fields) = frame.get(PREFIX_BYTES..).filter(|_| key & RESPONSE != 0) else {
            return;
        };
        self.is_open |= key == OPEN | RESPONSE && (&fields[..]).get_u16() == OK;
        let correlation = (&frame[4..]).get_u32();
        let new = match (self.settings.version, key & !RESPONSE) {
            (version, PEER_PROPERTIES) => {
                replace_properties(fields, &[("version", version.text())])
            }
            (Version::V4_1_3, OPEN) if self.is_open => {
                let port = self.settings.port.to_string();
                let tls_address = [("advertised_host", "localhost"), ("advertised_port", &port)];
                replace_properties(fields, &tls_address)
            }
            // The host stays `stream.advertised_host`, though the port is the one for TLS.
            (Version::V4_1_3, METADATA) => {
                let mut metadata = Metadata::parse(fields);
                metadata.nodes.iter_mut().for_each(|node| node.port = self.settings.port.into());
                metadata.encode()
            }
            (Version::V4_3_5, METADATA) => self.hide_forbidden_streams(Metadata::parse(fields)),
            (Version::V4_3_5, PARTITIONS) => {
                self.guard_list(correlation, fields, User::may_read_or_write)
            }
            (Version::V4_3_5, ROUTE) => self.guard_list(correlation, fields, User::may_write),
            _ => return,
        };
        frame.splice(PREFIX_BYTES.., new);
    }

    fn check_size(&self, bytes: usize) -> Result<(), Refusal> {
        match (self.settings.version, self.is_open) {
            (Version::V4_3_5, false) if bytes > INITIAL_FRAME_MAX => Err(Refusal::HangUp(None)),
            (Version::V4_3_5, true) if bytes > self.settings.frame_max as usize => {
                Err(Refusal::HangUp(Some(FRAME_TOO_LARGE.into())))
            }
            _ => Ok(()),
        }
    }

    /// It looks at the first entry only, since the backend gives a packed entry a frame of its own.
    fn check_packed_size(&self, mut fields: &[u8]) -> Result<(), Refusal> {
        let (publisher, _entries, id) = (fields.get_u8(), fields.get_u32(), fields.get_u64());
        let (is_packed, _messages) = (fields.get_u8() & 0x80 != 0, fields.get_u16());
        if !is_packed || fields.get_u32() <= self.settings.max_packed_bytes.load(Ordering::Relaxed)
        {
            return Ok(());
        }
        let mut error = Vec::new();
        error.put_u16(PUBLISH_ERROR);
        error.put_u16(1);
        error.put_u8(publisher);
        put_array(&mut error, &[id], |error, &id| {
            error.put_u64(id);
            error.put_u16(PRECONDITION_FAILED);
        });
        Err(Refusal::Answer(error))
    }

    fn user(&self) -> &'static User {
        self.user.expect("the proxy knows the permissions of the predefined users only")
    }

    /// A forbidden name gets the same answer whether or not there is such a stream.
    fn hide_forbidden_streams(&self, mut metadata: Metadata) -> Vec<u8> {
        let Metadata { nodes, streams } = &mut metadata;
        for stream in streams.iter_mut().filter(|one| !self.user().may_read_or_write(&one.name)) {
            (stream.code, stream.leader, stream.replicas) = (ACCESS_REFUSED, NO_LEADER, Vec::new());
        }
        nodes.retain(|node| {
            streams.iter().any(|one| one.leader == node.id || one.replicas.contains(&node.id))
        });
        metadata.encode()
    }

    /// The permission is needed on the exchange, even a missing one, and on each stream in the answer.
    fn guard_list(
        &mut self,
        correlation: u32,
        fields: &[u8],
        may: fn(&User, &str) -> bool,
    ) -> Vec<u8> {
        let mut names = get_array(&mut &fields[size_of::<u16>()..], get_string);
        names.push(self.asked.remove(&correlation).unwrap());
        if names.iter().all(|name| may(self.user(), name)) {
            return fields.into();
        }
        [&ACCESS_REFUSED.to_be_bytes()[..], &0u32.to_be_bytes()].concat()
    }
}
