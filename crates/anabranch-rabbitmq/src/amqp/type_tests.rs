//! Every encoding of every AMQP 1.0 type, as a header, a key and a body. The bytes follow the
//! specification's part 1, and the serde_amqp crate confirms that they are values.

use anabranch_core::Headers;
use fe2o3_amqp_types::primitives::Value;

use super::Message;
use super::encoding::{code, section};
use super::tests::body_of;

const SCALARS: &[(&[u8], &str)] = &[
    (b"\x41", "true"),
    (b"\x42", "false"),
    (b"\x56\x01", "true"),
    (b"\x56\x00", "false"),
    (b"\x50\xff", "255"),
    (b"\x60\xff\xfe", "65534"),
    (b"\x43", "0"),
    (b"\x52\xff", "255"),
    (b"\x70\xff\xff\xff\xfe", "4294967294"),
    (b"\x44", "0"),
    (b"\x53\xff", "255"),
    (b"\x80\xff\xff\xff\xff\xff\xff\xff\xfe", "18446744073709551614"),
    (b"\x51\x80", "-128"),
    (b"\x61\x80\x00", "-32768"),
    (b"\x54\xff", "-1"),
    (b"\x71\x80\0\0\0", "-2147483648"),
    (b"\x55\xfe", "-2"),
    (b"\x81\x80\0\0\0\0\0\0\0", "-9223372036854775808"),
    (b"\x72\x3d\xcc\xcc\xcd", "0.1"),
    (b"\x72\x7f\xc0\0\0", "NaN"),
    (b"\x82\x3f\xc2\x49\x24\x92\x49\x24\x92", "0.14285714285714285"),
    (b"\x82\xff\xf0\0\0\0\0\0\0", "-inf"),
    (b"\x73\0\x01\xf6\x00", "😀"),
    (b"\x83\xff\xff\xff\xff\xff\xff\xff\xff", "-1"),
    (b"\x98\0\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f", UUID),
];

const UUID: &str = "00010203-0405-0607-0809-0a0b0c0d0e0f";

/// With each width's largest value, whose digits are laid out in IEEE 754's second way if it has one.
const DECIMALS: &[(&[u8], &str)] = &[
    (b"\x74\x32\x80\0\x01", "1"),
    (b"\x74\xb1\x80\x04\xe2", "-12.50"),
    (b"\x74\x31\x00\0\x05", "0.005"),
    (b"\x74\0\0\0\x01", "1e-101"),
    (b"\x74\x77\xf8\x96\x7f", "9999999e90"),
    (b"\x74\x6c\xbf\xff\xff", "0"),
    (b"\x74\xf8\0\0\0", "-inf"),
    (b"\x74\x7c\0\0\0", "NaN"),
    (b"\x84\x31\x80\0\0\0\0\x04\xe2", "12.50"),
    (b"\x84\x77\xfb\x86\xf2\x6f\xc0\xff\xff", "9999999999999999e369"),
    (b"\x94\x30\x3c\0\0\0\0\0\0\0\0\0\0\0\0\x04\xe2", "12.50"),
    (
        b"\x94\x5f\xff\xed\x09\xbe\xad\x87\xc0\x37\x8d\x8e\x63\xff\xff\xff\xff",
        "9999999999999999999999999999999999e6111",
    ),
];

