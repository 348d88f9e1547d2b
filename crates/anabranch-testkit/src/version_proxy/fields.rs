//! The stream protocol's strings and arrays. They are written apart from the backend's, so that a
//! mistake there is not repeated here.

use bytes::{Buf, BufMut};

pub(super) fn get_string(fields: &mut &[u8]) -> String {
    let length = fields.get_u16().into();
    String::from_utf8(fields.copy_to_bytes(length).into()).unwrap()
}

pub(super) fn get_array<T>(fields: &mut &[u8], get: impl Fn(&mut &[u8]) -> T) -> Vec<T> {
    (0..fields.get_u32()).map(|_| get(fields)).collect()
}

pub(super) fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len().try_into().unwrap());
    out.put_slice(text.as_bytes());
}

pub(super) fn put_array<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    out.put_u32(items.len().try_into().unwrap());
    items.iter().for_each(|item| put(out, item));
}

/// An answer's code and properties, with some of the values replaced.
pub(super) fn replace_properties(mut fields: &[u8], new: &[(&str, &str)]) -> Vec<u8> {
    let mut out = fields.get_u16().to_be_bytes().to_vec();
    let pairs = get_array(&mut fields, |fields| (get_string(fields), get_string(fields)));
    put_array(&mut out, &pairs, |out, (name, value)| {
        put_string(out, name);
        put_string(out, new.iter().find(|(known, _)| known == name).map_or(value, |new| new.1));
    });
    out
}

/// The answer to Metadata.
pub(super) struct Metadata {
    pub(super) nodes: Vec<Node>,
    pub(super) streams: Vec<Stream>,
}

pub(super) struct Node {
    pub(super) id: u16,
    pub(super) host: String,
    pub(super) port: u32,
}

pub(super) struct Stream {
    pub(super) name: String,
    pub(super) code: u16,
    pub(super) leader: u16,
    pub(super) replicas: Vec<u16>,
}

impl Metadata {
    pub(super) fn parse(mut fields: &[u8]) -> Self {
        let nodes = get_array(&mut fields, |fields| Node {
            id: fields.get_u16(),
            host: get_string(fields),
            port: fields.get_u32(),
        });
        let streams = get_array(&mut fields, |fields| Stream {
            name: get_string(fields),
            code: fields.get_u16(),
            leader: fields.get_u16(),
            replicas: get_array(fields, |fields| fields.get_u16()),
        });
        Self { nodes, streams }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_array(&mut out, &self.nodes, |out, node| {
            out.put_u16(node.id);
            put_string(out, &node.host);
            out.put_u32(node.port);
        });
        put_array(&mut out, &self.streams, |out, stream| {
            put_string(out, &stream.name);
            out.put_u16(stream.code);
            out.put_u16(stream.leader);
            put_array(out, &stream.replicas, |out, &replica| out.put_u16(replica));
        });
        out
    }
}
