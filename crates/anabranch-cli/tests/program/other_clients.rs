//! Messages that other RabbitMQ clients have sent.

use anabranch_testkit::{Rig, broker};
use serde_json::{Value, json};

use crate::shell::Shell;

/// Stores the messages on the one partition of a new stream. Gives the words that name that.
fn stream_with(shell: &Shell, messages: &[&[u8]]) -> (Rig, String) {
    let rig = Rig::on_rabbitmq(&broker::shared_url());
    let stream = format!("--url {} {}", broker::shared_url(), rig.name());
    shell.run(&format!("stream create {stream} --partitions 1")).succeeds();
    broker::publish_raw(&format!("{}-0", rig.name()), messages);
    (rig, stream)
}

#[test]
#[ignore = "needs RabbitMQ"]
fn consume_and_mirror_name_the_flag_that_passes_plain_bytes_on() {
    let shell = Shell::new();
    let messages: [&[u8]; 4] =
        [b"\0\x53\x75\xa0\x011", b"plain", b"\0\0\0\0\x07", b"\0\x53\x75\xa0\x013"];
    let (_rig, stream) = stream_with(&shell, &messages);
    // The broker's notes take up offsets too.
    let first = shell.json(&format!("consume {stream} --limit 1"))["offset"].as_u64().unwrap();
    let cause = [&format!("offset {} ", first + 1), "--allow-non-amqp"];
    for group in ["", " --group g"] {
        let consume = format!("consume {stream} --until-end --format body{group}");
        let refused = shell.run(&consume).ends_with(1, &cause);
        assert_eq!(refused.stdout, "1\n");
        let allowed = shell.run(&format!("{consume} --allow-non-amqp")).succeeds();
        let again = if group.is_empty() { "1\n" } else { "" };
        assert_eq!(allowed.stdout, format!("{again}plain\n\0\0\0\0\x07\n3\n"));
    }

    let mirror = format!("mirror {stream} s --to-url file:./anabranch-data --until-end");
    shell.run(&mirror).ends_with(1, &cause);
    shell.run(&format!("{mirror} --allow-non-amqp")).succeeds();
    let bodies = ["1", "plain", "\0\0\0\0\x07", "3"];
    assert_eq!(shell.stored(), bodies.map(|body| (Value::Null, body.into())));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_empty_message_is_an_empty_body_with_no_flag() {
    let shell = Shell::new();
    let (no_section, empty_data, null_value) = (b"", b"\0\x53\x75\xa0\0", b"\0\x53\x77\x40");
    let (_rig, stream) = stream_with(&shell, &[no_section, empty_data, null_value]);
    let printed = shell.run(&format!("consume {stream} --until-end --format body")).succeeds();
    assert_eq!(printed.stdout, "\n\n\n");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_key_that_is_a_number_is_its_digits() {
    let shell = Shell::new();
    let keyed_by_42 = b"\0\x53\x72\xc1\x0a\x02\xa3\x05x-key\x54\x2a\0\x53\x75\xa0\x01a";
    let (_rig, stream) = stream_with(&shell, &[keyed_by_42]);
    let event = shell.json(&format!("consume {stream} --until-end"));
    assert_eq!([&event["key"], &event["body"]], ["42", "a"]);
    assert_eq!(event["headers"], json!({"x-key": "42"}));
}