const COMPOUNDS: &[(&[u8], &str)] = &[
    (b"\x45", "[]"),
    (b"\xc0\x08\x04\x40\x41\x54\xff\xa1\x01\"", r#"[null,true,-1,"\""]"#),
    (b"\xd0\0\0\0\x0a\0\0\0\x02\x45\x72\x7f\xc0\0\0", r#"[[],"NaN"]"#),
    (b"\xc1\x01\0", "{}"),
    (b"\xc1\x0b\x04\xa3\x01a\x45\x52\x07\xa1\x0212", r#"{"a":[],"7":"12"}"#),
    (b"\xd1\0\0\0\x0a\0\0\0\x02\xa1\x01a\xa0\x01\xff", r#"{"a":"ff"}"#),
    (b"\xe0\x06\x02\xa3\x01a\x01b", r#"["a","b"]"#),
    (b"\xf0\0\0\0\x09\0\0\0\x02\x61\0\x01\xff\xff", "[1,-1]"),
];

/// Each with its contents.
const BYTES_AND_TEXT: &[(&[u8], &[u8], &str)] = &[
    (b"\xa0\x02\xff\0", b"\xff\0", "ff00"),
    (b"\xb0\0\0\0\x02ok", b"ok", "ok"),
    (b"\xa1\x02\xc3\xa9", b"\xc3\xa9", "é"),
    (b"\xb1\0\0\0\0", b"", ""),
    (b"\xa3\x01s", b"s", "s"),
    (b"\xb3\0\0\0\x01s", b"s", "s"),
    (b"\0\xa3\x03url\xa1\x01u", b"u", "u"),
];

fn others() -> impl Iterator<Item = (&'static [u8], &'static str)> {
    [SCALARS, DECIMALS, COMPOUNDS].into_iter().flatten().copied()
}

fn long(code: u8, count: u32, items: &[u8]) -> Vec<u8> {
    let [size, count] = [items.len() as u32 + 4, count].map(u32::to_be_bytes);
    [&[code | code::LONG], &size[..], &count, items].concat()
}

fn section(section: u8, value: &[u8]) -> Vec<u8> {
    [&[code::DESCRIBED, code::SMALL_ULONG, section], value].concat()
}

/// The key, and the text of the header of that name, of a message whose `x-key` is `value`.
fn read_entry(map: u8, value: &[u8]) -> (Option<Vec<u8>>, Option<String>) {
    let message = section(map, &long(code::MAP, 2, &[b"\xa3\x05x-key", value].concat()));
    let mut headers = Vec::new();
    let key = Message::parse(&message, &mut headers).unwrap().key.map(|key| key.to_vec());
    (key, Headers::from_encoded(&headers).get("x-key").map(String::from))
}

fn as_header(value: &[u8]) -> String {
    let (key, header) = read_entry(section::APPLICATION_PROPERTIES, value);
    assert_eq!(key, None);
    header.unwrap()
}

fn as_body(kind: u8, value: &[u8]) -> Vec<u8> {
    body_of(Message::parse(&section(kind, value), &mut Vec::new()).unwrap())
}

#[test]
fn every_type_has_a_text_as_a_header() {
    let texts = BYTES_AND_TEXT.iter().map(|&(value, _, text)| (value, text));
    for (value, text) in texts.chain([(&b"\x40"[..], "")]).chain(others()) {
        assert!(serde_amqp::from_slice::<Value>(value).is_ok(), "{value:x?}");
        assert_eq!(as_header(value), text, "{value:x?}");
    }
}

#[test]
fn every_type_but_null_is_a_key() {
    let read = |value| read_entry(section::MESSAGE_ANNOTATIONS, value);
    for &(value, contents, _) in BYTES_AND_TEXT {
        assert_eq!(read(value), (Some(contents.into()), None));
    }
    for (value, text) in others() {
        assert_eq!(read(value), (Some(text.into()), Some(text.into())));
    }
    assert_eq!(read(b"\x40").0, None);
}

#[test]
fn a_body_is_its_bytes_or_text_or_else_its_encoding_and_null_is_empty() {
    for &(value, contents, _) in BYTES_AND_TEXT {
        assert_eq!(as_body(section::VALUE, value), contents);
    }
    for (value, _) in others() {
        assert_eq!(as_body(section::VALUE, value), value);
    }
    assert_eq!(as_body(section::SEQUENCE, b"\xc0\x02\x01\x41"), b"\xc0\x02\x01\x41");
    assert_eq!([section::VALUE, section::DATA].map(|kind| as_body(kind, b"\x40")), [b""; 2]);
    assert_eq!(as_body(section::HEADER, b"\x45"), b"");
}

#[test]
fn an_array_s_elements_may_be_described_or_take_no_bytes() {
    assert_eq!(as_header(b"\xe0\x07\x02\0\x53\x07\x50\x01\x02"), "[1,2]");
    assert_eq!(as_header(b"\xe0\x02\x02\x41"), "[true,true]");
    assert_eq!(as_header(b"\xe0\x01\0"), "[]");
}

#[test]
fn a_compound_that_is_malformed_too_deep_or_expands_too_far_is_hexadecimal() {
    assert_eq!(as_header(b"\xc0\x02\x02\x41"), "0241");
    assert_eq!(as_header(b"\xc0\x03\x01\x41\x41"), "014141");
    assert_eq!(as_header(b"\xc1\x02\x01\x41"), "0141");
    assert_eq!(as_header(&long(0xe0, u32::MAX, b"\x40")), "ffffffff40");
    let nested = |depth| (0..depth).fold(vec![0x41], |inner, _| long(code::LIST, 1, &inner));
    assert_eq!(as_header(&nested(3)), "[[[true]]]");
    assert!(as_header(&nested(5000)).starts_with("00000001d0"));
}

#[test]
fn a_message_whose_headers_expand_past_the_limit_is_refused() {
    let parse = |entry: &[u8], count: u32| {
        let map = long(code::MAP, 2 * count, &entry.repeat(count as usize));
        Message::parse(&section(section::APPLICATION_PROPERTIES, &map), &mut Vec::new()).map(drop)
    };
    // The smallest double has 326 characters, and an array of 54 nulls has 271.
    for entry in [&b"\x40\x82\0\0\0\0\0\0\0\x01"[..], b"\x40\xe0\x02\x36\x40"] {
        assert_eq!(parse(entry, 10), Ok(()));
        assert_eq!(parse(entry, 100).unwrap_err().0, "its headers take too much room as text");
    }
    assert_eq!(parse(b"\x40\x42", 100_000), Ok(()));
}
