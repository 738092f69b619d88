// These need servers, which `scripts/test` gives them.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";

import { Client } from "federation-sdk";
import pg from "pg";

const { FEDERATION_FEDCTL: fedctl, FEDERATION_DATABASE_URL: url } = process.env;
const [client, soon] = [new Client(), { timeoutMs: 120_000 }];
const workers = ["echo.js", "../examples/pipeline.js"].map((script) => {
  const app = ["node", fileURLToPath(new URL(script, import.meta.url))];
  return spawn(fedctl, ["work", "--app", "--", ...app], { stdio: ["ignore", "ignore", "inherit"] });
});

after(async () => {
  for (const worker of workers) {
    worker.kill();
    assert.deepEqual(await once(worker, "exit"), [0, null]);
  }
});

test("the example reads a batch", async () => {
  const documents = Array.from({ length: 20 }, (_, id) => ({ id, text: `Page ${id}\fEnd\f` }));
  const batch = await client.submit("december", "docs.split", documents, { key: "id", budget: 50 });
  const { is_done, total, budget } = await batch.wait(soon);
  assert.deepEqual([is_done, total, budget], [true, 80, 50]);
  const titles = [];
  for await (const it of batch.results("docs.assemble")) titles[it.payload.id] = it.result.titles;
  assert.deepEqual(
    titles,
    documents.map(({ id }) => [`Page ${id}`, "End"]),
  );
  assert.equal((await batch.spend()).find((it) => it.step === "extract").cost, 10);
});

test("a pilot gives a quote, and a rerun pays for nothing that is unchanged", async () => {
  const old = await client.submit("pilot", "docs.split", Array(30).fill({ text: "A" }), {
    pilot: 10,
  });
  const { sampled, records } = (await old.wait(soon)).quote;
  assert.deepEqual([sampled, records], [10, 30]);
  await old.resume();
  await old.wait(soon);
  const again = await old.rerun("again", { from: "docs.read" });
  const { is_done, cost } = await again.wait(soon);
  assert.deepEqual([is_done, cost, (await again.diff(old).next()).done], [true, 0, true]);
});

test("a tracked job gives its result or its cause, and keeps the stack", async () => {
  const job = await client.enqueue("tests.echo", { n: 2n ** 70n }, { key: "a" });
  assert.deepEqual(await job.result(soon), { n: 2n ** 70n });
  assert.equal((await client.enqueue("tests.echo", { n: 2n ** 70n }, { key: "a" })).id, job.id);
  const failing = await client.enqueue("tests.echo", "fail");
  await assert.rejects(failing.result(soon), /is dead: RangeError: no such page$/);
  assert.match(execFileSync(fedctl, ["job", failing.id, "--logs"]).toString(), /echo\.js:\d+/);
});

test("a rejection that nobody awaits fails its own job", async () => {
  await assert.rejects((await client.enqueue("tests.echo", "forget")).result(soon), /field queue/);
});

test("a job is signalled or cancelled, and a wait has a deadline", async () => {
  const job = await client.enqueue("tests.echo", "wait");
  await assert.rejects(job.result({ timeoutMs: 200 }), { kind: "timeout" });
  await assert.rejects(job.wait({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await job.signal("review", [1]);
  assert.deepEqual(await job.result(soon), [1]);
  const later = await client.enqueue("tests.echo", 1, { runAt: new Date(Date.now() + 86_400_000) });
  assert.deepEqual([(await later.status()).state, await later.cancel()], ["pending", "cancelled"]);
});

test("a job shares the fate of the caller's transaction", async () => {
  const [connection, jobs] = [new pg.Client(url), []];
  await connection.connect();
  for (const end of ["COMMIT", "ROLLBACK"]) {
    await connection.query("BEGIN");
    jobs.push(await client.enqueue("tests.echo", end, { connection }));
    await connection.query(end);
  }
  await connection.end();
  assert.equal(await jobs[0].result(soon), "COMMIT");
  await assert.rejects(jobs[1].status(), { kind: "not_found" });
});

test("bad input gets an error that names it, and records nothing", async () => {
  assert.match(await client.publishConfirmed("tests.idle", null), /^[0-9a-f-]{36}$/);
  await assert.rejects(client.submit("faulty", "tests.idle", [1, NaN]), /record 2 .* it has NaN/);
  await assert.rejects(
    client.submit("faulty", "tests.idle", [1], { budgte: 1 }),
    /no option budgte/,
  );
  await assert.rejects(client.batch("faulty").status(), { kind: "not_found" });
  await assert.rejects(client.publishConfirmed("tests.typo", 1), { kind: "not_found" });
  for (const [name, value, fault] of [
    ["FEDERATION_DATABASE_URL", "", /FEDERATION_DATABASE_URL/],
    ["FEDERATION_FEDCTL", "true", /of version unknown/],
    ["FEDERATION_FEDCTL", "no-such-program", /cannot run no-such-program/],
  ]) {
    process.env[name] = value;
    await assert.rejects(new Client().enqueue("tests.idle", 1), { kind: "config", message: fault });
  }
});
