// Fetching from the monitor. A view asks for what it needs each time it is drawn, and gets the latest answer.

/** @import { Routes } from "./types.js" */
/** @typedef {Record<string, string | number | null | undefined>} Parameters */
/** @typedef {{ version?: string, answer?: unknown, answeredAt: number, isLoading: boolean, isUsed: boolean }} Load */

const TIME_LIMIT_MILLIS = 15_000;
const RETRY_MILLIS = 2000;

/** @type {Map<string, Load>} */
const loads = new Map();

/** It fires `answer` whenever one has come. */
export const answers = new EventTarget();

/** @type {(path: string) => Promise<unknown>} */
export async function get(path) {
  const response = await fetch(`data/${path}`, { signal: AbortSignal.timeout(TIME_LIMIT_MILLIS) });
  if (!response.ok) throw new Error(await response.text());
  /** @type {unknown} */
  const answer = await response.json();
  return answer;
}

/** It leaves out those that have no value. @type {(parameters: Parameters) => string} */
export function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/**
 * The latest answer, if any has come. It asks again when `version` changes, and keeps the answer while that is `null`.
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Parameters} parameters
 * @param {string | null} version
 * @param {number} maxAgeMillis An answer that is older is withheld.
 * @returns {Routes[Route] | Error | undefined}
 */
export function load(route, parameters, version, maxAgeMillis = Infinity) {
  const path = `${route}?${query(parameters)}`;
  const known = loads.get(path) ?? { answeredAt: 0, isLoading: false, isUsed: true };
  loads.set(path, Object.assign(known, { isUsed: true }));
  const age = Date.now() - known.answeredAt;
  const isDue =
    known.answer instanceof Error ? age > RETRY_MILLIS : known.version !== (version ?? known.version ?? "");
  if (isDue && !known.isLoading) {
    Object.assign(known, { version: version ?? "", isLoading: true });
    void get(path)
      .catch((/** @type {unknown} */ error) => (error instanceof Error ? error : new Error(String(error))))
      .then((answer) => {
        Object.assign(known, { answer, answeredAt: Date.now(), isLoading: false });
        answers.dispatchEvent(new Event("answer"));
      });
  }
  return age > maxAgeMillis ? undefined : /** @type {Routes[Route] | Error | undefined} */ (known.answer);
}

/** A version that changes at this interval. @type {(millis: number) => string} */
export const every = (millis) => String(Math.floor(Date.now() / millis));

/** Drops the answers that have no version, so that a search which is submitted again runs again. */
export function forgetSearches() {
  for (const [path, known] of loads) if (known.version === "") loads.delete(path);
}

/** Drops what no view has asked for since the last call. */
export function forgetUnused() {
  for (const [path, known] of loads) {
    if (known.isUsed) known.isUsed = false;
    else loads.delete(path);
  }
}
