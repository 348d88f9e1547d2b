//! The way to this crate's codecs with no connection, for the fuzzer and the benchmarks.

use anabranch_core::{BufferPool, Headers, encode_header};
use bytes::BufMut;

use crate::amqp::{self, Body, Message};
use crate::config::Config;
use crate::unpack::Unpacker;
use crate::wire::{ChunkHeader, Codec, EntryWriter, Inbound};

/// Where a delivery has its count of messages, the checksum of its entries, and those.
const MESSAGES_AT: usize = 9;
const CHECKSUM_AT: usize = 37;
const ENTRIES_AT: usize = 53;

/// Parses a URL, and opens nothing that it names.
pub fn read_url(url: &str) {
    let _ = Config::parse(url, None);
}

/// Parses a frame as every answer that it could be.
pub fn read_frame(frame: &[u8]) {
    match Inbound::parse(frame.into()) {
        Ok(Inbound::Answer { answer, .. }) => {
            let _ = (answer.number(), answer.strings(), answer.properties());
            let _ = (answer.statistics(), answer.placements(), answer.code.to_string());
        }
        Ok(Inbound::Deliver { frame, .. }) => drop(read_chunk(frame)),
        _ => {}
    }
}

/// Gives a delivery the right size and checksum, and counts its events from offset 1 on.
pub fn read_chunk(mut frame: Vec<u8>) -> anabranch_core::Result<usize> {
    if let Some((prefix, entries)) = frame.split_at_mut_checked(ENTRIES_AT) {
        let mut fields = &mut prefix[CHECKSUM_AT..];
        fields.put_u32(crc32fast::hash(entries));
        fields.put_u32(entries.len() as u32);
    }
    let header = ChunkHeader::parse(&frame)?;
    let (mut unpacker, mut last, mut count) = (Unpacker::new(header, frame, 1)?, None, 0);
    while let Some(batch) = unpacker.next_batch(0, &BufferPool::new(0))? {
        for (index, span) in batch.spans().iter().enumerate() {
            assert!(last.replace(span.offset) < Some(span.offset), "an offset came twice");
            let _ = (batch.key(index), batch.headers(index).iter().count(), batch.body(index));
        }
        count += batch.spans().len();
    }
    Ok(count)
}

/// Parses an AMQP 1.0 message. The event that it gives must come back the same once it is sent on.
pub fn read_message(input: &[u8]) {
    let read = |bytes| {
        let mut headers = Vec::new();
        let Message { key, body } = Message::parse(bytes, &mut headers).ok()?;
        let body = match body {
            Body::None => Vec::new(),
            Body::Slice(body) => body.into(),
            Body::Joined(body) => body,
        };
        Some((key.map(Vec::from), headers, body))
    };
    let mut sent = Vec::new();
    if let Some((key, headers, body)) = read(input) {
        amqp::write(&mut sent, key.as_deref(), Headers::from_encoded(&headers), &body);
        assert_eq!(read(&sent), Some((key, headers, body)));
    }
}

/// A message as anabranch writes it, and one with sections that only other clients write.
pub fn sample_messages() -> Vec<Vec<u8>> {
    let (mut headers, mut own) = (Vec::new(), Vec::new());
    encode_header(&mut headers, "name", "value");
    amqp::write(&mut own, Some(b"key"), Headers::from_encoded(&headers), &[b'x'; 60]);
    let foreign = b"\0\x53\x73\xc0\x07\x03\x52\x07\x40\xa1\x01t\
                    \0\xa3\x10amqp:data:binary\xa0\x01a\0\x53\x77\xc0\x02\x01\x41";
    vec![own, foreign.into()]
}

/// Answers and notices, and a delivery with each codec.
pub fn sample_frames() -> Vec<Vec<u8>> {
    let frames: [&[u8]; 5] = [
        b"\x80\x0f\0\x01\0\0\0\x09\0\0\0\x01\0\0\0\x01a\0\0\x15\xb0\0\0\0\x01\0\x01s\0\x01\0\0\0\0\0\x01\0\0",
        b"\x80\x1c\0\x01\0\0\0\x09\0\x01\0\0\0\x01\0\x01k\0\0\0\0\0\0\0\x07",
        b"\0\x03\0\x01\x07\0\0\0\x01\0\0\0\0\0\0\0\x07",
        b"\0\x04\0\x01\x07\0\0\0\x01\0\0\0\0\0\0\0\x07\0\x06",
        b"\0\x16\0\x01\0\0\0\x09\0\x01\0\x03bye",
    ];
    let delivery = |(codec, _)| {
        let (mut frame, plain) =
            (packed_delivery(codec, &["a".into(), "b".into()], &[7; 60]), &sample_messages()[1]);
        frame[MESSAGES_AT + 3] += 1;
        frame.put_u32(plain.len() as u32);
        frame.put_slice(plain);
        assert_eq!(read_chunk(frame.clone()).ok(), Some(3), "the sample with {codec} is no chunk");
        frame
    };
    frames.into_iter().map(Vec::from).chain(Codec::ALL.map(delivery)).collect()
}

/// An event for each key from offset 1 on, packed with the codec of that name.
pub fn packed_delivery(codec: &str, keys: &[String], body: &[u8]) -> Vec<u8> {
    let (pool, codec) = (BufferPool::new(0), Codec::ALL.iter().find(|(name, _)| *name == codec));
    let mut writer = EntryWriter::new(&pool, 1 << 20, codec.map(|&(_, codec)| codec));
    for key in keys {
        writer.push(0, amqp::max_bytes(key.len() + body.len()), |out| {
            amqp::write(out, Some(key.as_bytes()), Headers::from_encoded(&[]), body);
        });
    }
    let mut frame = b"\0\x08\0\x01\0\x50\0\0\x01".to_vec();
    frame.put_u32(keys.len() as u32);
    // The time, the epoch and the first offset.
    [0, 0, 1].into_iter().for_each(|field| frame.put_u64(field));
    frame.resize(ENTRIES_AT, 0);
    // A published entry starts with an id, which a delivered one lacks.
    writer.finish().iter().for_each(|packed| frame.put_slice(&packed.frame(0)[1][8..]));
    frame
}
