import assert from "node:assert/strict";
import { test } from "node:test";

import { Harness } from "federation-sdk/testing";

import { app } from "./pipeline.js";

test("a run that fails after a call does not pay for it again", async () => {
  const harness = new Harness(app, { failAfter: ["summary"] });
  const report = await harness.run("NAME.jobs", { text: "Invoice 7 is overdue" });
  const [job] = report.on("NAME.jobs");
  assert.deepEqual([job.runs, job.calls], [2, ["summary", "topic"]]);
});
