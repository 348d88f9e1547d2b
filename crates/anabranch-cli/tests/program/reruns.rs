//! `publish --producer` run again, and `consume` piped into `publish`.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::process::Command;

use anabranch::{Bytes, Client, Producer};
use anabranch_testkit::{Rig, broker};
use serde_json::{Value, json};

use crate::shell::{Outcome, Shell};

const KEYS: u64 = 13;

/// A stream to publish to, on either backend.
struct Target {
    shell: Shell,
    url: String,
    stream: String,
}

impl Target {
    fn on_disk() -> Self {
        let shell = Shell::new();
        let url = format!("file:{}", shell.0.path().join("anabranch-data").display());
        Self { shell, url, stream: "target".into() }.created()
    }

    fn on_rabbitmq(case: fn(&Self)) {
        let url = broker::shared_url();
        let rig = Rig::on_rabbitmq(&url);
        case(&Self { shell: Shell::new(), url, stream: rig.name().into() }.created());
    }

    fn created(self) -> Self {
        self.shell.run(&self.words("stream create", "--partitions 3")).succeeds();
        self
    }

    fn words(&self, command: &str, flags: &str) -> String {
        format!("{command} {} --url {} {flags}", self.stream, self.url)
    }

    fn publish(&self, flags: &str, input: &str) -> Outcome {
        self.shell.feed(&self.words("publish", flags), input)
    }

    fn events(&self) -> Vec<Value> {
        self.shell.run(&self.words("consume", "--until-end")).succeeds().events()
    }

    /// Asserts that it has these of the [`records`], once each and in the order of each key.
    #[track_caller]
    fn assert_has(&self, numbers: Range<u64>) {
        let (mut stored, mut last_of_key) = (Vec::new(), BTreeMap::new());
        for event in self.events() {
            let body: Value = serde_json::from_str(event["body"].as_str().unwrap()).unwrap();
            let number = body["n"].as_u64().unwrap();
            if let Some(key) = event["key"].as_str() {
                assert!(last_of_key.insert(key.to_owned(), number) < Some(number), "{event}");
            }
            stored.push(number);
        }
        stored.sort_unstable();
        assert_eq!(stored, Vec::from_iter(numbers));
    }

    /// Sends through the library, under this producer name.
    fn produce(&self, name: &str, send: impl AsyncFnOnce(&Producer<Bytes>)) {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = Client::connect(&self.url).await.unwrap();
            let stream = client.stream(&self.stream).open().await.unwrap();
            let producer = stream.producer().name(name).await.unwrap();
            send(&producer).await;
            producer.close().await.unwrap();
        });
    }
}

fn record(n: u64) -> String {
    format!("{{\"k\":{},\"n\":{n}}}", n % KEYS)
}

