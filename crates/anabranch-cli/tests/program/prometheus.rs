//! The dashboards and the alerts, on a real Prometheus that scrapes a pipeline and the monitor.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anabranch::{Client, Failure, Handle, Retry};
use anabranch_testkit::broker::{self, Child};
use anabranch_testkit::{Rig, publish, rejecting, run_to_end};
use serde_json::Value;
use tempfile::TempDir;

use crate::monitoring::{Monitor, http};
use crate::shell::{Shell, wait_for};

fn shipped(path: &str) -> String {
    let dashboards = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../dashboards");
    std::fs::read_to_string(dashboards.join(path)).unwrap()
}

struct Prometheus {
    _process: Child,
    _scratch: TempDir,
    address: String,
}

impl Prometheus {
    /// With the shipped files, in which each minute has become a second.
    fn start(member: &str, monitor: &str) -> Self {
        let (scratch, address) =
            (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", broker::free_port()));
        let config = shipped("prometheus/prometheus.yml").replace("10s", "250ms");
        let config = config.replace("127.0.0.1:9464", member).replace("127.0.0.1:9465", monitor);
        let rules = (0..10).fold(shipped("prometheus/alerts.yml"), |rules, digit| {
            rules.replace(&format!("{digit}m"), &format!("{digit}s"))
        });
        std::fs::write(scratch.path().join("prometheus.yml"), config).unwrap();
        std::fs::write(scratch.path().join("alerts.yml"), rules.replace(" * 60", "")).unwrap();
        let mut command = Child::command(Path::new("prometheus"), scratch.path());
        command
            .current_dir(&scratch)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        let prometheus = Self { _process: Child::spawn(command), _scratch: scratch, address };
        wait_for("Prometheus", || {
            let ready = http().get(format!("http://{}/-/ready", prometheus.address)).call();
            ready.is_ok_and(|response| response.status() == 200)
        });
        prometheus
    }

    fn ask(&self, path: &str, parameter: (&str, &str)) -> Value {
        let request = http()
            .get(format!("http://{}/api/v1/{path}", self.address))
            .query(parameter.0, parameter.1);
        let answer = request.call().unwrap().body_mut().read_to_string().unwrap();
        let mut answer: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(answer["status"], "success", "{}: {answer}", parameter.1);
        answer["data"].take()
    }

    fn values(&self, query: &str) -> Vec<f64> {
        let series = self.ask("query", ("query", query))["result"].take();
        let values =
            list(&series).iter().map(|one| one["value"][1].as_str().unwrap().parse().unwrap());
        values.filter(|value: &f64| value.is_finite()).collect()
    }

    /// Each as its name and its group.
    fn firing(&self, stream: &str) -> BTreeSet<String> {
        let query = format!("ALERTS{{alertstate=\"firing\", stream=~\"{stream}.*\"}}");
        let series = self.ask("query", ("query", &query))["result"].take();
        let name = |labels: &Value| {
            ["alertname", "group"].map(|label| labels[label].as_str().unwrap()).join(" ")
        };
        list(&series).iter().map(|one| name(&one["metric"])).collect()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// As Grafana fills the variables in.
fn filled(query: &Value, stream: &str, group: &str) -> String {
    query
        .as_str()
        .unwrap()
        .replace("$stream", stream)
        .replace("$group", group)
        .replace("$__rate_interval", "5s")
}

/// On the busy stream, a group that works through failures and one whose members are all dead. On
/// the quiet one, a group that is stuck and one that is parked.
async fn start_groups(client: &Client, busy: &str, quiet: &str) -> Vec<Handle> {
    let create = async |name, partitions| {
        client.stream(name).partitions(partitions).json().create().await.unwrap()
    };
    let (busy, quiet) = (create(busy, 2).await, create(quiet, 1).await);
    run_to_end(&busy, "abandoned").await;
    publish(&quiet, 0..7).await;
    let pipeline = busy.group("billing").retry(Retry::fixed(Duration::ZERO)).dead_letters();
    let flaky = pipeline.try_map(|event| match *event % 10 {
        0 => Err(Failure::reject("bad")),
        1 if event.attempt() == 1 => Err("busy".into()),
        _ => Ok(*event),
    });
    let members = vec![
        flaky
            .repartition("by-parity", |number| [(**number % 2) as u8])
            .in_time_order(Duration::ZERO)
            .process(|last: &mut Option<u64>, event, context| context.emit(last.replace(*event)))
            .on_timer(|_, _, _| {})
            .for_each(async |_| Ok(()))
            .spawn(),
        quiet.group("stuck").for_each(|_| std::future::pending()).spawn(),
        quiet.group("parked").try_map(rejecting(&[2])).for_each(async |_| Ok(())).spawn(),
    ];
    members[0].ready().await.unwrap();
    let view = busy.view::<u64>("billing").step("by-parity").await.unwrap();
    let producer = busy.producer().await.unwrap();
    tokio::spawn(async move {
        let _view = view;
        let mut ticks = tokio::time::interval(Duration::from_millis(10));
        for value in 0..20_000_u64 {
            ticks.tick().await;
            producer.send(value.to_le_bytes(), &value).await.unwrap();
        }
    });
    members
}

fn check_panels(prometheus: &Prometheus, stream: &str, lacks: &[&str]) {
    for file in ["overview", "group"] {
        let dashboard: Value =
            serde_json::from_str(&shipped(&format!("grafana/dashboards/{file}.json"))).unwrap();
        for panel in list(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row") {
            assert!(panel["description"].is_string() && !list(&panel["targets"]).is_empty());
            for query in list(&panel["targets"])
                .iter()
                .map(|target| filled(&target["expr"], stream, "billing"))
            {
                let is_lacking = lacks.iter().any(|metric| query.contains(metric));
                wait_for(&query, || prometheus.values(&query).is_empty() == is_lacking);
            }
        }
        for variable in
            list(&dashboard["templating"]["list"]).iter().filter(|one| one["type"] == "query")
        {
            let query = filled(&variable["query"], stream, "");
            let (series, label) =
                query["label_values(".len()..query.len() - 1].rsplit_once(", ").unwrap();
            let choices = prometheus.ask(&format!("label/{label}/values"), ("match[]", series));
            assert!(
                list(&choices).contains(&if label == "stream" { stream } else { "billing" }.into())
            );
            assert!(!choices.to_string().contains('~'), "{choices}");
        }
    }
}

/// The member and the monitor both report it.
fn check_lag_counts_once(prometheus: &Prometheus, stream: &str, lag: u64) {
    let reports = format!("anabranch_lag_events{{stream=\"{stream}\", group=\"stuck\"}}");
    wait_for(&reports, || prometheus.values(&reports) == [lag as f64; 2]);
    for file in ["overview", "group"] {
        let dashboard: Value =
            serde_json::from_str(&shipped(&format!("grafana/dashboards/{file}.json"))).unwrap();
        let targets = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
        let queries = targets.map(|target| filled(&target["expr"], stream, "stuck"));
        let of_lag = queries
            .filter(|query| query.contains("lag_events") && !query.contains("partition_active"));
        assert_eq!(
            Vec::from_iter(of_lag.map(|query| prometheus.values(&query))),
            [[lag as f64]; 3]
        );
    }
}

fn lint(address: &str) {
    let page = http()
        .get(format!("http://{address}/metrics"))
        .call()
        .unwrap()
        .body_mut()
        .read_to_string()
        .unwrap();
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success() && page.contains("anabranch_lag_seconds{"));
}

/// `lacks` are the metrics that this backend does not have.
fn check_everything(shell: &Shell, url: &str, busy: &str, quiet: &str, lacks: &[&str]) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (client, _members, member, stuck_lag) = runtime.block_on(async {
        let client = Client::connect(url).await.unwrap();
        let (members, address) =
            (start_groups(&client, busy, quiet).await, client.metrics().serve("127.0.0.1:0").await);
        members[1].ready().await.unwrap();
        let stuck =
            client.stream(quiet).open().await.unwrap().describe_group("stuck").await.unwrap();
        (client, members, address.unwrap().to_string(), stuck[0].lag())
    });
    let monitor = Monitor::start(shell, &format!("--url {url}"));
    let prometheus = Prometheus::start(&member, &monitor.address);
    check_panels(&prometheus, busy, lacks);
    check_lag_counts_once(&prometheus, quiet, stuck_lag);
    [&member, &monitor.address].into_iter().for_each(|address| lint(address));

    let wanted = [
        "AnabranchDeadLetterRun billing",
        "AnabranchLagGrowing abandoned",
        "AnabranchPartitionHasNoOwner abandoned",
        "AnabranchPartitionParked parked",
        "AnabranchPartitionStuck stuck",
    ];
    wait_for("the alerts", || prometheus.firing(busy).iter().eq(wanted));
    let groups = prometheus.ask("rules", ("type", "alert"))["groups"].take();
    let rules = list(&groups[0]["rules"]);
    assert!(rules.len() == 10 && rules.iter().all(|rule| rule["health"] == "ok"), "{groups}");

    shell.run(&format!("group delete {busy} abandoned --yes --url {url}")).succeeds();
    wait_for("its alerts to end", || {
        !prometheus.firing(busy).iter().any(|alert| alert.ends_with("abandoned"))
    });
    drop(client);
}

#[test]
#[ignore = "needs Prometheus"]
fn every_panel_has_data_and_the_right_alerts_fire_on_the_embedded_log() {
    let shell = Shell::new();
    let url = format!("file:{}", shell.0.path().display());
    check_everything(&shell, &url, "orders", "orders-quiet", &["reconnects"]);
}

#[test]
#[ignore = "needs Prometheus and RabbitMQ"]
fn every_panel_has_data_and_the_right_alerts_fire_on_rabbitmq() {
    let url = broker::shared_url();
    let busy = Rig::on_rabbitmq(&url);
    check_everything(
        &Shell::new(),
        &url,
        busy.name(),
        busy.sibling().name(),
        &["log_bytes", "disk_free_bytes"],
    );
}

#[test]
#[ignore = "needs Prometheus"]
fn the_configuration_is_valid_and_the_rules_pass_their_tests() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../dashboards/prometheus");
    for words in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]] {
        let output = Command::new("promtool").args(words).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
