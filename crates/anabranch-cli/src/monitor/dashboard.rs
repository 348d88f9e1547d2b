//! The latest survey, as the page and Prometheus get it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::Instant;

use anabranch::{Client, GroupPartition, GroupSurvey, PartitionInfo, StreamSurvey, Survey};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::history::{LastCommit, Status, Trend};
use crate::commands::{group_to_json, stream_to_json};
use crate::terminal;

pub(super) struct Dashboard {
    backend: String,
    client: OnceLock<Client>,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    metrics: String,
    failures: BTreeSet<String>,
    /// No stream could be read, so `streams` is from an earlier survey.
    is_unreachable: bool,
    surveyed_at: Option<i64>,
    free_bytes: Option<u64>,
    streams: BTreeMap<String, StreamRecord>,
}

#[derive(Default)]
struct StreamRecord {
    trend: Trend,
    view: Value,
    groups: BTreeMap<String, GroupRecord>,
}

#[derive(Default)]
struct GroupRecord {
    trend: Trend,
    last_commits: Vec<LastCommit>,
}

impl Dashboard {
    pub(super) fn new(backend: String) -> Self {
        Self { backend, client: OnceLock::new(), latest: Mutex::default() }
    }

    pub(super) fn connect(&self, client: Client) {
        let _ = self.client.set(client);
    }

    /// Only a stream that is shown may be read.
    pub(super) fn client_for(&self, stream: &str) -> Option<&Client> {
        self.client.get().filter(|_| self.latest.lock().streams.contains_key(stream))
    }

    pub(super) fn metrics(&self) -> String {
        self.latest.lock().metrics.clone()
    }

    pub(super) fn overview(&self) -> Value {
        let latest = self.latest.lock();
        json!({
            "backend": self.backend,
            "surveyed_at": latest.surveyed_at,
            "is_unreachable": latest.is_unreachable,
            "failures": latest.failures,
            "free_bytes": latest.free_bytes,
            "streams": latest.streams.values().map(|stream| &stream.view).collect::<Vec<_>>(),
        })
    }

    pub(super) fn update(&self, survey: &Survey) {
        let failures: BTreeSet<_> = survey.failures().iter().map(ToString::to_string).collect();
        let (metrics, mut latest) = (survey.render_metrics(), self.latest.lock());
        for failure in failures.difference(&latest.failures) {
            terminal::say(format_args!("warning: {failure}"));
        }
        let is_unavailable =
            |failure: &anabranch::Error| failure.kind() == anabranch::ErrorKind::Unavailable;
        latest.is_unreachable =
            survey.streams().is_empty() && survey.failures().iter().any(is_unavailable);
        (latest.metrics, latest.failures) = (metrics, failures);
        if latest.is_unreachable {
            return;
        }
        let moment = (Instant::now(), jiff::Timestamp::now().as_millisecond());
        let mut earlier = std::mem::take(&mut latest.streams);
        for stream in survey.streams() {
            let record = earlier.remove(stream.name()).unwrap_or_default().updated(stream, moment);
            latest.streams.insert(stream.name().into(), record);
        }
        (latest.surveyed_at, latest.free_bytes) = (Some(moment.1), survey.free_bytes());
    }
}

impl StreamRecord {
    fn updated(mut self, stream: &StreamSurvey, (now, at): (Instant, i64)) -> Self {
        let end = stream.info().partitions().iter().map(PartitionInfo::end_offset);
        self.trend.add(now, at, end.fold(0, u64::saturating_add), 0);
        let mut earlier = std::mem::take(&mut self.groups);
        let groups = stream.groups().iter().map(|group| {
            let mut record = earlier.remove(group.name()).unwrap_or_default();
            let view = record.update(stream.name(), group, (now, at));
            self.groups.insert(group.name().into(), record);
            view
        });
        let groups: Value = groups.collect();
        self.view = stream_to_json(stream.name(), stream.info());
        (self.view["groups"], self.view["history"]) = (groups, json!(self.trend.points));
        self
    }
}

impl GroupRecord {
    fn update(&mut self, stream: &str, group: &GroupSurvey, (now, at): (Instant, i64)) -> Value {
        let (partitions, earlier) = (group.partitions(), std::mem::take(&mut self.last_commits));
        let total =
            |of: fn(&GroupPartition) -> u64| partitions.iter().map(of).fold(0, u64::saturating_add);
        // The rate is that of the first step, or each event would count once for each step.
        let position = total(|one| {
            one.committed()
                .filter(|_| one.step().is_none())
                .map_or(0, |offset| offset.saturating_add(1))
        });
        self.trend.add(now, at, position, total(GroupPartition::lag));

        let (mut view, mut worst) =
            (group_to_json(stream, group.name(), partitions), Status::CaughtUp);
        for (index, partition) in partitions.iter().enumerate() {
            let last_commit = LastCommit::after(earlier.get(index).copied(), partition, now);
            let status = self.last_commits.push_mut(last_commit).status(partition, now);
            view["partitions"][index]["status"] = json!(status);
            view["partitions"][index]["dead_letters"] = json!(group.dead_letters()[index]);
            worst = worst.max(status);
        }
        (view["status"], view["history"]) = (json!(worst), json!(self.trend.points));
        view
    }
}
