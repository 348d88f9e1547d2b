import { dashboard, graph, heading, stat, table, variable } from "./panels.js";
import { finished, gauge, percentiles, published, rate, unowned } from "./queries.js";

const STREAMS = 'stream=~"$stream"';
const GROUPS = `${STREAMS}, group=~"$group"`;
const BY_GROUP = "stream, group";
const GROUP_NAME = "{{stream}} / {{group}}";
const BY_STEP = `${BY_GROUP}, step`;
const STEP_NAME = `${GROUP_NAME} {{step}}`;

/** @type {(how: string, expr: string) => string} */
const perGroup = (how, expr) => `${how} by (${BY_GROUP}) (${expr})`;

const lag = gauge("lag_events", GROUPS);
const behind = gauge("lag_seconds", GROUPS);
const parked = gauge("partition_parked", GROUPS);
const deadLetters = gauge("dead_letters", GROUPS);

const glance = [
  stat(
    { title: "Furthest behind", unit: "s", description: "The age of the oldest unfinished event." },
    `max(${behind})`,
    120,
  ),
  stat(
    { title: "Lag", unit: "short", description: "Unfinished events, over all groups and their steps." },
    `sum(${lag})`,
  ),
  stat(
    { title: "Published", unit: "ops", description: "Events stored per second." },
    `sum(${published(STREAMS, "stream")})`,
  ),
  stat(
    { title: "Parked", unit: "short", description: "Partitions that a failure has stopped." },
    `sum(${parked})`,
    1,
  ),
  stat(
    { title: "No owner", unit: "short", description: "Partitions that no scraped member holds." },
    `sum(${unowned(GROUPS)})`,
    1,
  ),
  stat(
    {
      title: "Dead letters",
      unit: "short",
      description: "Those that wait to be redriven. It needs the monitor.",
    },
    `sum(${deadLetters})`,
    1,
  ),
];

const groups = table(
  {
    title: "Groups",
    description:
      "Which group is behind, by how long, and why. Click one to see its partitions. Finished counts the first step, and the other columns cover all steps.",
  },
  { stream: "Stream", group: "Group" },
  [
    { title: "Behind by", unit: "s", expr: perGroup("max", behind), alarmAt: 120 },
    { title: "Lag", unit: "short", expr: perGroup("sum", lag) },
    { title: "Finished", unit: "ops", expr: finished(GROUPS, BY_GROUP) },
    { title: "Retries", unit: "ops", expr: rate("retries", GROUPS, BY_GROUP) },
    { title: "Parked", unit: "short", expr: perGroup("sum", parked), alarmAt: 1 },
    { title: "No owner", unit: "short", expr: perGroup("sum", unowned(GROUPS)), alarmAt: 1 },
    { title: "Dead letters", unit: "short", expr: perGroup("sum", deadLetters), alarmAt: 1 },
  ],
  {
    Group:
      "/d/anabranch-group?${datasource:queryparam}&var-stream=${__data.fields.Stream}&var-group=${__data.fields.Group}&${__url_time_range}",
  },
);

const flow = [
  [
    graph(
      { title: "Lag in time", unit: "s", description: "The age of each group's oldest unfinished event." },
      { [GROUP_NAME]: perGroup("max", behind) },
    ),
    graph(
      {
        title: "Lag in events",
        unit: "short",
        description: "Stored and not finished, over all steps. On RabbitMQ it is an upper bound.",
      },
      { [GROUP_NAME]: perGroup("sum", lag) },
    ),
  ],
  [
    graph(
      { title: "Published", unit: "ops", description: "Events stored per second." },
      { "{{stream}}": published(STREAMS, "stream") },
    ),
    graph(
      {
        title: "Finished",
        unit: "ops",
        description: "Events per second that each group's first step is done with, whatever the outcome.",
      },
      { [GROUP_NAME]: finished(GROUPS, BY_GROUP) },
    ),
  ],
];

const errors = [
  graph(
    {
      title: "Failures in groups",
      unit: "ops",
      description: "Retries, new dead letters, and offsets that were removed before they were read.",
    },
    {
      [`${STEP_NAME} retries`]: rate("retries", GROUPS, BY_STEP),
      [`${STEP_NAME} dead letters`]: rate("processed_events", `${GROUPS}, outcome="dead_letter"`, BY_STEP),
      [`${STEP_NAME} lost to retention`]: rate("retention_skipped", GROUPS, BY_STEP),
    },
  ),
  graph(
    {
      title: "Failures in publishing",
      unit: "ops",
      description:
        "Sends that failed or whose outcome is unknown, and connections to RabbitMQ that were replaced.",
    },
    {
      "{{stream}} failed sends": rate("publish_errors", STREAMS, "stream"),
      "{{instance}} reconnects": rate("reconnects", "", "instance"),
    },
  ),
];

const latency = [
  graph(
    { title: "Confirm", unit: "s", description: "From a batch's first send to its confirm." },
    percentiles("confirm", STREAMS, "stream", "{{stream}}"),
  ),
  graph(
    {
      title: "Handler",
      unit: "s",
      description: "From decoding an event to finishing it, sampled in each step.",
    },
    percentiles("handler", GROUPS, BY_STEP, STEP_NAME),
  ),
  graph(
    {
      title: "End to end",
      unit: "s",
      description: "From storing an event to finishing it, sampled in each step.",
    },
    percentiles("end_to_end", GROUPS, BY_STEP, STEP_NAME),
  ),
];

const disk = [
  graph(
    { title: "Stream size", unit: "bytes", description: "What each stream takes on the embedded log." },
    { "{{stream}}": `sum by (stream) (${gauge("log_bytes", STREAMS)})` },
  ),
  graph(
    {
      title: "Disk free",
      unit: "bytes",
      description: "Under the embedded log. Appends stop at 64 MiB, or at min_free.",
    },
    {
      "{{host}}":
        'min by (host) (label_replace(anabranch_disk_free_bytes, "host", "$1", "instance", "(.*):.*"))',
    },
  ),
];

export default dashboard(
  {
    uid: "anabranch-overview",
    title: "anabranch: overview",
    description: "Rates, lag, errors, latency and disk, for all streams and groups.",
  },
  [
    variable(
      "stream",
      '{__name__=~"anabranch_(lag_events|end_offset|published_events_total)", stream!~".*~.*"}',
      true,
    ),
    variable("group", `anabranch_lag_events{${STREAMS}}`, true),
  ],
  [
    glance,
    [groups],
    ...flow,
    [heading("Errors")],
    errors,
    [heading("Latency")],
    latency,
    [heading("Disk")],
    disk,
  ],
);
