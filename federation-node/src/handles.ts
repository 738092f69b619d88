// A client's hold on one tracked job or one batch.

import { FederationError, JobFailed } from "./errors.js";
import { refuseOthers, toJson } from "./json.js";
import type { Producer, WaitOptions } from "./producer.js";
import type {
  BatchStatus,
  Difference,
  JobState,
  JobStatus,
  Result,
  StepSpend,
  Untyped,
} from "./records.js";

export interface BatchLimits {
  budget?: number;
  maxDead?: number;
  weight?: number;
  /** How many records run before the batch pauses with a quote. */
  pilot?: number;
}

export function limitsOf({ budget, maxDead, weight, pilot, ...others }: BatchLimits) {
  refuseOthers(others);
  return { budget, max_dead: maxDead, weight, pilot };
}

/** A job of the ledger. */
export class TrackedJob {
  readonly id: string;
  readonly #producer: Producer;
  readonly #batch: string | undefined;

  /** @internal */
  constructor(producer: Producer, id: string, batch?: string) {
    this.#producer = producer;
    this.id = id;
    this.#batch = batch;
  }

  /** Where the job stands now. */
  async status(): Promise<JobStatus> {
    const found = await this.#producer.ask<JobStatus | null>("job", { id: this.id });
    const why = "it was not tracked, is not yet committed, or has been pruned";
    if (!found) throw new FederationError("not_found", `the ledger has no job ${this.id}: ${why}`);
    return found;
  }

  /** Waits until the job has ended. If it made a join, this gives the last step's status. */
  wait(options?: WaitOptions): Promise<JobStatus> {
    return this.#producer.ask("wait_for_job", { id: this.id }, options);
  }

  /** Waits as `wait` does, and gives the result, or throws `JobFailed`. */
  async result<T = Untyped>(options?: WaitOptions): Promise<T> {
    const status = await this.wait(options);
    if (status.state !== "done") throw new JobFailed(status);
    return status.result as T;
  }

  /** Cancels the job and its descendants, and gives its state. `running` is told to stop. */
  async cancel(): Promise<JobState> {
    const fields = { id: this.id, batch: this.#batch };
    return (await this.#producer.ask<{ state: JobState }>("cancel", fields)).state;
  }

  /** Sends a signal, which the job gets from `waitFor`, now or later. */
  async signal(name: string, value?: unknown): Promise<void> {
    const fields = { id: this.id, batch: this.#batch, name, value: toJson(value, "the signal") };
    await this.#producer.ask("signal", fields);
  }
}

/** A named set of jobs that can prove it finished. */
export class Batch {
  readonly name: string;
  readonly #producer: Producer;

  /** @internal */
  constructor(producer: Producer, name: string) {
    this.#producer = producer;
    this.name = name;
  }

  #status(action: unknown, options?: WaitOptions): Promise<BatchStatus> {
    return this.#producer.ask<BatchStatus>("batch", { name: this.name, action }, options);
  }

  /** Counts its jobs. */
  status(): Promise<BatchStatus> {
    return this.#status("status");
  }

  /** Waits until no job is left to run, or its pilot has run. `is_done` then says whether all succeeded. */
  wait(options?: WaitOptions): Promise<BatchStatus> {
    return this.#status("wait", options);
  }

  /** Starts no more of its jobs. */
  pause(): Promise<BatchStatus> {
    return this.#status("pause");
  }

  /** Lifts a pause or ends a pilot, and sets the limits that are given. */
  async resume(limits: BatchLimits = {}): Promise<BatchStatus> {
    return this.#status({ resume: limitsOf(limits) });
  }

  /** Cancels all its pending jobs, for good. */
  cancel(): Promise<BatchStatus> {
    return this.#status("cancel");
  }

  /** What each step of each stage has cost. */
  spend(): Promise<StepSpend[]> {
    return this.#producer.ask("batch", { name: this.name, action: "spend" });
  }

  /** Makes a new batch of its records, which pays only for the steps that have changed. */
  async rerun(name: string, options: BatchLimits & { from?: string } = {}): Promise<Batch> {
    const { from, ...others } = options;
    await this.#status({ rerun: { new: name, from, limits: limitsOf(others) } });
    return new Batch(this.#producer, name);
  }

  /** The jobs whose outcome differs from that in the batch `old`. */
  diff(old: Batch | string, queue?: string): AsyncGenerator<Difference> {
    const diff = { old: typeof old === "string" ? old : old.name, queue };
    return this.#producer.listing("batch", { name: this.name, action: { diff } });
  }

  /** The jobs that are done and have a result, in the order they were added. */
  results(queue?: string): AsyncGenerator<Result> {
    return this.#producer.listing("batch", { name: this.name, action: { results: { queue } } });
  }
}
