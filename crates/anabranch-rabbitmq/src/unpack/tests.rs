//! Chunks are laid out by hand here, as the protocol document gives them.

use bytes::BufMut;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::seeded;

const FIRST_OFFSET: u64 = 100;

/// `plain(b"a")` and `plain(b"b")`, compressed by Python's gzip, python-snappy, lz4 and zstandard.
const FOREIGN_PAYLOADS: [(u8, &[u8]); 4] = [
    (
        1,
        b"\x1f\x8b\x08\0\0\0\0\0\x02\x03c\x60\x60\x60c\x08\x2e\x5d\xc0\x98\
          \xc8\0c\x25\x01\0I\xa8\x7fc\x14\0\0\0",
    ),
    (
        2,
        b"\xff\x06\0\0sNaPpY\x01\x18\0\0\x7d\x39Z\x09\0\0\
          \0\x06\0Su\xa0\x01a\0\0\0\x06\0Su\xa0\x01b",
    ),
    (
        3,
        b"\x04\x22M\x18h\x40\x14\0\0\0\0\0\0\0\xa3\x14\0\0\x80\0\
          \0\0\x06\0Su\xa0\x01a\0\0\0\x06\0Su\xa0\x01b\0\
          \0\0\0",
    ),
    (
        4,
        b"\x28\xb5\x2f\xfd\x20\x14\x8d\0\0X\0\0\0\x06\0Su\xa0\x01a\
          b\x01\0\x2d\x0a\x12",
    ),
];

