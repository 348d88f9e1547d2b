//! `queue import` and `queue export`, on a real broker.

use std::collections::BTreeSet;
use std::process::Command;

use anabranch::Client;
use anabranch_testkit::broker::{self, Broker, Node, Signal};
use anabranch_testkit::{bounded, is_long_run};
use serde_json::{Value, json};

use crate::monitoring::http;
use crate::shell::{Outcome, Shell, wait_for};

fn pika(node: &Node, words: &str) -> String {
    let output = Command::new(broker::installation().join("bin/python"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program/pika_queues.py"))
        .arg(node.amqp_port.to_string())
        .args(words.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn length(node: &Node, queue: &str) -> u64 {
    pika(node, &format!("length {queue}")).trim().parse().unwrap()
}

fn amqp(node: &Node) -> String {
    format!("amqp://127.0.0.1:{}", node.amqp_port)
}

#[test]
fn a_bad_url_is_refused_without_its_password() {
    let shell = Shell::with_stream(1);
    for url in [
        "amqp://ada:hunter2@127.0.0.1:port",
        "amqp://ada:1/hunter2@127.0.0.1",
        "amqp://ada%40corp:1/hunter2@127.0.0.1",
        "amqp://ada:x?hunter2@127.0.0.1",
        "hunter2://127.0.0.1",
    ] {
        let refused = shell.run(&format!("queue import {url} q s")).ends_with(2, &["AMQP_URL"]);
        assert!(!refused.stderr.contains("hunter2"), "{}", refused.stderr);
    }
    shell.run("--url amqp://127.0.0.1 stream list").ends_with(2, &["anabranch queue import"]);
}

mod own_broker {
    use super::*;

    fn node() -> &'static Node {
        &broker::shared().nodes[0]
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn a_message_comes_back_with_its_properties_and_the_types_of_its_headers() {
        let (shell, url) = (Shell::with_stream(1), amqp(node()));
        for words in ["declare typed-in #", "declare typed-out #", "send typed-in 3"] {
            pika(node(), words);
        }
        let sent: Value = pika(node(), "peek typed-in").parse().unwrap();
        shell
            .run(&format!("queue import {url} typed-in s --until-empty --key-header customer"))
            .ends_with(0, &["1 message"]);
        let event = shell.json("consume s --until-end");
        assert_eq!([&event["key"], &event["body"]], ["42", "xxx"]);
        let texts = json!({"message-id": "m-1", "amqp-priority": "3", "creation-time": "1700000000000", "price": "0.05", "bytes": "ff00", "table": r#"{"a":[1,"b"]}"#, "x-routing-key": "eu.order"});
        let headers = event["headers"].to_string();
        for (name, text) in texts.as_object().unwrap() {
            assert!(
                headers.contains(name) && headers.contains(&text.to_string()),
                "{name} in {headers}"
            );
        }
        shell.run(&format!("queue export s {url} --exchange typed-out --routing-key-header x-routing-key --until-end")).succeeds();
        assert_eq!(pika(node(), "peek typed-out").parse::<Value>().unwrap(), sent);
        assert_eq!(length(node(), "typed-in"), 0);
        for name in ["typed-in", "no-exchange"] {
            let opened = shell.run(&format!("--url {} consume {name}", node().url()));
            opened.ends_with(1, &["anabranch queue import"]);
        }
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn a_message_that_is_too_large_stays_in_the_queue_and_holds_up_no_other() {
        let shell = Shell::with_stream(1);
        pika(node(), "declare large #");
        pika(node(), "send large 1 2000000 2");
        shell
            .run(&format!("queue import {} large s --until-empty", amqp(node())))
            .ends_with(1, &["eu.order", "the limit is", "1 message could not be stored"]);
        assert_eq!(shell.stored(), ["x", "xx"].map(|body| ("eu.order".into(), body.into())));
        wait_for("the message to come back", || length(node(), "large") == 1);
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn an_unroutable_event_parks_its_partition_or_becomes_a_dead_letter() {
        let shell = Shell::with_stream(1);
        shell.publish(0..4);
        pika(node(), "declare picky 0 1 3");
        let export = format!(
            "queue export s {} --exchange picky --group export-picky --until-end",
            amqp(node())
        );
        shell.run(&export).ends_with(1, &["offset 2", "no queue for the routing key \"2\""]);
        assert_eq!(
            shell.json("group describe s export-picky --json")["partitions"][0]["committed"],
            1
        );
        shell.run(&format!("{export} --dead-letters")).succeeds();
        assert_eq!(shell.run("dead-letters list s export-picky").succeeds().numbers(), [2]);
        let taken = pika(node(), "take picky");
        assert_eq!(
            BTreeSet::from_iter(taken.lines()),
            [r#"{"n":0}"#, r#"{"n":1}"#, r#"{"n":3}"#].into()
        );
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn an_event_that_cannot_be_a_message_is_set_aside_alone() {
        let shell = Shell::with_stream(1);
        pika(node(), "declare strict #");
        let events = [
            json!({"key": "zero\0byte", "headers": {}, "body": "0"}),
            json!({"key": "k", "headers": {"large": "x".repeat(200_000)}, "body": "1"}),
            json!({"key": "k", "headers": {"CC": "not a list"}, "body": "2"}),
            json!({"key": "k", "headers": {}, "body": "3"}),
        ];
        let lines = events.map(|event| event.to_string()).join("\n");
        shell.feed("publish s --format events", lines).succeeds();
        let flags = "--exchange strict --group g --dead-letters --until-end";
        shell.run(&format!("queue export s {} {flags}", amqp(node()))).succeeds();
        assert_eq!(shell.run("dead-letters list s g").succeeds().stdout.lines().count(), 3);
        assert_eq!(BTreeSet::from_iter(pika(node(), "take strict").lines()), ["3"].into());
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn a_property_that_is_not_text_ends_the_import_and_nothing_is_lost() {
        pika(node(), "declare binary #");
        pika(node(), "send_binary_id binary");
        Shell::with_stream(1)
            .run(&format!("queue import {} binary s --until-empty", amqp(node())))
            .ends_with(1, &["not UTF-8"]);
        wait_for("the message to come back", || length(node(), "binary") == 1);
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn an_import_that_cannot_go_on_parks_so_that_no_restart_uses_up_deliveries() {
        let shell = Shell::with_stream(1);
        for words in ["declare parking #", "send parking 1"] {
            pika(node(), words);
        }
        let import = format!("queue import {} parking s --metrics 127.0.0.1:0", amqp(node()));
        let (running, log) = shell.start_with_log(&import);
        let serving = log.wait_for("Serving metrics");
        let address = serving.rsplit(' ').next().unwrap().trim_end_matches("/metrics");
        let get = |path| http().get(format!("{address}{path}")).call().unwrap();
        let metrics = || get("/metrics").body_mut().read_to_string().unwrap();
        wait_for("the metrics to count the message", || {
            metrics().lines().any(|line| {
                line.starts_with("anabranch_published_events_total") && line.ends_with(" 1")
            })
        });
        assert_eq!(get("/readyz").status(), 200);

        for words in ["send_binary_id parking", "send parking 2 3"] {
            pika(node(), words);
        }
        assert!(log.wait_for("is parked").contains("not UTF-8"));
        wait_for("the messages to come back", || length(node(), "parking") >= 3);
        assert_eq!(["/readyz", "/healthz"].map(|path| get(path).status()), [503, 200]);
        assert_eq!(running.signal(rustix::process::Signal::TERM).0, Some(1));
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn exports_to_different_places_each_get_every_event() {
        let shell = Shell::with_stream(1);
        shell.publish(0..1);
        pika(node(), "declare twice #");
        for host in ["127.0.0.1", "localhost"] {
            let url = format!("amqp://{host}:{}", node().amqp_port);
            shell.run(&format!("queue export s {url} --exchange twice --until-end")).succeeds();
        }
        wait_for("both messages", || length(node(), "twice") == 2);
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn tls_and_logins_work_and_what_is_wrong_is_named() {
        let (shell, port) = (Shell::with_stream(1), node().amqp_tls_port);
        pika(node(), "declare secure #");
        pika(node(), "send secure 1");
        let file = |name| broker::shared().certificate(name);
        let tls = format!("amqps://localhost:{port}?ca_file={}", file("ca.pem"));
        let as_client = format!(
            "{tls}&cert_file={}&key_file={}&auth_mechanism=external",
            file("client.pem"),
            file("client.key")
        );
        shell
            .run(&format!("queue import {tls} secure s --until-empty"))
            .ends_with(0, &["1 message"]);
        shell.run(&format!("queue export s {as_client} --exchange secure --until-end")).succeeds();
        assert_eq!(pika(node(), "take secure"), "x\n");

        shell
            .run(&format!("queue import amqps://localhost:{port} secure s"))
            .ends_with(1, &["UnknownIssuer"]);
        shell
            .run(&format!("queue import {tls} absent s"))
            .ends_with(1, &["\"absent\"", "NOT_FOUND"]);
        shell
            .run(&format!("queue export s {tls} --exchange absent"))
            .ends_with(1, &["\"absent\"", "NOT_FOUND"]);
        let mut command = shell.command(&format!("queue import {tls} secure s"));
        command.envs([("ANABRANCH_QUEUE_USER", "guest"), ("ANABRANCH_QUEUE_PASSWORD", "hunter2")]);
        let refused = Outcome::of(command.spawn().unwrap()).ends_with(1, &["ACCESS_REFUSED"]);
        assert!(!refused.stderr.contains("hunter2"));
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn no_message_is_lost_through_kills_of_both_commands_and_a_restart_of_the_broker() {
        let (mut broker, shell) = (Broker::start(1, ""), Shell::with_stream(4));
        let (node, count) = (&mut broker.nodes[0], if is_long_run() { 100_000 } else { 8000 });
        for words in ["declare in #", "declare out #", &format!("fill in {count}")] {
            pika(node, words);
        }
        shell.run("stream create doubled --partitions 4").succeeds();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let doubling = runtime.block_on(async {
            let client =
                Client::connect(format!("file:{}/anabranch-data", shell.0.path().display()))
                    .await
                    .unwrap();
            let open = async |name| client.stream(name).json::<u64>().open().await.unwrap();
            let group = open("s").await.group("doubler");
            group.map(|number| 2 * *number).publish(&open("doubled").await).exactly_once().spawn()
        });

        let import = format!("queue import {} in s --prefetch 50", amqp(node));
        let export = format!("queue export doubled {} --exchange out", amqp(node));
        let imported = || -> u64 {
            let partitions = shell.json("stream describe s --json")["partitions"].clone();
            partitions.as_array().unwrap().iter().map(|one| one["events"].as_u64().unwrap()).sum()
        };
        let start = || [shell.start(&import), shell.start(&export)];
        for tenths in 1..=3 {
            let _killed = start();
            wait_for("more messages", || imported() > count * tenths / 10);
        }
        let (running, before) = (start(), imported());
        wait_for("more messages", || imported() > before + count / 20);
        node.end(Signal::Kill);
        let before = imported();
        assert!(before < count, "the restart came too late to show anything");
        node.restart();
        let exported_before = length(node, "out");
        wait_for("both to go on", || {
            imported() > before + count / 20 && length(node, "out") > exported_before
        });
        for command in running {
            assert_eq!(command.signal(rustix::process::Signal::TERM).0, Some(0));
        }
        shell.run(&format!("{import} --until-empty")).succeeds();
        runtime.block_on(async { bounded(doubling.caught_up()).await }).unwrap();
        shell.run(&format!("{export} --until-end")).succeeds();

        let taken = pika(node, "take out");
        let numbers = BTreeSet::from_iter(taken.lines().map(|line| line.parse::<u64>().unwrap()));
        assert_eq!(
            (numbers, length(node, "in")),
            ((0..count).map(|number| 2 * number).collect(), 0)
        );
        println!("{count} messages; {} stored, {} exported", imported(), taken.lines().count());
    }
}
