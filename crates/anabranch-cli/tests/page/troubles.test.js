// The monitor's page: why a group is held up, and the commands that mend it.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { browser, hasRow, hasText, openMonitor, paste, scratchLog } from "./support.js";

await test("the parked one of 256 partitions comes first, with its cause and a skip that works", async (t) => {
  const { url, run, send, start } = scratchLog(t);
  run("stream create s --partitions 256 --durability buffered");
  send("s", { key: "ada", body: "fine" }, { key: "ada", body: "reject" });
  const member = start("failing_member", "s g");
  const { page, mishaps } = await openMonitor(t, url, { place: "stream=s&group=g", interval: "500ms" });
  await hasText(page, /^Partition \d+ is parked at offset 1$/);
  await hasText(page, "the card is declined");
  await hasRow(page, "Parked", `${hostname()}:${member.pid}`);
  assert.match(await page.locator("tbody tr").first().innerText(), /Parked/);
  assert.match(
    run("group describe s g"),
    new RegExp(`parked +${hostname()}:${member.pid}[^]*at offset 1: .*declined`),
  );

  const table = page.locator(".table").first();
  await table.evaluate((element) => element.scrollTo(0, 5000));
  const [frame, heading] = [await table.boundingBox(), await table.locator("th").first().boundingBox()];
  assert.equal(heading?.y, frame?.y);

  await page.getByRole("link", { name: "Show the event" }).click();
  await hasRow(page, "1", "ada", "reject");
  await page.goBack();
  await paste(page, "group skip");
  await hasText(page, "1 dead letter to deal with");
  await page.getByText("is parked").waitFor({ state: "detached" });
  assert.deepEqual(mishaps, []);
});

await test("retries and a hanging handler show, and a killed member's status goes", async (t) => {
  const { url, run, send, start } = scratchLog(t);
  run("stream create s --partitions 2");
  send("s", { partition: 0, body: "busy" }, { partition: 1, body: "hang" });
  const member = start("failing_member", "s g");
  const { page } = await openMonitor(t, url, { place: "stream=s&group=g" });
  await hasText(page, "is retrying at offset 0");
  await hasText(page, "HTTP 503");
  await hasText(page, "If its handler hangs");
  member.kill("SIGSTOP");
  await hasRow(page, "unknown");
  assert.match(run("group describe s g"), /unknown/);
  member.kill("SIGKILL");
  await hasText(page, "No member is running");
  assert.match(run("group describe s g"), /no-member/);
  assert.doesNotMatch(await page.locator("main").innerText(), new RegExp(`503|${hostname()}:${member.pid}`));
});

await test("a group that is behind reads as healthy only if its owners say so", async (t) => {
  const { url, run, send, start } = scratchLog(t);
  run("stream create s --partitions 1");
  send("s", { body: "fine" });
  start("failing_member", "s g");
  const { page } = await openMonitor(t, url, { place: "stream=s&group=g" });
  await hasText(page, /^Nothing\.$/);
  /** @type {(route: string, edit: (answer: string) => string) => Promise<unknown>} */
  const mock = (route, edit) =>
    page.route(`**/data/${route}*`, async (request) => {
      await request.fulfill({ body: edit(await (await request.fetch()).text()) });
    });
  await mock("overview", (answer) =>
    answer.replaceAll('"caught-up"', '"behind"').replaceAll('"lag":0', '"lag":9'),
  );
  await hasText(page, "Nothing is failing");
  await mock("steps", (answer) => answer.replace('"partitions":[0]', '"partitions":[]'));
  await hasText(page, "It is behind. No owner has left a status.");
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

await test("a damaged partition comes with the command that finds the damage", async (t) => {
  const { folder, url, run, send, start } = scratchLog(t);
  run("stream create s --partitions 1");
  for (const body of ["first", "second"]) send("s", { body });
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const segment = join(folder, files.find((file) => file.endsWith(".segment")) ?? assert.fail(files.join()));
  writeFileSync(segment, readFileSync(segment, "latin1").replace("first", "worst"), "latin1");
  start("failing_member", "s g");
  const { page } = await openMonitor(t, url, { place: "stream=s&group=g" });
  await hasText(page, "Find the damage:");
  await assert.rejects(paste(page, "stream verify"), { status: 1, stdout: /\.segment/ });
  await page.evaluate(() => (location.hash = "stream=s"));
  await hasText(page, "Some cannot be read");
  await page.locator("code", { hasText: "stream verify" }).first().waitFor();
});

await test("all dead letters of a failing handler can be read, and the list follows a redrive", async (t) => {
  const { url, run, send, start } = scratchLog(t);
  run("stream create numbers --partitions 1");
  run("stream create clean --partitions 1");
  send("numbers", ...Array.from({ length: 60 }, (_, n) => ({ key: `key${n}`, body: '{"n":"NA","m":1}' })));
  start("clean_numbers", "numbers clean n");
  const { page } = await openMonitor(t, url, { place: "stream=numbers&group=clean-numbers" });
  await hasText(page, "60 dead letters to deal with");
  for (const last of ["key24", "key49"]) {
    await hasRow(page, last);
    await page.getByRole("link", { name: "Next" }).click();
  }
  await hasRow(page, "59", "key59");
  await page.getByText("which is no number").first().dblclick();

  await paste(page, "dead-letters redrive");
  await hasText(page, "A redrive of 60 dead letters is waiting");
  // They all fail again, so only their errors change.
  start("clean_numbers", "numbers clean absent");
  await hasText(page, "absent is missing");
  await paste(page, "dead-letters redrive");
  start("clean_numbers", "numbers clean m");
  await hasText(page, "There are no more.");
});

await test("a join is drawn with its inputs, its time and its state", async (t) => {
  const { url, run, send, start } = scratchLog(t);
  for (const stream of ["flights", "readings", "out"]) run(`stream create ${stream} --partitions 1`);
  /** @type {(day: string) => object} */
  const flight = (day) => ({
    key: "N1",
    body: JSON.stringify({
      id: 0,
      time: `2013-01-${day}T12:00:00Z`,
      tailnum: "N1",
      carrier: "UA",
      origin: "EWR",
      dest: "IAH",
      delay: 2,
    }),
  });
  send("flights", flight("20"), flight("02"));
  send("readings", { key: "EWR", body: '{"origin":"EWR","time":"2013-01-10T12:00:00Z","temp":null}' });
  start("flights", "weather flights readings out --follow");
  start("flights", "carriers flights readings none --follow");
  const { page, mishaps } = await openMonitor(t, url, { place: "stream=flights&group=weather" });
  const joinStep = page.locator(".pipeline > .branch > .step");
  await joinStep
    .filter({ hasText: /Watermark2013-01-2[01].*Held back bypartition 0 of .*Late events1State/ })
    .waitFor();
  assert.deepEqual(await page.locator(".feeders .step a").allInnerTexts(), ["flights", "readings"]);

  await page.evaluate(() => (location.hash = "stream=flights&group=carriers"));
  await hasText(page, /^1 key, \d+ B$/);
  await page.getByLabel("Key").fill("UA");
  await page.getByRole("button", { name: "Look up its state" }).click();
  await hasRow(page, "0", "–", "2");
  assert.deepEqual(mishaps, []);
});

await browser.close();
