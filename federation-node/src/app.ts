// The handlers of one process.

import { once } from "node:events";
import { connect } from "node:net";
import { format, inspect } from "node:util";

import { dispatch, type Handlers } from "./dispatch.js";
import { FederationError, Interrupted } from "./errors.js";
import { expectVersion } from "./fedctl.js";
import type { Job } from "./job.js";
import { milliseconds, refuseOthers, sendable } from "./json.js";
import type { Untyped } from "./records.js";
import { scope } from "./run.js";
import type { Schema } from "./schema.js";
import { startWatchdog } from "./watchdog.js";

/** After the stop hooks, a connection that was left open keeps the process for this long. */
const EXIT_DELAY_MS = 1000;

/** What is left out comes from the flags of `fedctl work`: 1 slot, 5 attempts, 5 s and 1 h by default. */
export interface HandlerOptions<Payload> {
  slots?: number;
  maxAttempts?: number;
  backoffMs?: number;
  timeoutMs?: number;
  /** A payload that does not fit it is dead as `undecodable`. */
  schema?: Schema<Payload>;
}

type Handle<Payload> = (job: Job<Payload>) => unknown;

/** The handlers of one process, which `fedctl work --app -- node FILE` runs. */
export class App {
  /** @internal */
  readonly handlers: Handlers = new Map();
  readonly #startHooks: (() => unknown)[] = [];
  readonly #stopHooks: (() => unknown)[] = [];

  /** Makes a function the handler of `queue`. It takes the job, and returns the job's result. */
  handler<Payload = Untyped>(queue: string, handle: Handle<Payload>): this;
  handler<Payload = Untyped>(
    queue: string,
    options: HandlerOptions<Payload>,
    handle: Handle<Payload>,
  ): this;
  handler(
    queue: string,
    ...rest: [Handle<Untyped>] | [HandlerOptions<unknown>, Handle<Untyped>]
  ): this {
    const [options, handle] = rest.length === 1 ? [{}, rest[0]] : rest;
    if (typeof handle !== "function") throw new TypeError("a handler's function comes last");
    const { slots, maxAttempts, backoffMs, timeoutMs, schema, ...others } = options;
    refuseOthers(others);
    for (const [name, count] of Object.entries({ slots, maxAttempts })) {
      if (count !== undefined && !(Number.isInteger(count) && count > 0 && count < 2 ** 31)) {
        throw new TypeError(`${name} is a whole number above 0, and not ${inspect(count)}`);
      }
    }
    if (schema && !("~standard" in schema)) {
      throw new TypeError("schema must follow the Standard Schema, as those of zod and valibot do");
    }
    if (this.handlers.has(queue)) throw new TypeError(`${queue} has a handler already`);
    const times = { backoff_ms: milliseconds(backoffMs), timeout_ms: milliseconds(timeoutMs) };
    const settings = { queue, slots, max_attempts: maxAttempts, ...times };
    this.handlers.set(queue, { handle, schema, settings });
    return this;
  }

  /** Runs a function before the first job, as to load a model. */
  onStart(hook: () => unknown): this {
    this.#startHooks.push(hook);
    return this;
  }

  /** Runs a function after the last job. The hooks run in reverse order, and have 10 s. */
  onStop(hook: () => unknown): this {
    this.#stopHooks.unshift(hook);
    return this;
  }

  /** Runs jobs until the worker stops, and then ends the process. */
  async serve(): Promise<void> {
    const path = process.env.FED_APP_SOCKET;
    delete process.env.FED_APP_SOCKET;
    if (!path) {
      const advice = `run \`fedctl work --app -- node ${process.argv[1]}\``;
      throw new FederationError("config", `an app needs its worker: ${advice}`);
    }
    expectVersion(process.env.FED_VERSION);
    // A supervisor may signal every process of a service, and the jobs in hand must still finish.
    for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => undefined);
    process.on("unhandledRejection", failItsJob);
    await this.withHooks(async () => {
      copyConsoleToJobLogs();
      const socket = connect(path);
      await once(socket, "connect");
      startWatchdog(path, () => scope.getStore()?.run?.facts.job ?? 0);
      await dispatch(this.handlers, socket, socket);
    });
    setTimeout(() => process.exit(), EXIT_DELAY_MS).unref();
  }

  /** @internal */
  async withHooks<T>(work: () => Promise<T>): Promise<T> {
    for (const hook of this.#startHooks) await hook();
    try {
      return await work();
    } finally {
      for (const hook of this.#stopHooks) await hook();
    }
  }
}

/** By default Node would end the process, and all its jobs with it. */
function failItsJob(error: unknown): void {
  const own = scope.getStore();
  const run = own?.run;
  if (!own) throw error;
  if (!run) console.error("a micro-batch left work that failed:", error);
  else if (!run.hasEnded) run.fail(error);
  else if (!(error instanceof Interrupted)) {
    console.error("job %s has ended, and left work that failed:", run.id, error);
  }
}

function copyConsoleToJobLogs(): void {
  for (const level of ["debug", "log", "info", "warn", "error"] as const) {
    const print = console[level].bind(console);
    console[level] = (...parts: unknown[]) => {
      print(...parts);
      const run = scope.getStore()?.run;
      if (run?.facts.is_tracked) {
        const text = `${new Date().toISOString()} ${level.toUpperCase()} ${format(...parts)}`;
        run.tell("log", { text: `${sendable(text)}\n` });
      }
    };
  }
}
