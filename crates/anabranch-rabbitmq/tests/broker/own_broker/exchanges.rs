//! Patterns beside the broker's own topic and headers exchanges.

use anabranch::{Headers, Pattern};
use serde_json::{Value, json};

use super::pika::pika;
use super::rig;

const TOPICS: [&str; 32] = [
    "",
    "#",
    "*",
    ".",
    "..",
    "a",
    "a.",
    ".a",
    "a.b",
    "a..b",
    "a.*",
    "*.b",
    "a.#",
    "#.b",
    "#.#",
    "*.*",
    "*.#",
    "#.*",
    "#.*.#",
    "a.#.b",
    "a.*.b",
    "a.#.#.b",
    "#.a.#.b.#",
    "a.#.a.b",
    "*.*.*",
    "*.",
    ".#",
    "a*",
    "#b",
    "**",
    "A.b",
    "é.*",
];

const KEYS: [&str; 22] = [
    "", ".", "..", "a", "b", "a.", ".a", ".b", "a.b", "a..b", "a.b.c", "a.x.b", "a.x.y.b",
    "a.b.a.b", "a.a.a.b", "b.a", "a*", "*", "#", "#b", "A.b", "é.x",
];

type Pairs = &'static [(&'static str, Option<&'static str>)];

const CONDITIONS: [Pairs; 8] = [
    &[],
    &[("a", Some("1"))],
    &[("a", None)],
    &[("a", Some(""))],
    &[("A", Some("1"))],
    &[("a", Some("1")), ("b", Some("2"))],
    &[("a", Some("2")), ("b", None)],
    &[("x-tenant", Some("1")), ("a", Some("1"))],
];

const HEADERS: [&[(&str, &str)]; 7] = [
    &[],
    &[("a", "1")],
    &[("a", "")],
    &[("b", "2")],
    &[("a", "1"), ("b", "2")],
    &[("a", "2"), ("b", "3"), ("c", "4")],
    &[("x-tenant", "1")],
];

fn object<T: Copy + Into<Value>>(pairs: &[(&str, T)]) -> Value {
    pairs
        .iter()
        .map(|&(name, value)| (name.to_owned(), value.into()))
        .collect::<serde_json::Map<_, _>>()
        .into()
}

/// For each binding, the indexes of the messages that the broker routes to it.
fn routed(kind: &str, bindings: Vec<Value>, messages: Vec<Value>) -> Vec<Vec<usize>> {
    let [bindings, messages] = [bindings, messages].map(|list| Value::from(list).to_string());
    serde_json::from_str(&pika("route", &rig(), &[kind, &bindings, &messages])).unwrap()
}

#[test]
#[ignore = "needs RabbitMQ"]
fn topics_match_as_on_a_topic_exchange() {
    let [bindings, messages] =
        [&TOPICS[..], &KEYS].map(|keys| keys.iter().map(|key| json!([key, {}])).collect());
    for (topic, theirs) in TOPICS.into_iter().zip(routed("topic", bindings, messages)) {
        let matches = |&index: &usize| {
            Pattern::topic(topic).matches(Some(KEYS[index].as_bytes()), Headers::from_encoded(&[]))
        };
        assert_eq!((0..KEYS.len()).filter(matches).collect::<Vec<_>>(), theirs, "{topic:?}");
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn headers_match_as_on_a_headers_exchange() {
    let (mut patterns, mut bindings) = (Vec::new(), Vec::new());
    for conditions in CONDITIONS {
        let (all, any) =
            (Pattern::all_headers(conditions.to_vec()), Pattern::any_header(conditions.to_vec()));
        for (mode, pattern) in [("all-with-x", all), ("any-with-x", any)] {
            bindings.push(json!(["", object(&[conditions, &[("x-match", Some(mode))]].concat())]));
            patterns.push(pattern);
        }
    }
    let messages = HEADERS.iter().map(|headers| json!(["", object(headers)])).collect();
    for (pattern, theirs) in patterns.iter().zip(routed("headers", bindings, messages)) {
        let matches = |&index: &usize| {
            let mut encoded = Vec::new();
            HEADERS[index]
                .iter()
                .for_each(|(name, value)| anabranch_core::encode_header(&mut encoded, name, value));
            pattern.matches(None, Headers::from_encoded(&encoded))
        };
        assert_eq!((0..HEADERS.len()).filter(matches).collect::<Vec<_>>(), theirs, "{pattern:?}");
    }
}
