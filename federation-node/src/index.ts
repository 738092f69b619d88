export { App, type HandlerOptions } from "./app.js";
export {
  Client,
  type ClientOptions,
  type EnqueueOptions,
  type PublishOptions,
  type SubmitOptions,
} from "./client.js";
export {
  DeadLetter,
  type ErrorKind,
  FederationError,
  Interrupted,
  JobError,
  JobFailed,
  Snooze,
  Throttled,
  Unavailable,
} from "./errors.js";
export type { Batch, BatchLimits, TrackedJob } from "./handles.js";
export type { FollowUpOptions, Job, JoinOptions } from "./job.js";
export { microBatch, type MicroBatchOptions } from "./micro-batch.js";
export type { WaitOptions } from "./producer.js";
export type * from "./records.js";
export type { Schema } from "./schema.js";
export { currentStep, type Step, type StepOptions } from "./step.js";
