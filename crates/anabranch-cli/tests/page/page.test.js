// The monitor's page in headless Chromium. CHROMIUM names the browser, if it is not on the PATH.

/** @import { Page } from "playwright-core" */
/** @import { TestContext } from "node:test" */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

import { chromium } from "playwright-core";

const PROGRAM = join(process.env.CARGO_TARGET_DIR ?? "target", "debug", "anabranch");
const MARKUP = '<img src="x" onerror="document.title=`run`"><b>bold</b>';

const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"],
});

/** A log of the test's own. @param {TestContext} t */
function scratchLog(t) {
  const folder = mkdtempSync(join(tmpdir(), "anabranch-page-"));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  const url = `file:${folder}`;
  /** @type {(words: string, input?: string) => void} */
  const run = (words, input) =>
    void execFileSync(PROGRAM, ["--url", url, ...words.split(" ")], { input, stdio: "pipe" });
  return { url, run };
}

/** Starts a monitor, and opens its page. @param {TestContext} t @param {string} url */
async function openMonitor(t, url) {
  const monitor = spawn(PROGRAM, ["--url", url, "monitor", "--listen", "127.0.0.1:0", "--interval", "100ms"]);
  t.after(() => monitor.kill());
  const [line] = await once(createInterface(monitor.stderr), "line").then((lines) => lines.map(String));
  const address = /http:\S+/.exec(line ?? "")?.[0] ?? assert.fail(line);
  const page = await browser.newPage();
  t.after(() => page.close());
  /** @type {string[]} */
  const mishaps = [];
  page.on("pageerror", (error) => mishaps.push(error.message));
  page.on("console", (message) => message.type() === "error" && mishaps.push(message.text()));
  page.on("request", (request) => request.url().startsWith(address) || mishaps.push(request.url()));
  await page.goto(address);
  return { monitor, page, mishaps };
}

/** Waits for a row of a table that has these texts in this order. @type {(page: Page, ...cells: string[]) => Promise<void>} */
async function hasRow(page, ...cells) {
  await page.waitForFunction(
    (wanted) =>
      [...document.querySelectorAll("tr")].some((row) => {
        const texts = [...row.cells].map((cell) => cell.textContent);
        return wanted.every((text) => texts.splice(0, texts.indexOf(text) + 1).length > 0);
      }),
    cells,
  );
}

/** @type {(count: number) => string} */
const orders = (count) => '{"customer":"ada"}\n'.repeat(count);

await test("it follows a group's lag from the overview to its partitions, until the group is deleted", async (t) => {
  const { url, run } = scratchLog(t);
  const { page, mishaps } = await openMonitor(t, url);
  await page.getByText("There is no stream yet").waitFor();
  run("stream create orders --partitions 2");
  run("publish orders --key customer", orders(1000));
  run("consume orders --group billing --until-end");
  await hasRow(page, "orders", "2", "1,000", "2.00×");
  await hasRow(page, "billing", "orders", "Caught up", "0");

  run("publish orders --key customer", orders(1234));
  await hasRow(page, "billing", "orders", "1,234");
  await page.getByRole("link", { name: "billing" }).click();
  await hasRow(page, "Working", "999", "1,234");
  run("consume orders --group billing --limit 34");
  await hasRow(page, "Working", "1,033", "1,200");
  for (const measure of ["rate", "lag"]) {
    const points = await page.locator(`.chart.${measure} .curve`).getAttribute("points");
    const heights = new Set(points?.split(" ").map((point) => point.split(",")[1]));
    assert.ok(heights.size > 1, `the ${measure} is a flat line`);
  }
  await page.getByRole("link", { name: "orders" }).click();
  await hasRow(page, "0 to 2,233", "2.00×");
  await hasRow(page, "2233", "ada", '{"customer":"ada"}');

  await page.goBack();
  await page.getByText("There are none.").waitFor();
  assert.deepEqual(mishaps, []);
  run("group delete orders billing --yes");
  await page.getByText("It has been deleted").waitFor();
});

await test("keys, headers, bodies and names stay text", async (t) => {
  const { url, run } = scratchLog(t);
  run("stream create s --partitions 1");
  run("consume s --group g --until-end");
  const events = [
    { key: MARKUP, headers: { [MARKUP]: "\u001b[2J" }, body: `</td>${MARKUP}` },
    { key_base64: "/w==", body: "x".repeat(5000) },
  ];
  run("publish s --format events", events.map((event) => JSON.stringify(event)).join("\n"));
  run("group skip s g --partition 0 --offset 0");
  run("consume s --group g --until-end");
  const { page, mishaps } = await openMonitor(t, url);
  const content = `${MARKUP}: \\u001b[2J</td>${MARKUP}`;

  await page.getByRole("link", { name: "s", exact: true }).click();
  await hasRow(page, MARKUP, content);
  await hasRow(page, "\\xff", `${"x".repeat(1000)}… (5000 bytes in all)`);
  assert.equal(await page.locator("main :is(img, b)").count(), 0);
  await page.getByRole("link", { name: "g", exact: true }).click();
  await hasRow(page, MARKUP, `it was skipped on request${content}`, "1");
  await page.evaluate((name) => (location.hash = new URLSearchParams({ stream: name }).toString()), MARKUP);
  await page.getByRole("link", { name: MARKUP }).waitFor();
  assert.equal(await page.locator(":is(main, nav) :is(img, b)").count(), 0);
  assert.deepEqual(mishaps, []);
});

await test("it says when the backend or the monitor is out of reach, and shows no password", async (t) => {
  const hangingUp = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  t.after(() => hangingUp.close());
  await once(hangingUp, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (hangingUp.address());
  const { monitor, page } = await openMonitor(t, `rabbitmq-stream://ada:secret@127.0.0.1:${port}`);
  const alert = page.getByRole("alert");
  await alert.getByText("The backend is unreachable").waitFor();
  assert.match(await alert.innerText(), new RegExp(`127.0.0.1:${port}`));
  assert.doesNotMatch(await page.locator("body").innerText(), /secret/);
  monitor.kill();
  await alert.getByText("The monitor does not answer").waitFor();
});

await browser.close();
