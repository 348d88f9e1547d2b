import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { FILES } from "./files.js";

await test("the dashboards' JSON is what has been checked against Grafana's types", () => {
  for (const { url, json } of FILES) {
    assert.ok(readFileSync(url, "utf8") === json, `${url.pathname} is out of date: npm run dashboards`);
  }
});
