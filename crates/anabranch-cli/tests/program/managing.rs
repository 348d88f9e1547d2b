//! `stream`, `demo`, and exit statuses.

use rustix::process::Signal;
use serde_json::json;

use crate::shell::{Outcome, Shell};

#[test]
fn a_stream_is_created_described_and_deleted() {
    let shell = Shell::new();
    shell.run("stream create s --partitions 2 --partitioner murmur3 --max-age 7d").succeeds();
    // Murmur3 puts this key on partition 0 of 2.
    shell.feed("publish s --key k", "{\"k\":\"a\"}\n{\"k\":\"a\"}\n").succeeds();
    let described = shell.json("stream describe s --json");
    let ends =
        |at: usize| ["first_offset", "last_offset"].map(|end| &described["partitions"][at][end]);
    assert_eq!(json!([ends(0), ends(1)]), json!([[0, 1], [null, null]]));
    assert_eq!([&described["name"], &described["partitioner"]], ["s", "murmur3"]);
    assert_eq!(shell.json("stream list --json"), json!([described]));

    shell.run("stream create s --max-age 1d").ends_with(0, &["keeps its own --max-age"]);
    shell.run("stream delete s").ends_with(2, &["2 events", "--yes"]);
    assert_eq!(shell.stored().len(), 2);
    shell.run("stream delete s --yes").succeeds();
    assert_eq!(shell.json("stream list --json"), json!([]));
}

#[test]
fn wrong_usage_is_2_and_failure_is_1() {
    let shell = Shell::with_stream(2);
    for (words, status, cause) in [
        ("stream create ../outside", 2, "invalid stream name"),
        ("stream create t --partitions 1001", 2, "1 to 1000"),
        ("stream create t --max-bytes lots", 2, "\"lots\" is not a size"),
        ("consume s --from yesterday", 2, "not a position"),
        ("consume s --partition 2", 2, "no partition 2"),
        ("publish s f.xlsx", 2, "add --format"),
        ("stream list --url kafka://host", 2, "unknown URL scheme"),
        ("stream create s --partitions 3", 1, "count of 2, not 3"),
        ("consume absent", 1, "\"absent\" does not exist"),
        ("publish s absent.csv", 1, "absent.csv"),
        ("group describe s nobody", 1, "no group \"nobody\""),
    ] {
        assert_eq!(shell.run(words).ends_with(status, &[cause]).stdout, "");
    }
}

#[test]
fn the_flag_wins_over_the_environment() {
    let shell = Shell::new();
    for words in ["stream create s", "stream create s --url file:by-flag"] {
        let child = shell.command(words).env("ANABRANCH_URL", "file:by-variable").spawn();
        Outcome::of(child.unwrap()).succeeds();
    }
    let exists = |dir| shell.0.path().join(dir).exists();
    assert_eq!(["by-variable", "by-flag", "anabranch-data"].map(exists), [true, true, false]);
}

#[test]
fn the_demo_checks_itself_and_leaves_nothing() {
    let shell = Shell::new();
    let demo = shell.command("demo --events 30000").env("TMPDIR", shell.0.path()).spawn();
    let summary = Outcome::of(demo.unwrap()).succeeds().stdout;
    assert_eq!(summary.matches(" 30,000 ").count(), 4, "{summary}");
    assert!(summary.contains("each group got every order once"));
    assert_eq!(shell.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_reset_is_a_preview_until_it_is_confirmed_and_waits_for_no_member() {
    let shell = Shell::with_stream(1);
    shell.publish(0..5);
    let member = shell.start("consume s --group g");
    assert_eq!(member.numbers(5), [0, 1, 2, 3, 4]);
    shell.run("group reset s g --to first --yes").ends_with(1, &["has members"]);
    assert_eq!(member.signal(Signal::TERM).0, Some(0));

    let rest = || shell.run("consume s --group g --until-end").succeeds().numbers();
    shell.run("group reset s g --to 3").ends_with(0, &["Nothing has changed", "--yes"]);
    assert_eq!(rest(), [0; 0]);
    shell.run("group reset s g --to 3 --partition 0 --yes").succeeds();
    assert_eq!(rest(), [3, 4]);
    shell.run("group reset s g --to 6 --yes").ends_with(2, &["past its end"]);
    shell.run("group reset s h --to first --yes").ends_with(1, &["no group \"h\""]);
}

#[test]
fn a_skipped_event_is_listed_and_redriven() {
    let shell = Shell::with_stream(1);
    let rest = || shell.run("consume s --group g --until-end").succeeds().numbers();
    assert_eq!(rest(), [0; 0]);
    shell.publish(0..3);
    shell.run("group skip s g --partition 0 --offset 3").ends_with(2, &["no event at offset 3"]);
    shell.run("group skip s g --partition 0 --offset 1").succeeds();
    assert_eq!(rest(), [0, 2]);

    let mut event = shell.run("consume s --from 1 --limit 1").events().remove(0);
    event["headers"] =
        json!({"anabranch-error": "it was skipped on request", "anabranch-attempts": "1"});
    assert_eq!(shell.run("dead-letters list s g").events(), [event]);
    assert_eq!(shell.json("stream list --json").as_array().unwrap().len(), 1);
    shell.run("dead-letters redrive s g").ends_with(0, &["1 dead letter "]);
    assert_eq!(rest(), [1]);
    shell.run("dead-letters redrive s g").ends_with(0, &["no dead letters"]);
}
