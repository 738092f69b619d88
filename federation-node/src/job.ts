// What a handler is given.

import {
  type Fields,
  Json,
  jsonObject,
  milliseconds,
  refuseOthers,
  sendable,
  toJson,
} from "./json.js";
import type { Child, Envelope, Priority, Untyped } from "./records.js";
import type { Run } from "./run.js";
import { currentStep, runStep, type StepOptions } from "./step.js";

/** A join's children are sent in requests of about this many characters. */
const CHUNK_LENGTH = 100_000;

export interface FollowUpOptions {
  /** If it already names a job with another payload, this job fails, unless `keepFirst`. */
  key?: string;
  keepFirst?: boolean;
  delayMs?: number;
  priority?: Priority;
}

export interface JoinOptions {
  /** The queue of the last step. */
  then: string;
  /** The last step's payload, if it is not this job's. */
  payload?: unknown;
  /** Tells this join from the job's others. */
  key?: string;
  despiteFailures?: boolean;
}

/** The job in hand. It ends once its handler has returned, and all that it has asked for is done. */
export class Job<Payload = Untyped> {
  readonly id: string;
  readonly queue: string;
  readonly attempt: number;
  readonly isLastAttempt: boolean;
  /** Whether the job has a row in the ledger, which keeps its result, cost and log. */
  readonly isTracked: boolean;
  readonly keepsCheckpoints: boolean;
  /** The W3C header that puts your own spans under the job's. */
  readonly traceparent: string | null;
  readonly #run: Run;
  readonly envelope: Envelope;
  readonly payload: Payload;

  /** @internal */
  constructor(run: Run, envelope: Envelope, payload: Payload) {
    this.#run = run;
    this.envelope = envelope;
    this.payload = payload;
    this.id = envelope.id;
    this.queue = run.facts.queue;
    this.attempt = run.facts.attempt;
    this.isLastAttempt = run.facts.is_last_attempt;
    this.isTracked = run.facts.is_tracked;
    this.keepsCheckpoints = run.facts.keeps_checkpoints;
    this.traceparent = run.facts.traceparent;
  }

  /** Aborts when the job is cancelled or has timed out. The handler then has 7 s to return. */
  get signal(): AbortSignal {
    return this.#run.signal;
  }

  /** Whether the worker was asked to stop. A long job may then throw `Snooze`. */
  isStopping(): boolean {
    return this.#run.link.stopping.signal.aborted;
  }

  /**
   * Calls `call(...args)` and stores its value, or gives the stored one. A step is known by its
   * name and its arguments, so pass all that the value depends on. The value comes back from JSON.
   */
  step<A extends unknown[], T>(
    name: string | StepOptions,
    call: (...args: A) => T | Promise<T>,
    ...args: A
  ): Promise<T> {
    return runStep(this.#run, typeof name === "string" ? { name } : name, call, args);
  }

  /** Publishes a follow-up in this job's batch and trace, and returns its id. */
  async publish(queue: string, payload: unknown, options: FollowUpOptions = {}): Promise<string> {
    const { key, keepFirst, delayMs, priority, ...others } = options;
    refuseOthers(others);
    const sending = { key, priority, keep_first: keepFirst, delay_ms: milliseconds(delayMs) };
    const fields = { queue, payload: toJson(payload, "the payload"), ...sending };
    return (await this.#ask<{ id: string }>("publish", fields)).id;
  }

  /**
   * Makes a join: a child on `queue` for each payload, and a last step. If `payloads` throws,
   * nothing is recorded. Returns the last step's id.
   */
  async fanOut(
    queue: string,
    payloads: Iterable<unknown> | AsyncIterable<unknown>,
    options: JoinOptions,
  ): Promise<string> {
    const { then, payload, key, despiteFailures, ...others } = options;
    refuseOthers(others);
    if (!then) throw new TypeError("fanOut needs `then`, the queue of its last step");
    if (typeof payloads === "string") throw new TypeError("payloads is one value: give a list");
    const own = payload === undefined ? undefined : toJson(payload, "the last step's payload");
    return this.#run.perform("fanOut", async (channel) => {
      let [chunk, count] = ["", 0];
      const send = async () => {
        await channel.ask("add_children", { queue, children: new Json(`[${chunk.slice(1)}]`) });
        chunk = "";
      };
      for await (const child of payloads) {
        chunk += `,${jsonObject({ payload: toJson(child, "a child's payload") }).text}`;
        count += 1;
        if (chunk.length > CHUNK_LENGTH) await send();
      }
      await send();
      const join = { queue: then, count, payload: own, key, despite_failures: despiteFailures };
      return (await channel.ask<{ id: string }>("join", join)).id;
    });
  }

  /** In a last step, its children in the order they were given. */
  children(): Promise<Child[]> {
    return this.#listing("children");
  }

  /** In a last step, the results of its children that are done, in order. */
  async results<T = Untyped>(): Promise<T[]> {
    return (await this.children()).filter((it) => it.state === "done").map((it) => it.result as T);
  }

  /** In a last step, the children and their descendants that are dead or cancelled. */
  failures(): Promise<Child[]> {
    return this.#listing("failures");
  }

  /** Frees the slot for this long. The handler then starts again, and passes its stored steps. */
  async sleep(name: string, durationMs: number): Promise<void> {
    await this.#ask("sleep", { name, duration_ms: milliseconds(durationMs) });
  }

  /** Frees the slot until the signal `name` comes. Gives its value, or undefined after the timeout. */
  async waitFor<T = Untyped>(
    name: string,
    options: { timeoutMs?: number } = {},
  ): Promise<T | undefined> {
    const { timeoutMs, ...others } = options;
    refuseOthers(others);
    const fields = { name, timeout_ms: milliseconds(timeoutMs) };
    const reply = await this.#ask<{ timed_out: boolean; value: T }>("wait", fields);
    return reply.timed_out ? undefined : reply.value;
  }

  /** What an earlier run of this job saved, or null. */
  async loadCheckpoint<T = Untyped>(): Promise<T | null> {
    return (await this.#ask<{ checkpoint: T | null }>("load_checkpoint", {})).checkpoint;
  }

  /** Saves the job's place, as at most 64 KiB of JSON. */
  async saveCheckpoint(checkpoint: unknown): Promise<void> {
    await this.#ask("save_checkpoint", { checkpoint: toJson(checkpoint, "the checkpoint") });
  }

  /** Says how far the job has come. */
  progress(done: number, total: number, note?: string): void {
    this.#run.tell("progress", {
      done: Math.trunc(done),
      total: Math.trunc(total),
      note: note && sendable(note),
    });
  }

  /** Adds to the cost of the step that it is in, or else of the job. Failed runs count too. */
  addCost(amount: number): void {
    const step = currentStep();
    if (step.idempotencyKey) step.addCost(amount);
    else this.#run.tell("add_cost", { amount });
  }

  /** Sets the job's result, as returning it does. */
  setResult(result: unknown): void {
    this.#run.tell("set_result", { result: toJson(result, "the result") });
  }

  #ask<T>(op: string, fields: Fields): Promise<T> {
    return this.#run.perform(op, (channel) => channel.ask<T>(op, fields));
  }

  #listing(op: string): Promise<Child[]> {
    return this.#run.perform(op, async (channel) => {
      const all: Child[] = [];
      for (;;) {
        const { children } = await channel.ask<{ children: Child[] }>(op, { from: all.length });
        if (children.length === 0) return all;
        all.push(...children);
      }
    });
  }
}
