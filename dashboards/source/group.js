import { dashboard, graph, heading, stat, table, variable } from "./panels.js";
import { finished, gauge, percentiles, published, rate, unowned } from "./queries.js";

const STREAM = 'stream="$stream"';
const GROUP = `${STREAM}, group="$group"`;
const PARTITION = "partition {{partition}}";

/** @type {(name: string) => string} */
const perPartition = (name) => `max by (partition) (anabranch_${name}{${GROUP}})`;

const arriving = published(STREAM, "partition");
const owners = `max by (partition, instance) (anabranch_partition_active{${GROUP}}) == 1`;
const retries = rate("retries", GROUP, "partition");

const glance = [
  stat(
    { title: "Behind by", unit: "s", description: "The age of the oldest unfinished event." },
    `max(${gauge("lag_seconds", GROUP)})`,
    120,
  ),
  stat(
    {
      title: "Lag",
      unit: "short",
      description: "Stored and not finished. On RabbitMQ it is an upper bound.",
    },
    `sum(${gauge("lag_events", GROUP)})`,
  ),
  stat(
    { title: "Finished", unit: "ops", description: "Events per second, whatever the outcome." },
    finished(GROUP, "group"),
  ),
  stat(
    {
      title: "Skew",
      unit: "percentunit",
      description: "The busiest partition's rate over the mean. Far above 100%, a few keys are hot.",
    },
    `max(${arriving}) / (avg(${arriving}) > 0)`,
    2,
  ),
  stat(
    { title: "Parked", unit: "short", description: "Partitions that a failure has stopped." },
    `sum(${gauge("partition_parked", GROUP)})`,
    1,
  ),
  stat(
    { title: "No owner", unit: "short", description: "Partitions that no scraped member holds." },
    `sum(${unowned(GROUP)})`,
    1,
  ),
];

const partitions = table(
  { title: "Partitions", description: "Where each partition stands, and which scraped member holds it." },
  { partition: "Partition", instance: "Owner" },
  [
    { title: "Behind by", unit: "s", expr: perPartition("lag_seconds"), alarmAt: 120 },
    { title: "Lag", unit: "short", expr: perPartition("lag_events") },
    { title: "Committed", unit: "none", expr: perPartition("committed_offset") },
    {
      title: "In flight",
      unit: "short",
      expr: `(${owners}) * on (partition, instance) anabranch_in_flight_events{${GROUP}}`,
    },
    { title: "Retries", unit: "ops", expr: retries },
    { title: "Parked", unit: "bool_yes_no", expr: perPartition("partition_parked"), alarmAt: 1 },
    { title: "Dead letters", unit: "short", expr: perPartition("dead_letters"), alarmAt: 1 },
  ],
);

const flow = [
  [
    graph(
      {
        title: "Lag in time",
        unit: "s",
        description: "The age of each partition's oldest unfinished event.",
      },
      { [PARTITION]: perPartition("lag_seconds") },
    ),
    graph(
      { title: "Lag in events", unit: "short", description: "Stored and not finished." },
      { [PARTITION]: perPartition("lag_events") },
    ),
  ],
  [
    graph(
      {
        title: "Skew",
        unit: "percentunit",
        description: "Each partition's rate of new events over the mean.",
      },
      { [PARTITION]: `(${arriving}) / scalar(avg(${arriving}) > 0)` },
    ),
    graph(
      { title: "Outcomes", unit: "ops", description: "What has become of the finished events." },
      { "{{outcome}}": rate("processed_events", GROUP, "outcome") },
    ),
  ],
  [
    graph(
      { title: "Owners", unit: "short", description: "How many partitions each member holds." },
      { "{{instance}}": `sum by (instance) (anabranch_partition_active{${GROUP}})` },
    ),
    graph(
      {
        title: "Hand-overs",
        unit: "ops",
        description:
          "How often a member gains the partition. A steady rate means that members keep restarting.",
      },
      { [PARTITION]: rate("handovers", GROUP, "partition") },
    ),
  ],
];

const failures = [
  graph(
    { title: "Retries", unit: "ops", description: "Attempts at an event after its first." },
    { [PARTITION]: retries },
  ),
  graph(
    { title: "New dead letters", unit: "ops", description: "Events that are being set aside." },
    { [PARTITION]: rate("processed_events", `${GROUP}, outcome="dead_letter"`, "partition") },
  ),
  graph(
    {
      title: "Latency",
      unit: "s",
      description: "To finishing an event, from decoding it and from storing it. It is sampled.",
    },
    {
      ...percentiles("handler", GROUP, "group", "handler"),
      ...percentiles("end_to_end", GROUP, "group", "end to end"),
    },
  ),
];

const state = [
  graph(
    { title: "Keys", unit: "short", description: "Keys that have state or open windows." },
    { [PARTITION]: perPartition("state_keys") },
  ),
  graph(
    {
      title: "State size",
      unit: "bytes",
      description: "What snapshots would take, and what the last checkpoints took.",
    },
    {
      snapshots: `sum(${gauge("state_bytes", GROUP)})`,
      checkpoints: `sum(${gauge("checkpoint_bytes", GROUP)})`,
    },
  ),
  graph(
    {
      title: "Checkpoint and restore time",
      unit: "s",
      description: "How long checkpoints hold a partition up, and the longest of the last restores.",
    },
    {
      ...percentiles("checkpoint", GROUP, "group", "checkpoint"),
      restore: `max(anabranch_restore_seconds{${GROUP}})`,
    },
  ),
];

export default dashboard(
  {
    uid: "anabranch-group",
    title: "anabranch: one group",
    description: "A group's lag, skew, owners, failures and state, partition by partition.",
  },
  [
    variable("stream", "anabranch_lag_events", false),
    variable("group", `anabranch_lag_events{${STREAM}}`, false),
  ],
  [glance, [partitions], ...flow, [heading("Failures and latency")], failures, [heading("State")], state],
);
