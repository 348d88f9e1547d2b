// A pipeline's inputs and steps as a tree, and looking a key up in their state.

/** @import { Figures, Group, KeyState, Step } from "./types.js" */
/** @import { Column } from "./parts.js" */

import { command } from "./commands.js";
import { load } from "./data.js";
import { count, counted, moment, size, sum } from "./format.js";
import { card, element, form, link, missing, note, table, userText } from "./parts.js";

/** @type {(step: Step | undefined) => string} */
const nameOf = (step) => step?.name ?? "the first step";

/** @type {(step: Step, figures: Figures, steps: Step[]) => string} */
function slowest({ feeders }, { slowest_partition, is_slowest_on_the_right }, steps) {
  if (slowest_partition === null) return "–";
  const feeder = feeders[is_slowest_on_the_right ? 1 : 0];
  return `partition ${slowest_partition}${feeder === undefined ? "" : ` of ${nameOf(steps[feeder])}`}`;
}

/** @type {(group: Group, step: Step, steps: Step[]) => HTMLElement} */
function box(group, step, steps) {
  const { name, input, figures } = step;
  const lag = sum(group.partitions, (one) => ((one.step ?? null) === name ? one.lag : 0));
  /** @type {[string, string | HTMLElement][]} */
  const facts = [["Lag", count(lag)]];
  if (input !== null) facts.unshift(["Reads", link(input)]);
  if (!figures) facts.push(["Time and state", "unknown"]);
  if (figures && figures.late_events !== null) {
    facts.push(["Watermark", figures.watermark === null ? "none yet" : moment(figures.watermark)]);
    facts.push(["Held back by", slowest(step, figures, steps)]);
    facts.push([
      "Late events",
      element("span", figures.late_events ? "bad" : "", count(figures.late_events)),
    ]);
  }
  if (figures && figures.state_keys !== null)
    facts.push(["State", `${counted(figures.state_keys, "key")}, ${size(figures.state_bytes)}`]);
  const list = facts.flatMap(([term, value]) => [element("dt", "", term), element("dd", "", value)]);
  return element("div", "step", element("h3", "", name ?? "First step"), element("dl", "", ...list));
}

/** A step, after all that feed it. @type {(group: Group, steps: Step[], index: number) => HTMLElement} */
function branch(group, steps, index) {
  const step = steps[index];
  const feeders = step?.feeders.map((feeder) => branch(group, steps, feeder)) ?? [];
  const before = feeders.length > 0 ? [element("div", "feeders", ...feeders)] : [];
  return element("div", "branch", ...before, ...(step ? [box(group, step, steps)] : []));
}

/** @type {(group: Group, key: string, step: string | null) => HTMLElement[]} */
function stateOfKey({ stream, group }, key, step) {
  const state = load("state", { stream, group, step, key }, null);
  const listing = command("state list", [stream, group], { step, key });
  if (!state || state instanceof Error) return [missing(state), ...(state ? [listing] : [])];
  /** @type {Column<KeyState["entries"][number]>[]} */
  const columns = [
    { title: "Partition", cell: (entry) => String(entry.partition) },
    { title: "Window", cell: (entry) => entry.window?.map(moment).join(" to ") ?? "–" },
    { title: "Value, as of the last checkpoint", cell: (entry) => userText(entry.value), className: "body" },
  ];
  return [
    table(columns, state.entries, "This key has no state."),
    ...(state.has_more ? [note("There are more:"), listing] : []),
  ];
}

/** @type {(group: Group, steps: Step[] | Error | undefined, place: URLSearchParams) => HTMLElement} */
export function pipelineCard(group, steps, place) {
  const known = Array.isArray(steps) ? steps : [];
  const [key, lastWithState] = [
    place.get("key"),
    known.findLast((step) => step.figures?.state_keys !== null),
  ];
  /** @type {Parameters<typeof form>[1]} */
  const fields = [["key", "Key", key]];
  if (known.length > 1)
    fields.unshift([
      "step",
      "Step",
      key === null ? (lastWithState?.name ?? "") : place.get("step"),
      "the first",
    ]);
  return card(
    "Pipeline",
    "late events count from when each owner gained its partition",
    element(
      "div",
      "pipeline",
      known.length > 0
        ? branch(group, known, known.length - 1)
        : missing(steps instanceof Error ? steps : undefined),
    ),
    ...(lastWithState
      ? [form({ stream: group.stream, group: group.group }, fields, "Look up its state")]
      : []),
    ...(key === null ? [] : stateOfKey(group, key, place.get("step"))),
  );
}
