//! Verifying, repairing, altering, deleting groups and mirroring.

use anabranch_testkit::{Rig, broker};
use serde_json::{Value, json};

use crate::shell::Shell;

#[test]
fn verify_names_damage_and_a_confirmed_repair_says_what_went() {
    let shell = Shell::with_stream(1);
    [0..3, 3..5, 5..6].into_iter().for_each(|numbers| shell.publish(numbers));
    shell.run("stream verify s").ends_with(0, &["is whole, with 6 events"]);
    let stream = shell.0.path().join("anabranch-data/streams/s");
    let data =
        stream.read_dir().unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_dir());
    let segment = data.unwrap().join("0/000000000000.segment");
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(7).position(|text| text == br#"{"n":4}"#).unwrap();
    bytes[at] ^= 1;
    std::fs::write(&segment, bytes).unwrap();

    // The events of one `publish` may be one chunk or two.
    for command in ["stream verify s", "stream repair s"] {
        let report =
            shell.run(command).ends_with(1, &["damaged in 1 place", "repair s --yes"]).stdout;
        assert!(report.contains("000000000000.segment") && report.ends_with(" to 4\n"), "{report}");
    }
    let (_, closed_pipe) = std::io::pipe().unwrap();
    let unread = shell.command("stream verify s").stdout(closed_pipe).output().unwrap();
    assert_eq!(unread.status.code(), Some(1));

    let report = shell.run("stream repair s --yes").ends_with(0, &["Mended 1 place"]).stdout;
    let kept = if report.contains("gave up offsets 3 to 4") {
        &[0, 1, 2, 5][..]
    } else {
        &[0, 1, 2, 3, 5]
    };
    assert_eq!(
        shell.run("consume s --until-end").ends_with(0, &["a repair removed"]).numbers(),
        kept
    );
    shell.run("stream verify s").succeeds();
}

#[test]
fn a_closed_pipe_does_not_hide_that_a_stream_cannot_be_listed() {
    let shell = Shell::with_stream(1);
    shell.write("anabranch-data/streams/s/manifest", "not a manifest");
    let (_, closed_pipe) = std::io::pipe().unwrap();
    let unread = shell.command("stream list").stdout(closed_pipe).output().unwrap();
    assert_eq!(unread.status.code(), Some(1));
}

#[test]
fn a_lower_limit_has_to_be_confirmed() {
    let shell = Shell::with_stream(1);
    let limits = || {
        let stream = shell.json("stream describe s --json");
        json!([stream["max_bytes"], stream["max_age_seconds"], stream["segment_bytes"]])
    };
    shell.run("stream alter s").ends_with(2, &["--max-bytes"]);
    shell.run("stream alter s --max-age 1h").ends_with(2, &["--yes"]);
    shell.run("stream alter s --max-age 1h --max-bytes 8MiB --yes").succeeds();
    assert_eq!(limits(), json!([8 << 20, 3600.0, 1 << 20]));
    shell.run("stream alter s --max-age 2h --max-bytes none").succeeds();
    shell.run("stream alter s --max-age 1ms --yes").ends_with(2, &["below the minimum"]);
    assert_eq!(limits(), json!([null, 7200.0, 1 << 20]));

    for hours in 3..13 {
        let changes = [format!("--max-age {hours}h"), format!("--max-bytes {}MiB", 8 * hours)];
        std::thread::scope(|scope| {
            for change in &changes {
                let shell = &shell;
                scope
                    .spawn(move || shell.run(&format!("stream alter s --yes {change}")).succeeds());
            }
        });
        assert_eq!(limits(), json!([(8 * hours) << 20, f64::from(hours * 3600), 1 << 20]));
    }
}

#[test]
fn a_group_s_deletion_has_to_be_confirmed() {
    let shell = Shell::with_stream(1);
    let rest = || shell.run("consume s --group g --until-end").succeeds().numbers();
    shell.publish(0..2);
    assert_eq!(rest(), [0, 1]);
    shell.run("group delete s g").ends_with(2, &["--yes", "dead letters and state"]);
    assert_eq!(rest(), [0; 0]);
    shell.run("group delete s g --yes").succeeds();
    assert_eq!((shell.json("group list s --json"), rest()), (json!([]), vec![0, 1]));
}

/// From `s` to `name` at `url`, and from there back to `copy`.
fn mirror_there_and_back(url: &str, name: &str) {
    let shell = Shell::with_stream(3);
    let event = |n: u64| json!({"key": format!("k{}", n % 7), "headers": {"n": n.to_string()}, "body_base64": "/wA="});
    for numbers in [0..200, 200..300] {
        let lines: String = numbers.map(|n| format!("{}\n", event(n))).collect();
        shell.feed("publish s --format events", lines).succeeds();
        shell
            .run(&format!("mirror s {name} --to-url {url} --until-end"))
            .ends_with(0, &["Copied all"]);
    }
    let back = format!("mirror {name} copy --url {url} --to-url file:anabranch-data --until-end");
    shell.run(&format!("{back} --partitions 5")).succeeds();
    shell.run(&format!("{back} --partitions 4")).ends_with(1, &["partition count of 5"]);
    let partitions = |words: &str| shell.json(words)["partitions"].as_array().unwrap().len();
    assert_eq!(partitions(&format!("stream describe {name} --json --url {url}")), 3);

    let by_key = |mut events: Vec<Value>| {
        events.sort_by_key(|event| event["key"].to_string());
        Vec::from_iter(
            events
                .iter()
                .map(|event| ["key", "headers", "body_base64"].map(|part| event[part].clone())),
        )
    };
    assert_eq!(
        by_key(shell.run("consume copy --until-end").events()),
        by_key((0..300).map(event).collect())
    );
}

#[test]
fn a_mirror_keeps_keys_headers_and_order_in_another_log() {
    mirror_there_and_back("file:elsewhere", "s");
    Shell::with_stream(1).run("mirror s s").ends_with(2, &["--to-url"]);
    Shell::with_stream(1)
        .run("mirror s s --to-url file:./anabranch-data")
        .ends_with(2, &["its own mirror"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_mirror_keeps_keys_headers_and_order_to_rabbitmq_and_back() {
    let url = broker::shared_url();
    let rig = Rig::on_rabbitmq(&url);
    mirror_there_and_back(&url, rig.name());
    let on_broker = |words| Shell::new().run(&format!("stream {words} {} --url {url}", rig.name()));
    on_broker("verify").ends_with(0, &["300 events"]);
    on_broker("repair --yes").ends_with(1, &["delete_replica"]);
    on_broker("alter --max-age none").ends_with(1, &["a policy"]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = Shell::new().run("completions bash").succeeds().stdout;
    let complete = "COMP_WORDS=(anabranch group reset --t); COMP_CWORD=3; _anabranch anabranch --t reset; echo $COMPREPLY";
    let shell = Shell::new();
    shell.write("script", format!("{script}\n{complete}"));
    let completed =
        std::process::Command::new("bash").arg("script").current_dir(&shell.0).output().unwrap();
    assert_eq!(String::from_utf8(completed.stdout).unwrap(), "--to\n");
}
