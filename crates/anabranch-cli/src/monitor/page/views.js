// What the page shows: everything, one stream, or one group.

/** @import { Group, Overview, Sample, Status, Stream } from "./types.js" */
/** @import { Column } from "./parts.js" */

import { chart, sparkline } from "./charts.js";
import { count, duration, moment, rate, size } from "./format.js";
import { badge, bar, card, element, link, row, table, tile } from "./parts.js";

/** @type {Status[]} */
const WORST_FIRST = ["overtaken", "stalled", "behind", "working", "caught-up"];

/** @type {<T>(items: T[], of: (item: T) => number) => number} */
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

/** @type {<T>(items: T[], of: (item: T) => number) => number} */
const most = (items, of) => items.reduce((highest, item) => Math.max(highest, of(item)), 0);

/** @type {(group: Group) => number} */
const lagOf = (group) => sum(group.partitions, (one) => one.lag);

/** @type {(group: Group) => number} */
const secondsBehind = (group) => most(group.partitions, (one) => one.lag_seconds);

/** @type {(group: Group) => number} */
const deadLettersOf = (group) => sum(group.partitions, (one) => one.dead_letters);

/** @type {(group: Group) => boolean} */
const isInTrouble = ({ status }) => status !== "working" && status !== "caught-up";

/** @type {(stream: Stream) => number} */
const eventsOf = (stream) => sum(stream.partitions, (one) => one.events);

/** @type {(stream: Stream) => string} */
const sizeOf = (stream) =>
  size(
    stream.partitions.some((one) => one.bytes === null)
      ? null
      : sum(stream.partitions, (one) => one.bytes ?? 0),
  );

/** How many times the mean a partition holds. @type {(stream: Stream, events: number) => string} */
const skew = (stream, events) =>
  eventsOf(stream) ? `${((events * stream.partitions.length) / eventsOf(stream)).toFixed(2)}×` : "–";

/** @type {(stream: Stream) => string} */
const skewOf = (stream) =>
  skew(
    stream,
    most(stream.partitions, (one) => one.events),
  );

/** @type {(of: Stream | Group) => string} */
const rateOf = (of) => rate(of.history.at(-1)?.rate);

/** @type {(letters: number) => HTMLElement} */
const deadCount = (letters) => element("span", letters ? "bad" : "quiet", count(letters));

/** @type {(groups: Group[]) => HTMLElement} */
function groupsCard(groups) {
  /** @type {(group: Group) => number} */
  const rank = (group) => WORST_FIRST.indexOf(isInTrouble(group) ? group.status : "caught-up");
  /** @type {Column<Group>[]} */
  const columns = [
    { title: "Group", cell: (group) => link(group.stream, group.group) },
    { title: "Stream", cell: (group) => element("span", "quiet", group.stream) },
    { title: "Status", cell: (group) => badge(group.status) },
    { title: "Behind by", cell: (group) => duration(secondsBehind(group)), isNumber: true },
    { title: "Lag", cell: (group) => count(lagOf(group)), isNumber: true },
    {
      title: "",
      cell: (group) => sparkline(group.history, "lag", isInTrouble(group) ? group.status : "quiet"),
    },
    { title: "Rate", cell: rateOf, isNumber: true },
    { title: "", cell: (group) => sparkline(group.history, "rate") },
    { title: "Dead letters", cell: (group) => deadCount(deadLettersOf(group)), isNumber: true },
  ];
  // Healthy groups keep their places, so that rows do not jump under the pointer.
  const sorted = groups.toSorted((one, other) => rank(one) - rank(other));
  return card("Groups", "those in trouble first", table(columns, sorted, "There is no group yet."));
}

/** @type {(overview: Overview) => HTMLElement[]} */
export function everything({ streams, free_bytes }) {
  const groups = streams.flatMap((stream) => stream.groups);
  const troubled = groups.filter(isInTrouble).length;
  /** @type {Column<Stream>[]} */
  const columns = [
    { title: "Stream", cell: (stream) => link(stream.name) },
    { title: "Partitions", cell: (stream) => count(stream.partitions.length), isNumber: true },
    { title: "Events", cell: (stream) => count(eventsOf(stream)), isNumber: true },
    { title: "Size", cell: sizeOf, isNumber: true },
    { title: "Skew", cell: skewOf, isNumber: true },
    { title: "Rate", cell: rateOf, isNumber: true },
    { title: "", cell: (stream) => sparkline(stream.history, "rate") },
  ];
  return [
    row(
      tile("Groups in trouble", element("span", troubled ? "bad" : "", `${troubled} of ${groups.length}`)),
      tile("Furthest behind", duration(most(groups, secondsBehind))),
      tile("Published", rate(sum(streams, (stream) => stream.history.at(-1)?.rate ?? 0))),
      tile("Dead letters", count(sum(groups, deadLettersOf))),
      ...(free_bytes === null ? [] : [tile("Disk free", size(free_bytes))]),
    ),
    groupsCard(groups),
    card(
      "Streams",
      "",
      table(columns, streams, "There is no stream yet. `anabranch stream create` makes one."),
    ),
  ];
}

