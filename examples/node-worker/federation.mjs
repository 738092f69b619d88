// Makes a function the handler of `fedctl work QUEUE --persistent`.
// Copy this file beside your program. It needs Node 18 and its standard library.

import { connect } from "node:net";
import { types } from "node:util";

// The worker shortens a cause further, after it has masked the passwords.
const MAX_CAUSE_LENGTH = 100_000;

/** Spends an attempt, as any error does. `waitMs` replaces the backoff. */
export class JobError extends Error {
  verdict = "retry";

  constructor(cause = "", { waitMs } = {}) {
    super(cause);
    this.waitMs = waitMs === undefined ? null : wholeMilliseconds(waitMs);
  }
}

/** Runs the job again after `waitMs`, or at once without it, with no attempt spent. */
export class Snooze extends JobError {
  verdict = "snooze";
}

/** A dependency is down. The job goes back, and the worker holds for at least `waitMs`. */
export class Unavailable extends JobError {
  verdict = "unavailable";
}

/** No retry can help, so the job goes to the dead-letter queue. */
export class DeadLetter extends JobError {
  verdict = "dead_letter";
}

/** The job in hand. It can be used until the handler's promise settles. */
class Job {
  #request;

  constructor(facts, connection) {
    this.envelope = facts.envelope;
    this.id = facts.envelope.id;
    this.payload = facts.envelope.payload;
    this.attempt = facts.attempt;
    this.isLastAttempt = facts.is_last_attempt;
    this.keepsCheckpoints = facts.keeps_checkpoints;
    // A child process needs this token as FED_RUN to call `fedctl emit`.
    this.run = facts.run;
    this.#request = (op, fields) => connection.request(op, { run: facts.run, ...fields });
  }

  /** Publishes a follow-up in this job's batch and trace, and returns its id. */
  async publish(queue, payload, { key, delayMs = 0, keepFirst } = {}) {
    const fields = { queue, payload, key, keep_first: keepFirst, delay_ms: wholeMilliseconds(delayMs) };
    return (await this.#request("publish", fields)).id;
  }

  /** Returns what an earlier run of this job saved, or null. */
  async loadCheckpoint() {
    return (await this.#request("load_checkpoint")).checkpoint;
  }

  /** Saves the job's place, as at most 64 KiB of JSON. */
  async saveCheckpoint(checkpoint) {
    await this.#request("save_checkpoint", { checkpoint });
  }

  /** Whether the worker was asked to stop. */
  async isStopping() {
    return (await this.#request("status")).stopping;
  }
}

/** Calls `handler` for job after job, and resolves when the worker stops. */
export async function serve(handler) {
  const connection = openConnection();
  for (;;) {
    const { job: facts } = await connection.request("next");
    if (!facts) return connection.close();
    const verdict = await runHandler(handler, new Job(facts, connection));
    await connection.request("finish", { run: facts.run, ...verdict });
  }
}

async function runHandler(handler, job) {
  try {
    if (types.isGeneratorObject(await handler(job))) {
      throw new JobError("the handler is a generator, so its body never ran");
    }
    return { verdict: "done" };
  } catch (error) {
    if (!(error instanceof JobError)) console.error(error);
    const failure = error instanceof JobError ? error : new JobError(String(error));
    // A trip through UTF-8 replaces any half of a surrogate pair.
    const cause = Buffer.from(failure.message.slice(0, MAX_CAUSE_LENGTH)).toString();
    return { verdict: failure.verdict, cause, wait_ms: failure.waitMs };
  }
}

function wholeMilliseconds(milliseconds) {
  return Math.max(0, Math.round(milliseconds));
}

function openConnection() {
  const path = process.env.FED_SOCKET;
  if (!path) throw new Error("FED_SOCKET is not set: run this program with `fedctl work`");
  const socket = connect({ path });
  // The worker replies in the order of the requests.
  const waiting = [];
  let unfinished = "";
  socket.setEncoding("utf8").on("data", (text) => {
    const lines = text.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) waiting.shift()(JSON.parse(line));
  });
  return {
    async request(op, fields) {
      socket.write(`${JSON.stringify({ v: 1, op, ...fields })}\n`);
      const reply = await new Promise((resolve) => waiting.push(resolve));
      if (!reply.error) return reply;
      const Kind = { unavailable: Unavailable, dead_letter: DeadLetter }[reply.error.code];
      throw new (Kind ?? JobError)(reply.error.message);
    },
    close() {
      socket.end();
    },
  };
}
