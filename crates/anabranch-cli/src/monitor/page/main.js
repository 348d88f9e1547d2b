// Keeping the page up to date. Where the reader is, with any search, is in the fragment of its address.

/** @import { Overview } from "./types.js" */

import { setCommandUrl } from "./commands.js";
import { answers, forgetSearches, forgetUnused, get, query } from "./data.js";
import { toggleWhole } from "./events.js";
import { oneGroup } from "./group.js";
import { age, notices } from "./header.js";
import { everything } from "./overview.js";
import { card, element, link, note, update } from "./parts.js";
import { oneStream } from "./stream.js";

const PAUSE_MILLIS = 1000;

/** @type {Overview | undefined} */
let overview;
let receivedAt = 0;
let isMonitorAway = false;

/** @type {(id: string, content: Node[]) => void} */
function show(id, content) {
  const region = document.getElementById(id);
  if (region) update(region, content);
}

/** @type {(overview: Overview, place: URLSearchParams) => HTMLElement[]} */
function view(overview, place) {
  const stream = overview.streams.find(({ name }) => name === place.get("stream"));
  const group = stream?.groups.find((one) => one.group === place.get("group"));
  if (overview.surveyed_at === null) return [];
  if (!place.has("stream")) return everything(overview);
  if (group) return oneGroup(group, place);
  if (stream && !place.has("group")) return oneStream(stream, place);
  return [card("Not found", "", note("It has been deleted, or cannot be read."))];
}

function render() {
  setCommandUrl(overview?.location.url ?? null);
  show("notices", notices(overview, isMonitorAway));
  document.body.classList.toggle("stale", isMonitorAway || overview?.is_unreachable === true);
  if (!overview) return;
  const place = new URLSearchParams(location.hash.slice(1));
  const [stream, group] = [place.get("stream"), place.get("group")];
  document.title = [group, stream, "anabranch"].filter(Boolean).join(" · ");
  show("trail", stream === null ? [] : [link(stream), ...(group === null ? [] : [link(stream, group)])]);
  show("source", [element("span", "", overview.location.shown)]);
  show("age", [age(overview, Date.now() - receivedAt, isMonitorAway)]);
  show("view", view(overview, place));
  forgetUnused();
}

async function refresh() {
  try {
    overview = /** @type {Overview} */ (await get("overview"));
    [receivedAt, isMonitorAway] = [Date.now(), false];
  } catch {
    isMonitorAway = true;
  }
  setTimeout(() => void refresh(), PAUSE_MILLIS);
  render();
}

addEventListener("submit", (event) => {
  event.preventDefault();
  if (!(event.target instanceof HTMLFormElement)) return;
  const fields = [...new FormData(event.target)].map(([name, value]) => [
    name,
    typeof value === "string" ? value : "",
  ]);
  location.hash = query(Object.fromEntries(/** @type {[string, string][]} */ (fields)));
  forgetSearches();
  render();
});
addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { copy, whole } = target.dataset;
  if (copy) void navigator.clipboard.writeText(copy).then(() => (target.textContent = "Copied"));
  if (whole) toggleWhole(whole);
  render();
});
addEventListener("hashchange", () => {
  getSelection()?.removeAllRanges();
  render();
});
answers.addEventListener("answer", render);
// The age has to go on while a request hangs.
setInterval(() => Date.now() - receivedAt > 1.5 * PAUSE_MILLIS && render(), PAUSE_MILLIS);
await refresh();
