// Gives each line from the worker to the handler or the run that it is for.

import type { Readable, Writable } from "node:stream";
import { inspect } from "node:util";

import { deciding, Interrupted, JobError, Unavailable, verdictOf } from "./errors.js";
import { Job } from "./job.js";
import { type Fields, parse, sendable } from "./json.js";
import { Link, type Notice } from "./link.js";
import { makeCall } from "./micro-batch.js";
import type { Envelope } from "./records.js";
import { Run, scope } from "./run.js";
import { decode, type Schema } from "./schema.js";
import { storable } from "./step.js";

export interface Handler {
  handle: (job: Job) => unknown;
  schema: Schema<unknown> | undefined;
  /** What the worker is told of it. */
  settings: Fields;
}

export type Handlers = Map<string, Handler>;

/** Runs jobs until the worker ends the exchange. Returns its lines that were about no job. */
export async function dispatch(
  handlers: Handlers,
  input: Readable,
  output: Writable,
  trial?: Fields,
): Promise<Notice[]> {
  const [link, runs, others] = [new Link(output), new Map<number, Run>(), [] as Notice[]];
  link.send({ handlers: [...handlers.values()].map((it) => it.settings), ...trial });
  await link.read(input, (notice) => {
    if (notice.is === "job") {
      const run = new Run(link, notice, trial !== undefined);
      runs.set(notice.job, run);
      void scope
        .run({ run }, work, handlers.get(notice.queue), run)
        .then(() => runs.delete(notice.job));
    } else if (notice.is === "interrupt") runs.get(notice.job)?.interrupt();
    else if (notice.is === "call") void makeCall(link, notice);
    else if (notice.is === "stopping") link.stopping.abort();
    else others.push(notice);
    return notice.is !== "exit" && notice.is !== "report";
  });
  return others;
}

async function work(handler: Handler | undefined, run: Run): Promise<void> {
  const failure = await run.handle(async () => {
    if (!handler) {
      throw new Unavailable(
        `the app has started again, and now has no handler for ${run.facts.queue}`,
      );
    }
    // The handler starts in a turn of its own, in which the watchdog knows whose code runs.
    const envelope = (await Promise.resolve(parse(run.facts.envelope))) as Envelope;
    run.id = envelope.id;
    const payload = handler.schema
      ? await decode(handler.schema, envelope.payload)
      : envelope.payload;
    const result = await handler.handle(new Job(run, envelope, payload));
    if (result !== undefined) run.tell("set_result", { result: storable(result, "the result") });
  });
  const [verdict, error] = [verdictOf(failure), deciding(failure?.error)];
  if (failure && !(error instanceof Interrupted) && (!(error instanceof JobError) || error.cause)) {
    console.error("job %s failed:", run.id, failure.error);
    // A plain job has no log, so its cause keeps the stack.
    if (!run.facts.is_tracked && error instanceof Error) {
      verdict.cause = sendable(`${verdict.cause}\n\n${inspect(error)}`);
    }
  }
  run.tell("finish", verdict);
}