/** @type {(stream: Stream) => HTMLElement[]} */
export function oneStream(stream) {
  const { partitions, max_bytes, max_age_seconds } = stream;
  const largest = most(partitions, (one) => one.events);
  const limits = [max_bytes && size(max_bytes), max_age_seconds && duration(max_age_seconds)];
  const partitionTable = table(
    [
      { title: "Partition", cell: (one) => String(one.partition) },
      {
        title: "Offsets",
        cell: (one) => (one.events ? `${count(one.first_offset)} to ${count(one.last_offset)}` : "–"),
        isNumber: true,
      },
      { title: "Size", cell: (one) => size(one.bytes), isNumber: true },
      { title: "Skew", cell: (one) => skew(stream, one.events), isNumber: true },
      { title: "", cell: (one) => bar(one.events / largest, "size") },
    ],
    partitions,
    "",
  );
  return [
    row(
      tile("Published", rateOf(stream)),
      tile("Events", count(eventsOf(stream))),
      tile("Size", sizeOf(stream)),
      tile("Skew", skewOf(stream)),
      tile("Retention", limits.filter(Boolean).join(", ") || "None"),
    ),
    row(
      card("Rate", "events published per second", chart(stream.history, "rate", 310)),
      card("Partitions", "skew is a partition's events over the mean", partitionTable),
    ),
    groupsCard(stream.groups),
  ];
}

/**
 * None unless a row is of a step after a repartition.
 * @type {(rows: {step?: string}[]) => Column<{step?: string}>[]}
 */
function stepColumn(rows) {
  const hasSteps = rows.some((one) => one.step !== undefined);
  return hasSteps ? [{ title: "Step", cell: (one) => one.step ?? "(first)" }] : [];
}

/** @type {(group: Group) => HTMLElement[]} */
export function oneGroup(group) {
  const largest = most(group.partitions, (one) => one.lag);
  const partitionTable = table(
    [
      ...stepColumn(group.partitions),
      { title: "Partition", cell: (one) => String(one.partition) },
      { title: "Status", cell: (one) => badge(one.status) },
      { title: "Committed", cell: (one) => count(one.committed), isNumber: true },
      { title: "Behind by", cell: (one) => duration(one.lag_seconds), isNumber: true },
      { title: "Lag", cell: (one) => count(one.lag), isNumber: true },
      { title: "", cell: (one) => bar(one.lag / largest, one.status) },
      { title: "Dead letters", cell: (one) => deadCount(one.dead_letters), isNumber: true },
    ],
    group.partitions,
    "",
  );
  return [
    row(
      tile("Status", badge(group.status)),
      tile("Behind by", duration(secondsBehind(group))),
      tile("Lag", count(lagOf(group))),
      tile("Rate", rateOf(group)),
      tile("Dead letters", count(deadLettersOf(group))),
    ),
    row(
      card("Rate", "events committed per second", chart(group.history, "rate")),
      card("Lag", "events that are not committed", chart(group.history, "lag")),
    ),
    card("Partitions", "", partitionTable),
  ];
}

/** @type {(samples: Sample[] | Error, areDead: boolean) => HTMLElement} */
export function samplesCard(samples, areDead) {
  const [title, aside] = areDead
    ? ["Dead letters", "the first 25, by partition"]
    : ["Recent events", "the newest first"];
  if (samples instanceof Error)
    return card(title, "", element("p", "empty bad", `They cannot be read: ${samples.message}`));
  /** @type {(sample: Sample) => HTMLElement} */
  const content = ({ headers, body, error }) =>
    element(
      "div",
      "",
      ...(error === undefined ? [] : [element("span", "text bad", error)]),
      ...headers.map(([name, value]) => element("span", "text quiet", `${name}: ${value}`)),
      element("span", "text", body),
    );
  /** @type {Column<Sample>[]} */
  const columns = [
    { title: "Stored", cell: (sample) => moment(sample.at) },
    ...stepColumn(samples),
    { title: "Partition", cell: (sample) => String(sample.partition), isNumber: true },
    { title: "Offset", cell: (sample) => String(sample.offset), isNumber: true },
    { title: "Key", cell: ({ key }) => element("span", key === null ? "quiet" : "text", key ?? "none") },
    { title: areDead ? "Error, headers and body" : "Headers and body", cell: content },
  ];
  if (areDead)
    columns.push({ title: "Attempts", cell: (sample) => count(sample.attempts ?? null), isNumber: true });
  return card(title, aside, table(columns, samples, "There are none."));
}
