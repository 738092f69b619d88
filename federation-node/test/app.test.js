import assert from "node:assert/strict";
import { test } from "node:test";

import { App, currentStep, DeadLetter, microBatch, Unavailable } from "federation-sdk";
import { Harness } from "federation-sdk/testing";
import { z } from "zod";

import { parse, toJson } from "../dist/json.js";

async function first(handle, { payload, schema, maxAttempts = 5, ...options } = {}) {
  const app = new App().handler("a.b", { schema, maxAttempts }, handle);
  return (await new Harness(app, options).run("a.b", payload)).jobs[0];
}

test("a payload that does not fit its schema is dead at once, with the field", async () => {
  const schema = z.object({ pages: z.array(z.number()) });
  assert.equal(
    (await first((job) => job.payload.pages[0], { schema, payload: { pages: [7] } })).result,
    7,
  );
  const dead = await first(() => 1, { schema, payload: { pages: ["7"] } });
  assert.equal(dead.runs, 1);
  assert.match(dead.error, /field pages\.0: /);
});

test("a pipeline resumes after a step, and a wait takes no time", async () => {
  const double = microBatch({ maxSize: 8, lingerMs: 60_000 }, (numbers) => {
    currentStep().addCost(0.5);
    return numbers.map((it) => (it ? 2 * it : new DeadLetter("zero")));
  });
  const seen = [];
  const app = new App()
    .onStart(() => seen.push("start"))
    .onStop(() => seen.push("stop"))
    .handler("a.split", (job) =>
      job.fanOut("a.read", job.payload, { then: "a.sum", despiteFailures: true }),
    )
    .handler("a.read", (job) => job.step("double", double, job.payload))
    .handler("a.sum", async (job) => {
      await job.sleep("night", 86_400_000);
      const late = await job.waitFor("never", { timeoutMs: 1 });
      return [await job.results(), await job.waitFor("review"), late === undefined];
    });
  const report = await new Harness(app, { failAfter: ["double"], signals: { review: "ok" } }).run(
    "a.split",
    [1, 0, 3],
  );
  assert.deepEqual(report.on("a.sum")[0].result, [[2, 6], "ok", true]);
  assert.deepEqual(
    report.on("a.read").map((it) => [it.runs, it.error]),
    [
      [2, null],
      [1, "zero"],
      [1, null],
    ],
  );
  assert.deepEqual([report.cost, report.isDone, seen], [1.5, false, ["start", "stop"]]);
});

test("a verdict inside an AggregateError stands", async () => {
  const outages = [new Unavailable("down"), new Unavailable("down")];
  const errors = () => [new Error("reset"), outages.pop() ?? new DeadLetter("no page")];
  const dead = await first(() => Promise.any(errors().map((it) => Promise.reject(it))), {
    maxAttempts: 2,
  });
  assert.deepEqual([dead.runs, dead.error], [3, "no page"]);
});

test("the job waits for a follow-up that was not awaited", async () => {
  const app = new App().handler("a.b", (job) => [1, 2].forEach((it) => job.publish("a.c", it)));
  assert.equal((await new Harness(app).run("a.b", null)).on("a.c").length, 2);
});

test("a wait that is caught still ends the run", async () => {
  const done = await first((job) => job.waitFor("review").catch(() => "swallowed"), {
    signals: { review: 7 },
  });
  assert.equal(done.result, 7);
});

test("a fault that no retry can mend parks the job at once", async () => {
  for (const [handle, cause] of [
    [(job) => Promise.all([1, 2].map((it) => job.step("a", () => it))), /has no arguments/],
    [(job) => job.step("a", () => new Map()), /the value of step "a" .* it has a Map/],
    [(job) => job.step("a", () => job.publish("a.c", 1)), /cannot be inside a step/],
    [(job) => job.step("a", () => currentStep().addCost(NaN)), /a cost/],
    [(job) => job.progress(-1, 2), /field done/],
    [() => ({ forgotten: Promise.resolve(1) }), /the result .* it has a Promise/],
  ]) {
    const dead = await first(handle);
    assert.deepEqual([dead.state, dead.runs], ["dead", 1]);
    assert.match(dead.error, cause);
  }
});

test("a micro-batch that outlasts its attempt is paid for once", async () => {
  const shout = microBatch({ maxSize: 1, lingerMs: 0 }, async (texts) => {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    currentStep().addCost(1);
    return texts.map((it) => it.toUpperCase());
  });
  const app = new App().handler("a.b", { timeoutMs: 1000 }, (job) => job.step("a", shout, "q"));
  const { jobs, cost } = await new Harness(app).run("a.b", null);
  assert.deepEqual([jobs[0].result, jobs[0].runs, cost], ["Q", 2, 1]);
});

test("wrong use gets a clear error", async () => {
  assert.throws(() => new App().handler("a.b", { slot: 2 }, () => 1), /no option slot/);
  await assert.rejects(new Harness(new App()).run("a.b", 1), /no handler for a.b/);
  await assert.rejects(new App().serve(), /fedctl work --app/);
});

test("JSON keeps every digit of an integer, and every text", () => {
  let seed = 1n;
  for (let turn = 0; turn < 500; turn++) {
    seed = (seed * 6364136223846793005n + 1442695040888963407n) % 2n ** 64n;
    const whole = (seed >> BigInt(turn % 30)) * (turn % 2 ? -1n : 1n);
    const exact = Number.isSafeInteger(Number(whole)) ? Number(whole) : whole;
    const value = { exact, text: `\\":${whole}\u2028`, list: [Number(whole) / 1e21, exact] };
    assert.deepEqual(parse(toJson(value, "it").text), value);
  }
});
