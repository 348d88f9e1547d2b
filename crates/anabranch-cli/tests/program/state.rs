//! `state list`.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use anabranch::{Client, Consumer, Event, Stream, Window};
use serde_json::Value;

use crate::shell::Shell;

/// Runs a pipeline over the numbers 0, 1 and 2.
fn shell_after(build: impl FnOnce(&Stream<Value>) -> Consumer) -> Shell {
    let shell = Shell::with_stream(1);
    shell.publish(0..3);
    let url = format!("file:{}/anabranch-data", shell.0.path().display());
    let running = async {
        build(&Client::connect(url).await?.stream("s").json().open().await?).run_to_end().await
    };
    tokio::runtime::Runtime::new().unwrap().block_on(running).unwrap();
    shell
}

fn number(row: &Event<Value>) -> u64 {
    row["n"].as_u64().unwrap()
}

#[test]
fn state_is_listed_as_json_with_no_help_from_the_application() {
    let shell = shell_after(|stream| {
        let keyed = stream
            .group("g")
            .repartition("by-name", |row| [&b"a"[..], b"\xff", b"\x1b\"b"][number(row) as usize]);
        keyed.table_of(|row| Some(BTreeMap::from([(number(&row), 0.5)])))
    });
    assert_eq!(
        Vec::from_iter(shell.run("state list s g --step by-name").succeeds().stdout.lines()),
        [
            r#"{"key":"\u001b\"b","value":{"2":0.5}}"#,
            r#"{"key":"a","value":{"0":0.5}}"#,
            r#"{"key_base64":"/w==","value":{"1":0.5}}"#
        ]
    );
    assert_eq!(shell.json("state list s g --step by-name --key a")["value"]["0"], 0.5);
    shell.run("state list s g --step by-name --key z").ends_with(0, &["\"z\" has no state"]);
    shell.run("state list s g").ends_with(1, &["name one of the steps [\"by-name\"]"]);
    shell.run("state list s g --step none").ends_with(1, &["no step \"none\"", "\"by-name\""]);
    shell.run("state list s h").ends_with(1, &["no group \"h\"; it has [\"g\"]"]);
}

#[test]
fn a_window_has_its_start_and_end() {
    let shell = shell_after(|stream| {
        let timed = stream
            .group("g")
            .key_by(|_| "all")
            .event_time(|row| UNIX_EPOCH + Duration::from_secs(number(row)));
        timed
            .window(Window::tumbling(Duration::from_mins(1)))
            .fold(0, |count, _| *count += 1)
            .discard_outputs()
    });
    let line =
        r#"{"key":"all","start":"1970-01-01T00:00:00Z","end":"1970-01-01T00:01:00Z","value":3}"#;
    assert_eq!(shell.run("state list s g").succeeds().stdout.trim_end(), line);
}

#[test]
fn bincode_is_not_guessed_at() {
    let shell = shell_after(|stream| {
        let last = stream
            .group("g")
            .key_by(|_| "all")
            .stateful(|last: &mut Option<u64>, row| last.replace(number(&row)));
        last.bincode_state().discard_outputs()
    });
    let listed = shell.run("state list s g").ends_with(0, &["bincode"]);
    assert_eq!(listed.stdout.trim_end(), r#"{"key":"all","value_base64":"Ag=="}"#);
}
