// The program, members and headless Chromium. CHROMIUM names the browser, if it is not on the PATH.

/** @import { Page } from "playwright-core" */
/** @import { TestContext } from "node:test" */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

const BUILT = resolve(process.env.CARGO_TARGET_DIR ?? "target", "debug");
const PROGRAM = join(BUILT, "anabranch");

export const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"],
});

/** Commands and members on one backend. @param {TestContext} t @param {string} url */
export function backend(t, url) {
  /** @type {(words: string, input?: string) => string} */
  const run = (words, input) =>
    execFileSync(PROGRAM, ["--url", url, ...words.split(" ")], { input, stdio: "pipe", encoding: "utf8" });
  /** @type {(stream: string, ...events: object[]) => string} */
  const send = (stream, ...events) =>
    run(`publish ${stream} --format events`, events.map((event) => JSON.stringify(event)).join("\n"));
  /** @param {string} example @param {string} words */
  function start(example, words) {
    const member = spawn(join(BUILT, "examples", example), [url, ...words.split(" ")], { stdio: "ignore" });
    t.after(() => member.kill("SIGKILL"));
    return member;
  }
  return { url, run, send, start };
}

/** A log of the test's own, in a folder whose name needs quoting. @param {TestContext} t */
export function scratchLog(t) {
  const parent = mkdtempSync(join(tmpdir(), "anabranch-page-"));
  // At the very end, since the test's processes write there until they are stopped.
  process.once("exit", () => rmSync(parent, { recursive: true, force: true }));
  const folder = join(parent, "it's $HOME");
  return { folder, ...backend(t, `file:${folder}`) };
}

/** Starts a monitor, and opens its page. @param {TestContext} t @param {string} url */
export async function openMonitor(t, url, { place = "", interval = "100ms" } = {}) {
  const monitor = spawn(PROGRAM, [
    "--url",
    url,
    "monitor",
    "--listen",
    "127.0.0.1:0",
    "--interval",
    interval,
  ]);
  t.after(() => monitor.kill("SIGKILL"));
  const [line] = await once(createInterface(monitor.stderr), "line").then((lines) => lines.map(String));
  const address = /http:\S+/.exec(line ?? "")?.[0] ?? assert.fail(line);
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  t.after(() => page.close());
  /** @type {string[]} */
  const mishaps = [];
  page.on("pageerror", (error) => mishaps.push(error.message));
  page.on("console", (message) => message.type() === "error" && mishaps.push(message.text()));
  page.on("request", (request) => request.url().startsWith(address) || mishaps.push(request.url()));
  await page.goto(`${address}#${place}`);
  return { monitor, page, mishaps };
}

/** Waits for a row of a table that has these texts in this order. @type {(page: Page, ...cells: string[]) => Promise<void>} */
export async function hasRow(page, ...cells) {
  await page.waitForFunction(
    (wanted) =>
      [...document.querySelectorAll("tr")].some((row) => {
        const texts = [...row.cells].map((cell) => cell.textContent);
        return wanted.every((text) => texts.splice(0, texts.indexOf(text) + 1).length > 0);
      }),
    cells,
  );
}

/** @type {(line: string) => void} */
export const runLine = (line) =>
  void execFileSync("sh", ["-c", line], {
    cwd: "/",
    env: { ...process.env, PATH: `${BUILT}:${process.env.PATH}` },
    stdio: "pipe",
    encoding: "utf8",
  });

/** Runs the command on the page that has these words. @type {(page: Page, words: string) => Promise<void>} */
export const paste = async (page, words) =>
  runLine(await page.locator("code", { hasText: words }).first().innerText());

/** @type {(page: Page, text: string | RegExp) => Promise<void>} */
export const hasText = (page, text) => page.getByText(text).first().waitFor();

/** @type {(count: number, customer?: string) => string} */
export const orders = (count, customer = "ada") => `{"customer":"${customer}"}\n`.repeat(count);
