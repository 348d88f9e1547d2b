//! Publishing any bytes as a message, as Python's rstream can. The Rust clients send only AMQP 1.0.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{Endpoint, shared_url};

const DECLARE_PUBLISHER: u16 = 0x01;
const PUBLISH: u16 = 0x02;
const PUBLISH_CONFIRM: u16 = 0x03;
const PEER_PROPERTIES: u16 = 0x11;
const SASL_HANDSHAKE: u16 = 0x12;
const SASL_AUTHENTICATE: u16 = 0x13;
const TUNE: u16 = 0x14;
const OPEN: u16 = 0x15;
const RESPONSE: u16 = 0x8000;
const OK: [u8; 2] = [0, 1];

/// Stores each message on `partition` of the shared broker, which is named like `orders-0`.
pub fn publish_raw(partition: &str, messages: &[&[u8]]) {
    let Endpoint { host, port, user, password, vhost } = Endpoint::of(&shared_url());
    let mut broker = Connection(TcpStream::connect((host, port)).unwrap());
    broker.0.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    broker.request(PEER_PROPERTIES, &0_u32.to_be_bytes());
    broker.request(SASL_HANDSHAKE, &[]);
    let login = sized(format!("\0{user}\0{password}").as_bytes());
    broker.request(SASL_AUTHENTICATE, &[string("PLAIN"), login].concat());
    let offered = broker.receive(TUNE);
    broker.send(TUNE | RESPONSE, &offered);
    broker.request(OPEN, &string(&vhost));
    let (publisher, count) = ([0], 1_u32.to_be_bytes());
    broker.request(DECLARE_PUBLISHER, &[&publisher[..], &string(""), &string(partition)].concat());
    for (id, message) in (0_u64..).zip(messages) {
        broker
            .send(PUBLISH, &[&publisher[..], &count, &id.to_be_bytes(), &sized(message)].concat());
        broker.receive(PUBLISH_CONFIRM);
    }
}

struct Connection(TcpStream);

impl Connection {
    fn request(&mut self, command: u16, fields: &[u8]) {
        let correlation = [0; 4];
        self.send(command, &[&correlation, fields].concat());
        assert_eq!(self.receive(command | RESPONSE)[correlation.len()..][..2], OK);
    }

    fn send(&mut self, command: u16, fields: &[u8]) {
        let version = 1_u16.to_be_bytes();
        self.0.write_all(&sized(&[&command.to_be_bytes(), &version, fields].concat())).unwrap();
    }

    /// The fields of the next frame, which must be `command`.
    fn receive(&mut self, command: u16) -> Vec<u8> {
        let mut size = [0; 4];
        self.0.read_exact(&mut size).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut frame).unwrap();
        assert_eq!(frame[..2], command.to_be_bytes());
        frame.split_off(4)
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
