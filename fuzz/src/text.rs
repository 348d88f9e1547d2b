//! URLs, and the other text that users give.

// By path, since the public way to it would go on to open whatever a URL names.
#[path = "../../crates/anabranch/src/client/url.rs"]
#[allow(dead_code, reason = "nothing is opened")]
mod url;

use anabranch::{Age, ByteSize, Headers, Partitioner, Pattern, Start, parse_time};

pub(crate) fn samples() -> Vec<Vec<u8>> {
    let samples = [
        "memory:",
        "file:///a%20b?min_free=1.5GiB",
        "rabbitmq-stream://user:p%40ss@one:5552,[::1]:1/%2f?heartbeat=5s&timeout=1m&packed=true",
        "rabbitmq-stream+tls://host?compression=zstd&ca_file=a&cert_file=b&key_file=c",
        "64 MiB",
        "1h 30m",
        "2013-01-01T09:00:00+01:00",
        "offset:7",
        "a.*.#.d a.b.c.d",
    ];
    samples.map(Vec::from).into()
}

pub(crate) fn parse(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = url::Location::parse(&text);
    anabranch_rabbitmq::fuzzing::read_url(&text);
    let _ = text.parse::<ByteSize>().map(|size| size.to_string());
    let _ = text.parse::<Age>().map(|age| age.to_string());
    let _ = (text.parse::<Start>(), text.parse::<Partitioner>(), parse_time(&text));
    if let Some((pattern, key)) = text.split_once(' ') {
        Pattern::topic(pattern).matches(Some(key.as_bytes()), Headers::from_encoded(&[]));
    }
}
