// The verdicts that a handler throws, and the errors that a client throws.

import { inspect } from "node:util";

import { milliseconds, refuseOthers, sendable } from "./json.js";
import type { JobStatus } from "./records.js";

type VerdictName = "retry" | "snooze" | "unavailable" | "throttled" | "dead_letter" | "undecodable";

/** Spends an attempt, as any error does. `waitMs` replaces the backoff. */
export class JobError extends Error {
  /** @internal */
  readonly verdict: VerdictName = "retry";
  readonly waitMs: number | undefined;

  constructor(message = "", options: { waitMs?: number; cause?: unknown } = {}) {
    const { waitMs, cause, ...others } = options;
    refuseOthers(others);
    if (typeof message === "object" && !((message as unknown) instanceof Error)) {
      throw new TypeError(`${new.target.name} takes a message, and then its options`);
    }
    super(message, cause === undefined ? {} : { cause });
    this.name = new.target.name;
    this.waitMs = milliseconds(waitMs);
  }
}

/** Runs the job again after `waitMs`, or at once without it, with no attempt spent. */
export class Snooze extends JobError {
  /** @internal */
  override readonly verdict = "snooze";
}

/** The run is over for now: the job waits, was cancelled or has timed out. Let it pass. */
export class Interrupted extends Snooze {}

/** A dependency is down. The job goes back, and the worker holds for at least `waitMs`. */
export class Unavailable extends JobError {
  /** @internal */
  override readonly verdict = "unavailable";
}

/** The provider said 429. The step's limit slows, and the call is made again after `waitMs`. */
export class Throttled extends JobError {
  /** @internal */
  override readonly verdict = "throttled";
}

/** No retry can help, so the job goes to the dead-letter queue. */
export class DeadLetter extends JobError {
  /** @internal */
  override readonly verdict = "dead_letter";
}

export class Undecodable extends JobError {
  /** @internal */
  override readonly verdict = "undecodable";
}

/**
 * `unavailable` can succeed later. `unconfirmed` may have taken effect, and is safe to repeat
 * with a key.
 */
export type ErrorKind =
  | "config"
  | "invalid_input"
  | "not_found"
  | "conflict"
  | "unavailable"
  | "unconfirmed"
  | "timeout"
  | "job_failed"
  | "other";

/** A client's request failed. */
export class FederationError extends Error {
  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
    this.name = new.target.name;
  }
}

/** A job whose result was asked for did not end done. */
export class JobFailed extends FederationError {
  constructor(readonly status: JobStatus) {
    const cause = status.error ? `: ${status.error}` : "";
    super("job_failed", `job ${status.id} is ${status.state}${cause}`);
  }
}

const PRECEDENCE = [DeadLetter, Unavailable, Throttled, Snooze, JobError];

function leaves(error: unknown): unknown[] {
  const inner = error instanceof AggregateError ? (error.errors as unknown[]) : [];
  return inner.length > 0 ? inner.flatMap(leaves) : [error];
}

/** The error that decides, among those that an AggregateError has gathered. */
export function deciding(error: unknown): unknown {
  const all = leaves(error);
  return PRECEDENCE.map((kind) => all.find((it) => it instanceof kind)).find(Boolean) ?? all[0];
}

export function ownLine(error: unknown): string {
  if (error instanceof JobError) return sendable(error.message || error.name);
  if (!(error instanceof Error))
    return sendable(typeof error === "string" ? error : inspect(error));
  // `fetch` says only "fetch failed", and has the reason as its cause.
  const cause = error.cause instanceof Error ? ` (${error.cause.message})` : "";
  return sendable(`${error.name}: ${error.message}${cause}`);
}

/** JavaScript can throw anything, `undefined` included. */
export interface Failure {
  error: unknown;
}

/** The fields that tell the worker how a run or a call has ended. */
export function verdictOf(failure: Failure | undefined) {
  if (!failure) return { verdict: "done", cause: undefined };
  const error = deciding(failure.error);
  const { verdict, waitMs } = error instanceof JobError ? error : new JobError();
  return { verdict, cause: ownLine(error), wait_ms: waitMs };
}
