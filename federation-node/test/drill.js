// The drill of tests/src/drill.rs, for the conformance suite and the chaos run: SLOTS [QUEUE].

import { once } from "node:events";
import { appendFileSync, existsSync } from "node:fs";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import {
  App,
  currentStep,
  DeadLetter,
  JobError,
  microBatch,
  Snooze,
  Throttled,
  Unavailable,
} from "federation-sdk";

const QUEUE = "drill.jobs";
const snoozes = new Map();
// The journals of all languages are compared, and `Date` has only milliseconds.
const origin = BigInt(Math.round(performance.timeOrigin * 1000));

function note(mark, job, step) {
  const micros = origin + BigInt(Math.round(performance.now() * 1000));
  const at = {
    secs_since_epoch: Number(micros / 1000000n),
    nanos_since_epoch: Number(micros % 1000000n) * 1000,
  };
  const line = { mark, id: job.id, attempt: job.attempt, at, parent: job.envelope.parent_id, step };
  appendFileSync("journal", `\n${JSON.stringify(line)}\n`);
}

function fail(error) {
  throw error;
}

const shout = microBatch({ maxSize: 4, lingerMs: 60_000 }, (texts) => {
  currentStep().addCost(1);
  if (texts.includes("bad")) throw new DeadLetter("a bad item");
  return texts.map((it) => `${it.toUpperCase()}/${texts.length}`);
});

async function ask(job, call) {
  const [step, socket] = [currentStep(), connect(call.port, "127.0.0.1")];
  const request = { job: job.id, step: call.name, units: call.units };
  socket.write(`${JSON.stringify({ ...request, idempotency_key: step.idempotencyKey })}\n`);
  const receipt = (await text(socket)).trim();
  if (receipt.startsWith("429 ")) throw new Throttled("HTTP 429", { waitMs: +receipt.slice(4) });
  step.addCost(0.001);
  step.addUsage("output_tokens", 10);
  await perform(job, call.meanwhile);
  return receipt + " ".repeat(call.bytes);
}

const acts = {
  succeed() {},
  sleep: (job, ms) => sleep(ms, null, { signal: job.signal }),
  block: (_, ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms),
  async await_flag(job, flag) {
    while (!existsSync(flag)) await acts.sleep(job, 20);
  },
  await_cancel: (job) => once(job.signal, "abort"),
  fail: (_, cause) => fail(new Error(cause)),
  fail_once: (job) => job.attempt === 1 && fail(new JobError("the first attempt fails")),
  retry_after(job, waits) {
    if (job.attempt <= waits.length)
      throw new JobError("not yet", { waitMs: waits[job.attempt - 1] });
  },
  snooze(job, { times, wait }) {
    snoozes.set(job.id, (snoozes.get(job.id) ?? 0) + 1);
    if (snoozes.get(job.id) <= times) throw new Snooze("", { waitMs: wait });
  },
  unavailable_until_flag: (_, flag) => existsSync(flag) || fail(new Unavailable(flag)),
  reject: (_, cause) => fail(new DeadLetter(cause)),
  panic: () => fail(new DeadLetter("the drill panics")),
  abort: () => process.kill(process.pid, "SIGKILL"),
  follow_up: (job, { queue, act }) => job.publish(queue, act),
  async count_to(job, runs) {
    const count = ((await job.loadCheckpoint()) ?? 0) + 1;
    await job.saveCheckpoint(count);
    if (count < runs) throw new JobError(`at ${count}`);
  },
  set_result: (job, value) => job.setResult(value),
  add_cost: (job, amount) => job.addCost(amount),
  show_progress: (job, [done, total]) => job.progress(done, total),
  join: (job, { children, last_step, despite_failures }) =>
    job.fanOut(QUEUE, children, {
      then: QUEUE,
      payload: last_step,
      despiteFailures: despite_failures,
    }),
  async collect(job) {
    const failed = (await job.failures()).map((child) => child.state);
    job.setResult({ results: await job.results(), failed });
  },
  async step(job, call) {
    const { name, limit, limit_key: limitKey, units, estimate } = call;
    const options = {
      name,
      limit,
      limitKey,
      units,
      estimate,
      cacheForMs: call.cache_ms ?? undefined,
    };
    const value = await job.step(options, () => ask(job, call), call.input);
    note("Stepped", job, { name, receipt: value.trim() });
  },
  shout: async (job, item) => job.setResult(await job.step("shout", shout, item)),
  nap: (job, ms) => job.sleep("nap", ms),
  async wait_for(job, { signal, timeout }) {
    job.setResult((await job.waitFor(signal, { timeoutMs: timeout ?? undefined })) ?? "timed out");
  },
  log: (_, line) => console.warn(line),
  together: (job, inner) => Promise.all(inner.map((act) => perform(job, act))),
  async all(job, inner) {
    for (const act of inner) await perform(job, act);
  },
};

async function perform(job, act) {
  const [kind, it] = typeof act === "string" ? [act] : Object.entries(act)[0];
  await acts[kind](job, it);
}

async function drill(job) {
  note("Started", job);
  await perform(job, job.payload);
  note("Done", job);
}

const validate = (value) =>
  typeof value === "number" ? { issues: [{ message: "it is no act" }] } : { value };
const policy = {
  maxAttempts: Number(process.env.DRILL_ATTEMPTS ?? 3),
  backoffMs: 20,
  timeoutMs: Number(process.env.DRILL_TIMEOUT_MS ?? 3_600_000),
  schema: { "~standard": { validate } },
};
const [slots, other] = process.argv.slice(2);
const app = new App().handler(QUEUE, { slots: Number(slots), ...policy }, drill);
if (other) app.handler(other, policy, drill);
await app.serve();
