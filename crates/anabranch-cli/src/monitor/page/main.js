// Fetching, and keeping the page up to date.

/** @import { Overview, Sample } from "./types.js" */

import { clock } from "./format.js";
import { card, element, link, update } from "./parts.js";
import { everything, oneGroup, oneStream, samplesCard } from "./views.js";

const PAUSE_MILLIS = 1000;
const TIME_LIMIT_MILLIS = 15_000;

/** @type {Overview | undefined} */
let overview;
/** What the shown samples were fetched for. They are read again only when that changes. */
let sampledVersion = "";
let isSampling = false;

/** @type {(path: string) => Promise<unknown>} */
async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIME_LIMIT_MILLIS) });
  if (!response.ok) throw new Error(await response.text());
  /** @type {unknown} */
  const answer = await response.json();
  return answer;
}

/** It leaves alone what is selected for copying. @type {(id: string, ...content: Node[]) => void} */
function show(id, ...content) {
  const [region, selection] = [document.getElementById(id), getSelection()];
  if (region && !(selection?.type === "Range" && region.contains(selection.anchorNode)))
    update(region, content);
}

/** @type {(title: string, ...lines: string[]) => HTMLElement} */
const notice = (title, ...lines) =>
  element("div", "notice", element("strong", "", title), ...lines.map((line) => element("div", "", line)));

/** @type {(isMonitorAway: boolean) => void} */
function showNotices(isMonitorAway) {
  const { failures = [], is_unreachable = false, surveyed_at = null } = overview ?? {};
  const age = surveyed_at === null ? [] : [`What is shown is from ${clock(surveyed_at)}.`];
  if (isMonitorAway) show("notices", notice("The monitor does not answer", ...age));
  else if (is_unreachable) show("notices", notice("The backend is unreachable", ...failures, ...age));
  else if (failures.length > 0) show("notices", notice("Not everything can be read", ...failures));
  else show("notices");
  document.body.classList.toggle("stale", isMonitorAway || is_unreachable);
}

/** @type {(place: URLSearchParams, version: string) => Promise<void>} */
async function showSamples(place, version) {
  const wanted = `${place.toString()} ${version}`;
  if (isSampling || wanted === sampledVersion) return;
  const { hash } = location;
  isSampling = true;
  const samples = await get(`data/samples?${place.toString()}`).then(
    (found) => /** @type {Sample[]} */ (found),
    (/** @type {unknown} */ error) => (error instanceof Error ? error : new Error(String(error))),
  );
  isSampling = false;
  if (hash !== location.hash) return;
  sampledVersion = samples instanceof Error ? "" : wanted;
  show("samples", samplesCard(samples, place.has("group")));
}

function render() {
  if (!overview) return;
  const place = new URLSearchParams(location.hash.slice(1));
  const [streamName, groupName] = [place.get("stream"), place.get("group")];
  const stream = overview.streams.find(({ name }) => name === streamName);
  const group = stream?.groups.find((one) => one.group === groupName);
  const trail =
    streamName === null
      ? []
      : [link(streamName), ...(groupName === null ? [] : [link(streamName, groupName)])];
  document.title = [groupName, streamName, "anabranch"].filter(Boolean).join(" · ");
  show("trail", ...trail);
  show("source", element("span", "", overview.backend));

  if (overview.surveyed_at === null) {
    show("view");
  } else if (streamName === null) {
    show("view", ...everything(overview));
  } else if (group) {
    show("view", ...oneGroup(group));
    void showSamples(place, group.partitions.map((one) => one.dead_letters).join());
  } else if (stream && groupName === null) {
    show("view", ...oneStream(stream));
    void showSamples(place, stream.partitions.map((one) => one.last_offset).join());
  } else {
    show("view", card("Not found", "", element("p", "empty", "It has been deleted, or cannot be read.")));
    show("samples");
  }
}

async function refresh() {
  try {
    overview = /** @type {Overview} */ (await get("data/overview"));
    showNotices(false);
  } catch {
    showNotices(true);
  }
  setTimeout(() => void refresh(), PAUSE_MILLIS);
  render();
}

addEventListener("hashchange", () => {
  getSelection()?.removeAllRanges();
  sampledVersion = "";
  show("samples");
  render();
});
await refresh();
