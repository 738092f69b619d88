// One run of a job: what it has asked of the worker, and how it ends.

import { AsyncLocalStorage } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { setImmediate } from "node:timers/promises";

import { type Failure, Interrupted } from "./errors.js";
import type { Fields } from "./json.js";
import type { JobFacts, Link } from "./link.js";

/** What the running code is part of. `stepKey` is the idempotency key of its step. */
export interface Scope {
  run?: Run;
  stepKey?: string;
  /** Takes what the code reports, if that is not for the worker. */
  note?: (op: string, fields: Fields) => void;
}

export const scope = new AsyncLocalStorage<Scope>();

export interface Channel {
  ask<T>(op: string, fields?: Fields, id?: number, until?: AbortSignal): Promise<T>;
  /** As `ask`, for what was paid for. The end of the run does not cut it off. */
  insist<T>(op: string, fields: Fields): Promise<T>;
}

export class Run {
  id = "";
  hasEnded = false;
  readonly stepsWithoutInput = new Set<string>();
  readonly #open = new Set<Promise<unknown>>();
  // Most runs need neither, and they are slow to make.
  #cancelled?: AbortController;
  #failed?: AbortController;
  #forced?: Failure;

  constructor(
    readonly link: Link,
    readonly facts: JobFacts,
    readonly isTrial: boolean,
  ) {}

  get signal(): AbortSignal {
    return (this.#cancelled ??= controller()).signal;
  }

  interrupt(): void {
    (this.#cancelled ??= controller()).abort(
      new Interrupted("the job was cancelled, or has timed out"),
    );
    (this.#failed ??= controller()).abort();
  }

  /** Fails the run, whatever its handler returns. */
  fail(error: unknown): void {
    this.#forced ??= { error };
  }

  get #stepKey(): string | undefined {
    const own = scope.getStore();
    return own?.run === this ? own.stepKey : undefined;
  }

  tell(op: string, fields: Fields): void {
    this.link.send({ op, job: this.facts.job, inside: this.#stepKey, ...fields });
  }

  /** Runs requests that belong together, such as those of one step. The run waits for them. */
  perform<T>(name: string, work: (channel: Channel) => Promise<T>): Promise<T> {
    if (this.hasEnded) {
      return Promise.reject(new Error(`${name} came after the handler of job ${this.id} returned`));
    }
    const [channel, inside] = [this.link.nextNumber(), this.#stepKey];
    // A step that is being paid for may finish its own steps after the handler has failed.
    const signal = inside ? this.signal : (this.#failed ??= controller()).signal;
    const ask = async <R>(op: string, fields: Fields, id?: number, until?: AbortSignal) => {
      const request = { op, job: this.facts.job, channel, inside, ...fields };
      try {
        return await this.link.ask<R>(id ?? this.link.nextNumber(), request, until);
      } catch (error) {
        if (error instanceof Interrupted) this.fail(error);
        throw error;
      }
    };
    const performing = work({
      ask: (op, fields = {}, id, until = signal) => ask(op, fields, id, until),
      insist: (op, fields) => ask(op, fields),
    });
    this.#open.add(performing);
    // The caller gets a promise of its own, so that a failure which it does not await is noticed.
    return performing.finally(() => {
      this.#open.delete(performing);
      this.tell("close", { channel });
    });
  }

  /** Runs the handler, waits for what it has left open, and returns its failure. */
  async handle(handling: () => Promise<void>): Promise<Failure | undefined> {
    let failure: Failure | undefined;
    try {
      await handling();
    } catch (error) {
      failure = { error };
      (this.#failed ??= controller()).abort();
    }
    // Node reports a rejection that nobody has awaited before its loop's next turn.
    do {
      await Promise.allSettled(this.#open);
      await setImmediate();
    } while (this.#open.size > 0);
    this.hasEnded = true;
    return failure ?? this.#forced;
  }
}

function controller(): AbortController {
  const made = new AbortController();
  setMaxListeners(0, made.signal);
  return made;
}
