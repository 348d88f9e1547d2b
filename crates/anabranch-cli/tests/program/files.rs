//! `publish`, on files as people save them.

use std::io::Write;

use serde_json::{Value, json};

use crate::shell::Shell;

const CSV: &str = "id,name\n007,Zoë\n8,\"a, \"\"b\"\"\"\n";
const JSON_LINES: &str = "{\"id\":\"007\",\"n\":1.50}\n{\"id\":12345678901234567890123}\n";

fn publish(name: &str, contents: &[u8], flags: &str) -> Vec<(Value, String)> {
    let shell = Shell::with_stream(1);
    shell.write(name, contents);
    shell.run(&format!("publish s {name} {flags}")).succeeds();
    shell.stored()
}

fn events<const N: usize>(pairs: [(&str, &str); N]) -> Vec<(Value, String)> {
    pairs.map(|(key, body)| (key.into(), body.into())).into()
}

/// The same text in the ways that editors store it, each with its extra file ending.
fn savings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{feff}{text}");
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(text.as_bytes()).unwrap();
    vec![
        ("", text.into()),
        ("", text.trim_end().into()),
        ("", text.replace('\n', "\r\n").into()),
        ("", text.replace('\n', "\r").into()),
        ("", text.replace('\n', "\n\n").into()),
        ("", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("", marked.into()),
        (".gz", zipped.finish().unwrap()),
    ]
}

#[test]
fn every_saving_of_a_csv_file_gives_the_same_events() {
    let wanted =
        events([("007", r#"{"id":"007","name":"Zoë"}"#), ("8", r#"{"id":"8","name":"a, \"b\""}"#)]);
    let with = |mark| format!("id{mark}name\n007{mark}Zoë\n8{mark}\"a, \"\"b\"\"\"\n");
    let layouts = [
        with(";"),
        with("\t"),
        with("|"),
        with(", "),
        format!("sep=;\n{}", with(";")),
        format!("Customers\n\n{CSV}"),
    ];
    let mut files = savings(CSV);
    files.extend(layouts.map(|text| ("", text.into())));
    files.push(("", encoding_rs::WINDOWS_1252.encode(CSV).0.into()));
    for (ending, bytes) in files {
        assert_eq!(publish(&format!("f.csv{ending}"), &bytes, "--key ID"), wanted, "{bytes:?}");
    }
}

#[test]
fn every_saving_of_json_lines_keeps_each_line_as_written() {
    let lines: Vec<_> = JSON_LINES.lines().collect();
    let wanted = events([("007", lines[0]), ("12345678901234567890123", lines[1])]);
    let mut files = savings(JSON_LINES);
    files.push(("", format!("[\n{},\n{}\n]\n", lines[0], lines[1]).into()));
    for (ending, bytes) in files {
        assert_eq!(publish(&format!("f.jsonl{ending}"), &bytes, "--key id"), wanted, "{bytes:?}");
    }
}

#[test]
fn a_quoted_line_break_stays_in_its_value() {
    let stored = publish("f.csv", b"id,note\n1,\"two\nlines\"\n", "--key id");
    assert_eq!(stored, events([("1", r#"{"id":"1","note":"two\nlines"}"#)]));
}

#[test]
fn a_key_may_be_nested_or_null() {
    let stored = publish("f.jsonl", b"{\"a\":{\"b\":7}}\n{\"a\":{\"b\":null}}\n", "--key a.b");
    assert_eq!(stored.into_iter().map(|(key, _)| key).collect::<Value>(), json!(["7", null]));
}

#[test]
fn a_malformed_record_stops_with_its_line_and_keeps_those_before() {
    let too_large = format!("{{\"k\":1}}\n{{\"k\":2}}\n{{\"k\":\"{}\"}}\n", "x".repeat(600_000));
    for (name, contents, cause) in [
        ("f.jsonl", "{\"k\":1}\n{\"k\":2}\n{\"k\":\n{\"k\":4}\n", "line 3"),
        ("f.jsonl", "{\"k\":1}\n{\"k\":2}\n\n{\"other\":3}\n", "line 4"),
        ("f.jsonl", &too_large, "limit is 1024000"),
        ("f.csv", "k,v\n1,a\n2,b\n3,c,extra\n4,d\n", "line 4"),
        ("f.csv", "k,v\n1,a\n2,b\n3,\"never closed\n4,d\n", "line 4"),
    ] {
        let shell = Shell::with_stream(1);
        shell.write(name, contents);
        shell.run(&format!("publish s {name} --key k")).ends_with(1, &[cause, "Stored 2 events"]);
        assert_eq!(shell.stored().len(), 2);
    }
}

#[test]
fn a_missing_column_is_named_beside_those_there_are() {
    let shell = Shell::with_stream(1);
    shell.write("f.csv", CSV);
    shell.run("publish s f.csv --key customer").ends_with(1, &["customer", "\"id\", \"name\""]);
    assert_eq!(shell.stored(), []);
}

#[test]
fn a_named_producer_adds_only_what_is_missing() {
    let shell = Shell::with_stream(3);
    shell.feed("publish s --format lines --producer load", "a\nb\n").succeeds();
    let again = shell.feed("publish s --format lines --producer load", "a\nb\nc\n");
    again.ends_with(0, &["Stored 1 event", "skipped 2 duplicates"]);
    let mut bodies: Vec<_> = shell.stored().into_iter().map(|(_, body)| body).collect();
    bodies.sort();
    assert_eq!(bodies, ["a", "b", "c"]);
}
