// The monitor's page: finding events, and showing them exactly.

/** @import { Page } from "playwright-core" */

import assert from "node:assert/strict";
import { test } from "node:test";

import { browser, hasRow, hasText, openMonitor, orders, scratchLog } from "./support.js";

/** @type {(page: Page, fields: Record<string, string>) => Promise<void>} */
async function find(page, fields) {
  for (const label of ["Key", "Partition", "Up to offset", "Up to time"])
    await page.getByLabel(label, { exact: true }).fill(fields[label] ?? "");
  await page.getByRole("button", { name: "Find" }).click();
}

/** Waits until the list goes down from one offset to another. @type {(page: Page, from: number, to: number) => Promise<unknown>} */
const hasOffsets = (page, from, to) =>
  page.waitForFunction(
    (wanted) =>
      [...document.querySelectorAll('.events td[data-title="Offset"]')]
        .map((cell) => cell.textContent)
        .join() === wanted,
    Array.from({ length: from - to + 1 }, (_, index) => from - index).join(),
  );

await test("the newest events and the hot key are those of now, on 256 partitions", async (t) => {
  const { url, run } = scratchLog(t);
  run("stream create s --partitions 256 --durability buffered");
  /** @type {(count: number) => string} */
  const spread = (count) => Array.from({ length: count }, (_, n) => orders(1, `c${n}`)).join("");
  run("publish s --key customer", spread(30_000));
  const { page, mishaps } = await openMonitor(t, url, { place: "stream=s", interval: "500ms" });
  await hasText(page, "30,000");
  run("publish s --key customer", spread(1320));
  run("publish s --key customer", orders(6000));
  await hasText(page, /^\d+ takes 82%$/);
  await hasRow(page, "ada", "100%");
  await page.waitForFunction(
    () =>
      [...document.querySelectorAll(".events td.key")].filter((cell) => cell.textContent === "ada").length ===
      25,
  );
  assert.match(await page.locator("tbody tr", { hasText: " to " }).first().innerText(), /82%/);
  assert.deepEqual(mishaps, []);
});

await test("an event is found by its offset, its time or its key, page by page", async (t) => {
  const { url, run } = scratchLog(t);
  run("stream create s --partitions 2");
  run("publish s --key customer", orders(1, "rare") + orders(60));
  /** @type {unknown} */
  const printed = JSON.parse(run("consume s --key ada --limit 1"));
  const { partition, offset: first } = /** @type {{ partition: number, offset: number }} */ (printed);
  const between = new Date().toISOString();
  run("publish s --key customer", orders(5000));
  const { page } = await openMonitor(t, url, { place: "stream=s" });

  await find(page, { Partition: String(partition), "Up to offset": "100" });
  await hasOffsets(page, 100, 76);
  await page.getByRole("link", { name: "Older" }).click();
  await hasOffsets(page, 75, 51);
  await page.getByRole("link", { name: "Newer" }).click();
  await hasOffsets(page, 100, 76);
  await find(page, { Key: "ada", "Up to time": between });
  await hasOffsets(page, first + 59, first + 35);
  await find(page, { Key: "rare" });
  await hasOffsets(page, 0, 0);
  await hasText(page, /Only partition \d was searched. There are no older ones/);
  run("publish s --key customer", orders(1, "rare"));
  await find(page, { Key: "rare" });
  await page.locator(".events td.key").nth(1).waitFor();
  await find(page, { "Up to time": "yesterday-ish" });
  await hasText(page, "write a time as");
});

await test("what is shown of an event is exact, or marked as cut", async (t) => {
  const { url, run, send } = scratchLog(t);
  run("stream create s --partitions 1");
  const headers = Object.fromEntries(Array.from({ length: 21 }, (_, n) => [`h${n + 10}`, "v"]));
  const japanese = "日本語".repeat(400);
  send(
    "s",
    { headers, body: "many" },
    { body: japanese },
    { body: "a\u202eb" },
    { body: "\\xff" },
    { key_base64: "/w==", body_base64: "/w==" },
  );
  const { page } = await openMonitor(t, url, { place: "stream=s" });
  await hasRow(page, "4", "⟦0xff⟧", "⟦0xff⟧");
  await hasRow(page, "3", "\\xff");
  await hasRow(page, "2", "a⟦U+202E⟧b");
  await hasRow(page, "1", `${japanese.slice(0, 1000)}…Cut here. Show all: 3,600 bytes, 0 headers`);
  await page.getByRole("button", { name: "3,600 bytes" }).click();
  await hasRow(page, "1", `${japanese}Show less`);
  assert.equal(await page.getByText("h30: v").count(), 0);
  await page.getByRole("button", { name: "21 headers" }).click();
  await hasText(page, "h30: v");
  await page.locator(".events").getByRole("link", { name: "⟦0xff⟧" }).click();
  await hasOffsets(page, 4, 4);
});

await browser.close();
