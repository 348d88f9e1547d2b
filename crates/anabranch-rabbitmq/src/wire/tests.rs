use anabranch_core::BufferPool;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::seeded;

/// The messages of a Publish frame, and the id of its last entry.
fn read_publish(frame: &[u8]) -> (Vec<Vec<u8>>, u64) {
    let (mut prefix, mut messages, mut id, mut rest) = (frame, Vec::new(), 0, 13..frame.len());
    assert_eq!(
        (prefix.get_u32() as usize, prefix.get_u32(), prefix.get_u8()),
        (frame.len() - 4, 0x0002_0001, 7)
    );
    for _ in 0..prefix.get_u32() {
        (id, rest.start) = ((&frame[rest.clone()]).get_u64(), rest.start + 8);
        match Entry::take(frame, &mut rest).unwrap() {
            Entry::Plain(message) => messages.push(frame[message].to_vec()),
            Entry::Packed { codec, messages: count, unpacked_bytes, payload } => {
                let mut plain = Vec::new();
                Codec::from_code(codec)
                    .unwrap()
                    .decompress(&frame[payload], unpacked_bytes, &mut plain)
                    .unwrap();
                let mut plain = &plain[..];
                for _ in 0..count {
                    let size = plain.get_u32() as usize;
                    messages.push(take(&mut plain, size).unwrap().into());
                }
            }
        }
    }
    assert!(rest.is_empty());
    (messages, id)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn messages_are_cut_into_frames_that_fit(messages in vec(vec(0..3_u8, 0..260), 0..20), codec in proptest::option::of(0..5_u8)) {
        const FRAME_MAX: usize = 600;
        let pool = BufferPool::new(4000);
        let mut writer = EntryWriter::new(&pool, FRAME_MAX, codec.map(|code| Codec::from_code(code).unwrap()));
        for (id, message) in (1..).zip(&messages) {
            writer.push(id, message.len(), |out| out.extend_from_slice(message));
        }
        let mut read = Vec::new();
        for entries in writer.finish() {
            let frame = entries.frame(7).concat();
            assert!(frame.len() == entries.frame_bytes() && frame.len() <= FRAME_MAX);
            let (in_frame, last_id) = read_publish(&frame);
            read.extend(in_frame);
            assert_eq!([last_id, entries.last_id], [read.len() as u64; 2]);
        }
        assert_eq!(read, messages);
    }

    #[test]
    fn no_frame_makes_it_panic(key in 0..0x20_u8, is_answer: bool, fields in vec(prop_oneof![any::<u8>(), 0..3_u8, Just(0)], 0..70)) {
        let frame = [&[u8::from(is_answer) << 7, key, 0, 1], &fields[..]].concat();
        match Inbound::parse(frame) {
            Ok(Inbound::Answer { answer, .. }) => {
                let _ = (answer.number(), answer.properties(), answer.statistics(), answer.placements());
                assert!(answer.strings().unwrap_or_default().len() <= fields.len());
            }
            Ok(Inbound::Deliver { frame, .. }) => {
                let _ = ChunkHeader::parse(&frame).and_then(|header| Chunk::check(&header, frame));
            }
            _ => {}
        }
    }
}

#[test]
fn a_stream_with_no_leader_still_exists() {
    let node = b"\0\0\0\x01\0\0\0\x01a\0\0\x15\xb0";
    let streams = b"\0\0\0\x02\0\x01s\0\x01\xff\xff\0\0\0\x01\0\0\0\x01t\0\x02\xff\xff\0\0\0\0";
    let frame = [&b"\x80\x0f\0\x01\0\0\0\x09"[..], node, streams].concat();
    let Ok(Inbound::Answer { correlation: 9, answer }) = Inbound::parse(frame) else {
        panic!("no answer")
    };
    let found = answer.placements().unwrap();
    assert!(
        found["s"].is_known_to_exist()
            && found["s"].leader.is_none()
            && !found["t"].is_known_to_exist()
    );
    assert_eq!(found["s"].replicas[0].to_string(), "a:5552");
}

#[test]
fn a_decompression_bomb_is_refused_whatever_size_it_claims() {
    if !anabranch_testkit::enter_memory_cap() {
        return;
    }
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let bomb = codec.compress(&vec![0; 1 << 20]).unwrap().repeat(1000);
        for (size, fault) in
            [(100, "size that it states"), (8 << 20, "size that it states"), (1000 << 20, "64 MiB")]
        {
            let Err(Malformed(reason)) = codec.decompress(&bomb, size, &mut Vec::new()) else {
                panic!("{codec:?} took {size} bytes for the whole")
            };
            assert!(reason.contains(fault), "{codec:?}: {reason}");
        }
    }
}