fn entry(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

fn plain(body: &[u8]) -> Vec<u8> {
    entry(&[&[0, 0x53, 0x75, 0xa0, body.len() as u8], body].concat())
}

fn packed(codec: u8, messages: u16, unpacked_bytes: u32, payload: &[u8]) -> Vec<u8> {
    let mut prefix = vec![0x80 | codec << 4];
    prefix.put_u16(messages);
    prefix.put_u32(unpacked_bytes);
    [prefix, entry(payload)].concat()
}

fn deliver(messages: u32, entries: &[Vec<u8>]) -> Vec<u8> {
    let (mut frame, data) = (vec![0, 8, 0, 1, 0, 0x50, 0], entries.concat());
    frame.put_u16(entries.len() as u16);
    frame.put_u32(messages);
    [1_700_000_000_000, 1, FIRST_OFFSET].into_iter().for_each(|field| frame.put_u64(field));
    // A trailer and a filter are stated, and not sent.
    [crc32fast::hash(&data), data.len() as u32, 20, 16 << 24]
        .into_iter()
        .for_each(|field| frame.put_u32(field));
    [frame, data].concat()
}

/// Each event's offset, and its body or its flaw.
fn unpack(frame: Vec<u8>, from: u64) -> Result<Vec<(u64, String)>> {
    let (mut unpacker, mut events) =
        (Unpacker::new(ChunkHeader::parse(&frame)?, frame, from)?, Vec::new());
    while let Some(batch) = unpacker.next_batch(0, &BufferPool::new(0))? {
        assert!(batch.retained_bytes() < 4 * ADDED_BYTES_PER_BATCH);
        let text = |at| {
            batch
                .flaw(at)
                .map_or_else(|| String::from_utf8_lossy(batch.body(at)).into(), String::from)
        };
        events.extend(batch.spans().iter().enumerate().map(|(at, span)| (span.offset, text(at))));
    }
    Ok(events)
}

fn numbered(from: u64, texts: &[&str]) -> Vec<(u64, String)> {
    (from..).zip(texts.iter().map(|&text| text.into())).collect()
}

#[test]
fn other_libraries_compression_is_read_from_any_offset() {
    for (codec, payload) in FOREIGN_PAYLOADS {
        let frame = deliver(4, &[plain(b"before"), packed(codec, 2, 20, payload), plain(b"after")]);
        for skipped in 0..=4 {
            let (from, texts) = (FIRST_OFFSET + skipped as u64, ["before", "a", "b", "after"]);
            assert_eq!(unpack(frame.clone(), from).unwrap(), numbered(from, &texts[skipped..]));
        }
    }
}

#[test]
fn a_bad_entry_fails_alone() {
    let gzip = FOREIGN_PAYLOADS[0].1;
    for (bad, flaw) in [
        (entry(b"{}"), "it is not an AMQP 1.0 message"),
        (entry(b"\0\0\0\0\x07avro"), "it is not an AMQP 1.0 message"),
        (packed(7, 1, 10, &plain(b"a")), "its packed entry has an unknown compression codec"),
        (packed(1, 1, 10, gzip), "its packed entry does not decompress to the size that it states"),
        (packed(1, 1, u32::MAX, gzip), "its packed entry takes more than 64 MiB when unpacked"),
        (packed(0, 1, 0, b""), "it is cut short"),
    ] {
        let events = unpack(deliver(3, &[plain(b"a"), bad, plain(b"c")]), 0).unwrap();
        assert_eq!(events, numbered(FIRST_OFFSET, &["a", flaw, "c"]));
    }
}

#[test]
fn an_empty_message_is_an_empty_body() {
    let frame = deliver(3, &[entry(b""), packed(0, 1, 4, &entry(b"")), plain(b"c")]);
    assert_eq!(unpack(frame, 0).unwrap(), numbered(FIRST_OFFSET, &["", "", "c"]));
}

#[test]
fn only_messages_that_are_not_amqp_can_be_taken_as_bodies() {
    let undecodable = packed(7, 1, 10, &plain(b"a"));
    let frame = deliver(3, &[entry(b"{}"), packed(0, 1, 6, &entry(b"[]")), undecodable]);
    let mut unpacker = Unpacker::new(ChunkHeader::parse(&frame).unwrap(), frame, 0).unwrap();
    let batch = unpacker.next_batch(0, &BufferPool::new(0)).unwrap().unwrap().allowing_non_amqp();
    assert_eq!(
        [0, 1].map(|at| (batch.flaw(at), batch.body(at))),
        [(None, &b"{}"[..]), (None, b"[]")]
    );
    assert_eq!(batch.flaw(2), Some("its packed entry has an unknown compression codec"));
}

#[test]
fn a_flipped_bit_or_a_wrong_count_is_damage() {
    let mut flipped = deliver(1, &[plain(b"a")]);
    *flipped.last_mut().unwrap() ^= 1;
    for (frame, cause) in [(flipped, "checksum"), (deliver(2, &[plain(b"a")]), "as many messages")]
    {
        let error = unpack(frame, 0).unwrap_err();
        assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains(cause), "{error}");
        assert_eq!(error.offset(), Some(FIRST_OFFSET));
    }
}

#[test]
fn a_chunk_that_expands_a_lot_comes_in_bounded_batches() {
    let messages = plain(&[b'x'; 250]).repeat(4000);
    let entry =
        packed(4, 4000, messages.len() as u32, &zstd::bulk::compress(&messages, 1).unwrap());
    let events = unpack(deliver(4000 * 25, &vec![entry; 25]), 0).unwrap();
    assert!(events.iter().map(|(offset, _)| *offset).eq(FIRST_OFFSET..FIRST_OFFSET + 100_000));
}

#[test]
fn a_large_entry_that_states_no_messages_hides_nothing() {
    let payload = zstd::bulk::compress(&vec![0; 5 << 20], 1).unwrap();
    let frame = deliver(1, &[packed(4, 0, 5 << 20, &payload), plain(b"a")]);
    assert_eq!(unpack(frame, 0).unwrap(), numbered(FIRST_OFFSET, &["a"]));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_payload_gives_one_event_per_offset(codec in 0..8_u8, messages in 0..4_u16, size in 0..40_u32, payload in vec(prop_oneof![any::<u8>(), Just(0)], 0..40)) {
        let frame = deliver(u32::from(messages) + 1, &[packed(codec, messages, size, &payload), plain(b"last")]);
        let events = unpack(frame, 0).unwrap();
        assert_eq!(events[messages.into()..], numbered(FIRST_OFFSET + u64::from(messages), &["last"]));
    }
}
