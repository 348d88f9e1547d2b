//! The oracle is the fe2o3-amqp-types crate.

use anabranch_core::{Headers, encode_header};
use fe2o3_amqp_types::messaging::message::__private::{Deserializable, Serializable};
use fe2o3_amqp_types::messaging::{
    self, ApplicationProperties, Data, MessageAnnotations, Properties,
};
use fe2o3_amqp_types::primitives::{Binary, SimpleValue, Timestamp, Uuid, Value};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use super::{Body, Message, max_bytes, write};
use crate::seeded;

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..8), vec(b'a'..=b'z', 230..270)]
}

pub(super) fn body_of(message: Message<'_>) -> Vec<u8> {
    match message.body {
        Body::None => Vec::new(),
        Body::Slice(body) => body.into(),
        Body::Joined(body) => body,
    }
}

fn pairs(encoded: &[u8]) -> Vec<(&str, &str)> {
    Headers::from_encoded(encoded).iter().collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_event_is_valid_amqp_and_reads_back(
        key in proptest::option::of(bytes()),
        texts in btree_map(".{0,4}", ".{0,90}", 0..5),
        body in bytes(),
    ) {
        let (mut headers, mut encoded, mut read_headers) = (Vec::new(), Vec::new(), Vec::new());
        texts.iter().for_each(|(name, value)| encode_header(&mut headers, name, value));
        write(&mut encoded, key.as_deref(), Headers::from_encoded(&headers), &body);
        assert!(encoded.len() <= max_bytes(key.as_ref().map_or(0, Vec::len) + headers.len() + body.len()));

        let ours = Message::parse(&encoded, &mut read_headers).unwrap();
        assert_eq!((ours.key.as_deref(), read_headers), (key.as_deref(), headers));
        assert_eq!(body_of(ours), body);

        let Deserializable::<messaging::Message<Data>>(theirs) = serde_amqp::from_slice(&encoded).unwrap();
        let typed = |key: Vec<u8>| String::from_utf8(key.clone()).map_or(Value::Binary(key.into()), Value::String);
        let annotations = key.map(|key| MessageAnnotations::builder().insert("x-key", typed(key)).build());
        let properties = theirs.application_properties.unwrap_or_default().0.into_iter();
        assert!(properties.eq(texts.into_iter().map(|(name, value)| (name, SimpleValue::String(value)))));
        assert_eq!((theirs.message_annotations, theirs.body.0.into_vec()), (annotations, body));
    }

    #[test]
    fn no_bytes_make_it_panic(sections in vec((0x70..=0x79_u8, vec(prop_oneof![any::<u8>(), 0..12_u8], 0..24)), 0..3)) {
        let sections = sections.into_iter().flat_map(|(section, rest)| [vec![0, 0x53, section], rest]);
        let (input, mut headers) = (sections.flatten().collect::<Vec<_>>(), Vec::new());
        if let Ok(message) = Message::parse(&input, &mut headers) {
            assert!(body_of(message).len() <= input.len());
        }
    }

    #[test]
    fn any_list_map_or_array_is_json_or_hexadecimal(
        code in prop_oneof![Just(0xc0), Just(0xc1), Just(0xe0_u8)],
        count in 0..4_u8,
        items in vec(prop_oneof![any::<u8>(), 0..3_u8, 0x40..0x57_u8, Just(0xc0), Just(0xe0)], 0..6),
    ) {
        let bytes = [&[count], &items[..]].concat();
        let text = super::text::to_text(super::value::Value { code, bytes: &bytes });
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert!(text == hex || serde_json::from_str::<serde_json::Value>(&text).is_ok(), "{text}");
    }
}

#[test]
fn each_type_of_property_becomes_text() {
    let values: [(SimpleValue, &str); 11] = [
        (SimpleValue::Null, ""),
        (true.into(), "true"),
        (0_u32.into(), "0"),
        (200_u8.into(), "200"),
        (u64::MAX.into(), "18446744073709551615"),
        ((-3_i32).into(), "-3"),
        ((-300_i16).into(), "-300"),
        (1.5_f64.into(), "1.5"),
        ('é'.into(), "é"),
        (Binary::from(vec![0xff, 0]).into(), "ff00"),
        (Uuid::from([0xab; 16]).into(), "abababab-abab-abab-abab-abababababab"),
    ];
    for (value, text) in values {
        let properties =
            Properties::builder().message_id(7_u64).creation_time(Timestamp::from_milliseconds(12));
        let message = messaging::Message::builder()
            .properties(properties.build())
            .application_properties(ApplicationProperties::builder().insert("p", value).build())
            .value("as text");
        let (encoded, mut headers) =
            (serde_amqp::to_vec(&Serializable(message.build())).unwrap(), Vec::new());
        assert_eq!(body_of(Message::parse(&encoded, &mut headers).unwrap()), b"as text");
        assert_eq!(pairs(&headers), [("message-id", "7"), ("creation-time", "12"), ("p", text)]);
    }
}

#[test]
fn data_sections_are_joined_and_a_cut_message_is_refused() {
    let message = messaging::Message::builder()
        .data_batch([b"one ", b"two."].map(|part| Binary::from(&part[..])).to_vec());
    let encoded = serde_amqp::to_vec(&Serializable(message.build())).unwrap();
    assert_eq!(body_of(Message::parse(&encoded, &mut Vec::new()).unwrap()), b"one two.");
    for length in (0..encoded.len()).filter(|&length| length != encoded.len() / 2) {
        assert!(Message::parse(&encoded[..length], &mut Vec::new()).is_err(), "{length}");
    }
}
