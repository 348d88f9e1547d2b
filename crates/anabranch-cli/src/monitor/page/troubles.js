// Why a group is held up, and the command that mends that.

/** @import { Group, Member, Step, Trouble } from "./types.js" */
/** @typedef {{ title: string, details: Node[], isUrgent: boolean }} Finding */

import { command } from "./commands.js";
import { every, load } from "./data.js";
import { counted, sum } from "./format.js";
import { card, element, linkTo, missing, note, userText } from "./parts.js";

const REFRESH_MILLIS = 2000;

/** A member may have died since. */
const MAX_AGE_MILLIS = 8000;

const MOST_PARTITIONS = 5;

const NO_STATUS =
  "No owner has left a status. A member that is suspended, of an older release or of another client leaves none, so look at its log.";

/** What a group's members say. @type {(group: Group) => Step[] | Error | undefined} */
export const stepsOf = ({ stream, group }) =>
  load("steps", { stream, group }, every(REFRESH_MILLIS), MAX_AGE_MILLIS);

/** @type {(member: Member) => string} */
export const memberName = ({ host, process }) => `${host}:${process}`;

/** @type {(group: Group, step: Step, member: Member, trouble: Trouble) => Finding} */
function ofPartition({ stream, group }, step, member, { partition, kind, offset, error, remedy }) {
  const place = `Partition ${partition}${step.name === null ? "" : ` of ${step.name}`}`;
  const event =
    step.input === null || offset === null
      ? []
      : [" ", linkTo("Show the event", { stream: step.input, partition, offset })];
  const details = [
    userText(error || "Its member's log says why.", "bad"),
    note(`Its owner is ${memberName(member)}.`, ...event),
  ];
  if (remedy === "verify")
    details.push(note("Find the damage:"), command("stream verify", [step.input ?? stream]));
  else if (remedy) {
    const advice =
      remedy === "skip"
        ? "Mend the cause, or set the event aside as a dead letter:"
        : "If its handler hangs, run this and restart the member:";
    details.push(
      note(advice),
      command("group skip", [stream, group], { step: step.name, partition, offset }),
    );
  }
  return {
    title: `${place} is ${kind}${offset === null ? "" : ` at offset ${offset}`}`,
    details,
    isUrgent: true,
  };
}

/** Stalled partitions of which no member tells a cause. @type {(group: Group, step: Step) => Finding[]} */
function ofSilentStalls(group, { name, members, has_members }) {
  const told = members.flatMap((member) => member.troubles.map(({ partition }) => partition));
  const stalled = group.partitions.filter(
    (one) => (one.step ?? null) === name && one.status === "stalled" && !told.includes(one.partition),
  );
  if (stalled.length === 0) return [];
  let cause = NO_STATUS;
  if (has_members === false) cause = "No member runs this step.";
  else if (stalled.every((one) => members.some(({ partitions }) => partitions.includes(one.partition))))
    cause =
      "Their owners report no failure. They may be paused, or waiting for a later step or a slower partition.";
  const title = `${counted(stalled.length, "partition")}${name === null ? "" : ` of ${name}`} stalled for an unknown cause`;
  return [{ title, details: [note(cause)], isUrgent: true }];
}

/** @type {(group: Group, steps: Step[]) => Finding[]} */
function ofMembers(group, steps) {
  const order = ["parked", "stuck", "retrying"];
  const troubles = steps
    .flatMap((step) =>
      step.members.flatMap((member) => member.troubles.map((trouble) => ({ step, member, trouble }))),
    )
    .toSorted((one, other) => order.indexOf(one.trouble.kind) - order.indexOf(other.trouble.kind));
  const findings = troubles
    .slice(0, MOST_PARTITIONS)
    .map(({ step, member, trouble }) => ofPartition(group, step, member, trouble));
  if (troubles.length > MOST_PARTITIONS) {
    const title = `${counted(troubles.length - MOST_PARTITIONS, "more partition")} in trouble`;
    findings.push({
      title,
      details: [command("group describe", [group.stream, group.group])],
      isUrgent: true,
    });
  }
  if (steps.every((step) => step.has_members === false) && group.status !== "caught-up") {
    const advice = note(
      "Start one. To pass over what waits instead, this shows what a reset would do, and --yes does it:",
    );
    findings.push({
      title: "No member is running",
      details: [advice, command("group reset", [group.stream, group.group], { to: "next" })],
      isUrgent: true,
    });
  } else {
    findings.push(...steps.flatMap((step) => ofSilentStalls(group, step)));
  }
  return findings;
}

/** @type {(group: Group, steps: Step[]) => Finding[]} */
function ofDeadLetters({ stream, group, partitions }, steps) {
  const [letters, ordered] = [
    sum(partitions, (one) => one.dead_letters),
    sum(steps, (step) => step.waiting_for_redrive),
  ];
  /** @type {Finding[]} */
  const findings = [];
  if (letters > 0 && ordered > 0) {
    const when = steps.every((step) => step.has_members === false)
      ? "It begins when a member starts."
      : "Each partition's owner first finishes the events that it has started.";
    findings.push({
      title: `A redrive of ${counted(ordered, "dead letter")} is waiting`,
      details: [note(when)],
      isUrgent: false,
    });
  }
  if (letters > ordered) {
    const details = [
      note("Once the cause is mended, send them back to this group:"),
      command("dead-letters redrive", [stream, group]),
    ];
    findings.push({
      title: `${counted(letters - ordered, "dead letter")} to deal with`,
      details,
      isUrgent: false,
    });
  }
  return findings;
}

/** The worst first. @type {(group: Group, answer: Step[] | Error | undefined) => Finding[]} */
export function findings(group, answer) {
  const steps = Array.isArray(answer) ? answer : [];
  const all = [...(steps.length > 0 ? ofMembers(group, steps) : []), ...ofDeadLetters(group, steps)];
  const lost = sum(group.partitions, (one) => one.overtaken_by);
  if (lost > 0) {
    const advice = note(
      "A member goes on at the oldest event that is left. To lose no more, raise the stream's limits, which this shows:",
    );
    all.unshift({
      title: `Retention has removed ${counted(lost, "unread event")}`,
      details: [advice, command("stream describe", [group.stream])],
      isUrgent: true,
    });
  }
  return all;
}

/** @type {(group: Group, steps: Step[]) => string} */
function whyBehind({ partitions }, steps) {
  const areOwnersKnown = partitions.every(
    ({ step = null, partition, lag }) =>
      lag === 0 ||
      steps.find(({ name }) => name === step)?.members.some((one) => one.partitions.includes(partition)),
  );
  return areOwnersKnown
    ? "Nothing is failing, but events have come faster than it handles them."
    : `It is behind. ${NO_STATUS}`;
}

/** @type {(group: Group, steps: Step[] | Error | undefined) => HTMLElement} */
export function troublesCard(group, steps) {
  const items = findings(group, steps).map(({ title, details, isUrgent }) =>
    element("div", "finding", element("h3", isUrgent ? "bad" : "", title), ...details),
  );
  if (!Array.isArray(steps))
    items.push(missing(steps && new Error(`The members' statuses cannot be read: ${steps.message}`)));
  else if (items.length === 0)
    items.push(note(group.status === "behind" ? whyBehind(group, steps) : "Nothing."));
  return card("What needs a look", "", ...items);
}
