// Runs an app's pipeline with no server, for tests.

import { text } from "node:stream/consumers";

import type { App } from "./app.js";
import { dispatch } from "./dispatch.js";
import { FederationError } from "./errors.js";
import { expectVersion, startFedctl } from "./fedctl.js";
import { refuseOthers, toJson } from "./json.js";
import type { JobState, Untyped } from "./records.js";

/** One job of a pipeline. `calls` names the steps that it called and did not reuse. */
export interface ReportedJob {
  id: string;
  queue: string;
  state: JobState;
  payload: Untyped;
  result: Untyped;
  error: string | null;
  runs: number;
  calls: string[];
}

/** What became of a job and all its descendants, in the order they were made. */
export interface Report {
  jobs: ReportedJob[];
  cost: number;
  /** Whether every job is done. One whose queue has no handler stays pending. */
  isDone: boolean;
  /** The jobs of one queue. */
  on(queue: string): ReportedJob[];
}

export interface HarnessOptions {
  /** A job that waits for one of these gets its value. Any other wait times out. */
  signals?: Record<string, unknown>;
  /** For each name, one run fails just after a call of that step is stored. */
  failAfter?: string[];
}

/**
 * Runs jobs through the worker's own executor, one at a time, with the app's hooks. Retries,
 * delays, sleeps and limits take no time.
 */
export class Harness {
  constructor(
    private readonly app: App,
    private readonly options: HarnessOptions = {},
  ) {}

  /** Runs one job, and all that descends from it. */
  async run(queue: string, payload: unknown): Promise<Report> {
    const { signals = {}, failAfter = [], ...others } = this.options;
    refuseOthers(others);
    const trial = {
      queue,
      payload: toJson(payload, "the payload"),
      signals,
      fail_after: failAfter,
    };
    return this.app.withHooks(async () => {
      const { child, started } = startFedctl("harness");
      await started;
      const complaint = text(child.stderr);
      const running = dispatch(this.app.handlers, child.stdout, child.stdin, trial);
      const [greeting, report] = await running.finally(() => child.kill());
      expectVersion(greeting?.is === "version" && greeting.version);
      if (!report) {
        throw new FederationError("invalid_input", (await complaint).replace("error: ", "").trim());
      }
      const { jobs, cost } = report as unknown as Report;
      const isDone = jobs.every((job) => job.state === "done");
      return { jobs, cost, isDone, on: (name) => jobs.filter((job) => job.queue === name) };
    });
  }
}
