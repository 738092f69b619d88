// A persistent program for the tests. Each job's payload names what it does.
// It notes its starts, its runs and its clean exits in files of those names.

import { appendFileSync, existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import {
  DeadLetter,
  JobError,
  Snooze,
  Unavailable,
  serve,
} from "../fixtures/protocol-1/federation.mjs";

function note(file, text) {
  appendFileSync(file, `${text}\n`);
}

function isFirstTime(name) {
  const isFirst = !existsSync(name);
  note(name, "");
  return isFirst;
}

async function* pages() {
  yield 1;
}

async function handle(job) {
  const act = job.payload;
  note("runs", `${act} ${job.attempt} ${job.isLastAttempt}`);
  if (act === "raise") throw new RangeError("bad \udc80 page");
  if (act === "retry") throw new JobError("busy", { waitMs: 1 });
  if (act === "reject") throw new DeadLetter("no such page");
  if (act === "snooze" && isFirstTime("snoozed")) throw new Snooze("", { waitMs: 1 });
  if (act === "outage" && isFirstTime("was-down")) throw new Unavailable("the model is down");
  if (act === "oversized") await job.saveCheckpoint("x".repeat(70_000));
  if (act === "generator") return pages();
  if (act === "follow-up") {
    const publishing = job.publish("drill.next", { text: "é\u2028\n" }, { key: "k", delayMs: 1 });
    const [id] = await Promise.all([publishing, job.loadCheckpoint()]);
    note("ids", id);
  }
  if (act === "until-stop") {
    while (!(await job.isStopping())) await setTimeout(20);
    throw new Snooze();
  }
}

note("starts", process.pid);
await serve(handle);
note("exits", process.pid);