fn records(numbers: Range<u64>) -> String {
    numbers.map(|n| record(n) + "\n").collect()
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

/// What `consume` prints of a stream of 8 partitions with these records. Every fifth has no key.
fn consumed(numbers: Range<u64>) -> Vec<Value> {
    let event = |n: u64| {
        let key = (!n.is_multiple_of(5)).then(|| (n % KEYS).to_string());
        json!({"partition": n % KEYS % 8, "key": key, "headers": {"h": "v"}, "body": record(n)})
    };
    numbers.map(event).collect()
}

fn copy_in_other_orders(target: &Target) {
    let (flags, mut events) = ("--format events --producer p", consumed(0..600));
    target.publish(flags, &lines(&events[..250])).succeeds();
    events.sort_by_key(|event| event["partition"].as_u64().map(std::cmp::Reverse));
    target.publish(flags, &lines(&events)).ends_with(0, &["Stored 350 ", "skipped 250 "]);
    events.sort_by_key(|event| event["partition"].as_u64());
    target.publish(flags, &lines(&events)).ends_with(0, &["Stored 0 ", "skipped 600 "]);
    target.assert_has(0..600);

    let later = target.publish(flags, &lines(&consumed(100..900)));
    later.ends_with(1, &["the input has changed", "from partition", "`mirror`"]);
    target.assert_has(0..600);
}

#[test]
fn a_copy_is_finished_however_its_partitions_are_interleaved() {
    copy_in_other_orders(&Target::on_disk());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_copy_is_finished_however_its_partitions_are_interleaved_on_rabbitmq() {
    Target::on_rabbitmq(copy_in_other_orders);
}

#[test]
fn a_killed_pipe_from_consume_is_run_again() {
    let target = Target::on_disk();
    let shell = &target.shell;
    shell.run("stream create s --partitions 8").succeeds();
    shell.feed("publish s --key k", records(0..5000)).succeeds();
    let publish = target.words("publish", "--format events --producer p");

    let mut killed = shell.start(&publish);
    let part = shell.run("consume s --limit 2000").succeeds().stdout;
    killed.child.stdin.as_mut().unwrap().write_all(part.as_bytes()).unwrap();
    shell.wait_until(&target.words("consume", "--until-end"), |read| !read.stdout.is_empty());
    drop(killed);

    let mut consume = shell.command("consume s --until-end").spawn().unwrap();
    let again = shell.command(&publish).stdin(consume.stdout.take().unwrap()).spawn().unwrap();
    Outcome::of(again).ends_with(0, &["skipped"]);
    Outcome::of(consume).succeeds();
    target.assert_has(0..5000);
}

#[test]
fn a_key_that_moves_between_source_partitions_keeps_its_order() {
    let event = |n| json!({"partition": n % 4, "key": "one", "body": record(n)});
    let (target, events) = (Target::on_disk(), Vec::from_iter((0..60).map(event)));
    target.publish("--format events --producer p", &lines(&events)).succeeds();
    target.assert_has(0..60);
}

#[test]
fn another_key_or_header_in_a_copy_is_a_change() {
    let (target, flags) = (Target::on_disk(), "--format events --producer p");
    target.publish(flags, &lines(&consumed(0..40))).succeeds();
    for (field, value) in [("key", json!("x")), ("key", json!(null)), ("headers", json!({}))] {
        let mut events = consumed(0..80);
        events[1][field] = value;
        target.publish(flags, &lines(&events)).ends_with(1, &["has changed", "partition 1"]);
    }
    target.assert_has(0..40);
}

fn refuse_changed_input(target: &Target) {
    let flags = "--key k --producer p";
    target.publish(flags, &records(0..100)).succeeds();
    let edited = |n| records(0..200).replace(&record(n), &record(n + 13_000));
    let swapped = records(1..2) + &records(0..1) + &records(2..200);
    for other in [edited(0), edited(50), edited(99), swapped, records(1..200), records(100..300)] {
        target.publish(flags, &other).ends_with(1, &["the input has changed", "Stored 0 events"]);
    }
    target.publish("--key n --producer p", &records(0..200)).ends_with(1, &["has changed"]);
    target.publish(flags, &records(100..130)).ends_with(1, &["has 30 records", "record 100"]);
    target.assert_has(0..100);

    target.publish(flags, &records(0..200)).ends_with(0, &["Stored 100 ", "skipped 100 "]);
    target.publish("--key k --producer q", &records(200..300)).succeeds();
    target.assert_has(0..300);
}

#[test]
fn changed_input_is_refused_and_none_of_it_is_stored() {
    refuse_changed_input(&Target::on_disk());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn changed_input_is_refused_and_none_of_it_is_stored_on_rabbitmq() {
    Target::on_rabbitmq(refuse_changed_input);
}

#[test]
fn changed_input_that_outgrows_memory_is_not_stored_on_unused_partitions() {
    let (target, flags) = (Target::on_disk(), "--key k --producer p");
    let of_one_key = |count| (0..count).map(|n| format!("{{\"k\":0,\"n\":{n}}}\n"));
    target.publish(flags, &of_one_key(100).collect::<String>()).succeeds();
    let padding = "x".repeat(900_000);
    let large: String = (0..100).map(|n| format!("{{\"k\":{n},\"x\":\"{padding}\"}}\n")).collect();
    target.publish(flags, &large).ends_with(1, &["has changed", "Stored 0 events"]);
    target.publish(flags, &of_one_key(101).collect::<String>()).succeeds();
    target.assert_has(0..101);
}

#[test]
fn a_partition_that_a_crash_left_behind_is_filled() {
    let (target, flags) = (Target::on_disk(), "--key k --producer p");
    let stream = std::fs::read_dir(target.shell.0.path().join("anabranch-data/streams/target"));
    let mut entries = stream.unwrap().map(|entry| entry.unwrap().path().join("0"));
    let partition = entries.find(|path| path.is_dir()).unwrap();
    let earlier = target.shell.0.path().join("earlier");
    target.publish(flags, &records(0..20)).succeeds();
    assert!(Command::new("cp").arg("-a").args([&partition, &earlier]).status().unwrap().success());
    target.publish(flags, &records(0..200)).succeeds();
    std::fs::remove_dir_all(&partition).unwrap();
    std::fs::rename(earlier, partition).unwrap();
    let left = target.events().len();
    assert!(left < 200);

    let edited = records(0..300).replace(&record(150), &record(13_150));
    target.publish(flags, &edited).ends_with(1, &["has changed", "Stored 0 events"]);
    target.publish(flags, &records(0..300)).ends_with(0, &[&format!("skipped {left} ")]);
    target.assert_has(0..300);
}

/// Sends as version 0.1.0 did: under the name itself, with each record's number as its sequence.
fn publish_with_no_checksums(target: &Target, numbers: impl Iterator<Item = u64>, has_keys: bool) {
    target.produce("p", async |producer| {
        for n in numbers {
            let (key, body) = ((n % KEYS).to_string(), record(n));
            let event = producer.event(body.as_bytes()).sequence(n + 1);
            if has_keys { event.key(&key) } else { event }.send().await.unwrap();
        }
    });
}

fn finish_a_run_with_no_checksums(target: &Target) {
    publish_with_no_checksums(target, 0..40, true);
    // As after a crash, one partition has more than the others.
    let events = target.events();
    let is_ahead = |n: &u64| {
        let key = Value::from((n % KEYS).to_string());
        events.iter().any(|event| event["key"] == key && event["partition"] == 0)
    };
    publish_with_no_checksums(target, (40..100).filter(is_ahead), true);
    let stored = target.events().len();
    assert!((41..100).contains(&stored));

    let flags = "--key k --producer p";
    target.publish(flags, &records(0..70)).ends_with(1, &["has 70 records", "Stored 0 events"]);
    let finished = target.publish(flags, &records(0..150));
    finished.ends_with(0, &["cannot be compared", &format!("skipped {stored} ")]);
    target.assert_has(0..150);

    let edited = records(0..200).replace(&record(120), &record(13_120));
    target.publish(flags, &edited).ends_with(1, &["has changed", "Stored 0 events"]);
    target.publish(flags, &records(0..200)).ends_with(0, &["Stored 50 ", "skipped 150 "]);
    target.assert_has(0..200);
}

#[test]
fn a_run_that_stored_no_checksums_is_finished() {
    finish_a_run_with_no_checksums(&Target::on_disk());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_run_that_stored_no_checksums_is_finished_on_rabbitmq() {
    Target::on_rabbitmq(finish_a_run_with_no_checksums);
}

#[test]
fn keyless_records_that_were_stored_with_no_checksums_are_not_repeated() {
    let target = Target::on_disk();
    publish_with_no_checksums(&target, 0..40, false);
    target.publish("--producer p", &records(0..90)).ends_with(0, &["skipped 40 "]);
    target.assert_has(0..90);
}

#[test]
fn a_copy_that_was_begun_with_no_checksums_is_finished_in_its_order_with_a_warning() {
    let target = Target::on_disk();
    publish_with_no_checksums(&target, 0..40, true);
    let event =
        |n: u64| json!({"partition": n % KEYS, "key": (n % KEYS).to_string(), "body": record(n)});
    let input = lines(&Vec::from_iter((0..90).map(event)));
    target
        .publish("--format events --producer p", &input)
        .ends_with(0, &["warning", "interleaves"]);
    target.assert_has(0..90);
}

#[test]
fn a_program_can_go_on_using_the_name() {
    let target = Target::on_disk();
    target.publish("--key k --producer p", &records(0..50)).succeeds();
    target.produce("p", async |producer| {
        producer.event(record(50).as_bytes()).sequence(51).send().await.unwrap();
    });
    target.assert_has(0..51);
}

#[test]
fn long_names_that_start_alike_are_different_producers() {
    let (target, start) = (Target::on_disk(), "x".repeat(anabranch::MAX_NAME_BYTES - 1));
    for (end, numbers) in [('a', 0..30), ('b', 30..60)] {
        let flags = format!("--format events --producer {start}{end}");
        target.publish(&flags, &lines(&consumed(numbers))).succeeds();
    }
    target.assert_has(0..60);
}

#[test]
fn lines_from_consume_become_bodies_with_a_note_that_names_the_format() {
    let source = Shell::with_stream(1);
    source.publish(0..2);
    let printed = source.run("consume s --until-end").succeeds().stdout;
    let whole_lines = Vec::from_iter(printed.lines().map(|line| (Value::Null, line.to_owned())));
    for (flags, notes) in [("", 1), (" --format jsonl", 0)] {
        let shell = Shell::with_stream(1);
        let said = shell.feed(&format!("publish s{flags}"), &printed).succeeds().stderr;
        assert_eq!(said.matches("--format events").count(), notes, "{said}");
        assert_eq!(shell.stored(), whole_lines);
    }
    source.feed("publish s --key n", &printed).ends_with(1, &["no field", "--format events"]);
    let alike = source.feed("publish s", r#"{"key":"a","body":"b"}"#).succeeds();
    assert!(!alike.stderr.contains("note"));
}
