// What the ledger says of jobs and batches. The fields are those of `fedctl`'s JSON.

/** What nobody has given a type or a schema. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Untyped = any;

export type Priority = "normal" | "high";
export type JobState = "pending" | "running" | "done" | "dead" | "cancelled" | "sent";

export interface Envelope {
  id: string;
  queue: string;
  created_at: string;
  source?: string;
  parent_id?: string;
  batch?: string;
  payload: unknown;
}

/** A job that a last step has waited for. `error` is its cause, if it is dead. */
export interface Child {
  id: string;
  queue: string;
  state: JobState;
  payload: Untyped;
  result: Untyped;
  error: string | null;
}

/** Where one job stands. `error` is its latest failure, unless it is done. */
export interface JobStatus {
  id: string;
  queue: string;
  state: JobState;
  key: string | null;
  batch: string | null;
  parent_id: string | null;
  result: Untyped;
  progress: { done: number; total: number; note: string | null } | null;
  error: string | null;
  runs: number;
  cost: number;
  created_at: string;
  run_at: string | null;
  finished_at: string | null;
  last_steps: string[];
  blocked_by: string | null;
}

/** A batch's jobs, counted at one instant, follow-ups included. */
export interface BatchStatus {
  name: string;
  /** Whether every job has succeeded. */
  is_done: boolean;
  total: number;
  done: number;
  dead: number;
  cancelled: number;
  withdrawn: number;
  pending: number;
  running: number;
  cost: number;
  projected_cost: number | null;
  budget: number | null;
  max_dead: number | null;
  seconds_left: number | null;
  paused: string | null;
  quote: Quote | null;
  is_cancelled: boolean;
  causes: { queue: string; reason: string; count: number; sample: { id: string; error: string } }[];
  queues: { queue: string; total: number; done: number; dead: number; pending: number }[];
  stalled: { reason: string }[];
}

/** A job that is done, and what it returned. */
export interface Result {
  id: string;
  queue: string;
  parent_id: string | null;
  payload: Untyped;
  result: Untyped;
}

/** What one step of one stage has cost. `step` is null for costs outside steps. */
export interface StepSpend {
  queue: string;
  step: string | null;
  calls: number;
  failed: number;
  reused: number;
  cost: number;
  wasted: number;
  usage: Record<string, number>;
}

/** What a pilot says of its whole batch. The 90% interval is null if the sample is too small. */
export interface Quote {
  cost: number;
  cost_low: number | null;
  cost_high: number | null;
  seconds: number;
  limit: string | null;
  dead: number;
  sampled: number;
  records: number;
}

/** A job whose outcome differs between two batches. `old` and `new` are its results. */
export interface Difference {
  id: string;
  queue: string;
  change: "changed" | "new" | "missing";
  payload: Untyped;
  old: Untyped;
  new: Untyped;
  old_state: JobState | null;
  new_state: JobState | null;
  error: string | null;
  fields: { path: string; old?: Untyped; new?: Untyped }[];
}
