//! What a handler is given beside its job.

use std::{fmt, sync::Arc, time::Duration};

use federation_core::{
    Envelope, JobError, JobId, Priority,
    internal::{Backoff, cancelled_error, is_too_deep, progress},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{
    CheckpointKey, Reply, Services,
    asked::Asked,
    clock::Clock,
    run_steps::{RunSteps, expect_outside_step},
};
use crate::{
    error::{ErrorKind, Refusal},
    observe::TraceContext,
};

const MAX_CHECKPOINT_BYTES: usize = 64 * 1024;
const MAX_RESULT_BYTES: usize = 1024 * 1024;

/// What a handler knows of the job that it runs, and what it can ask for.
///
/// A clone is cheap, and can be moved into `spawn_blocking` or a task. There, call
/// its async methods with [`Handle::block_on`](tokio::runtime::Handle::block_on). The
/// job ends when the handler returns, so wait for whatever has a clone.
///
/// ```
/// # use federation_sdk::*;
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Render { report: u64 }
/// # impl Job for Render { const QUEUE: &'static str = "reports.render"; }
/// async fn split(reports: &[u64], ctx: &Context) -> JobResult {
///     for (done, &report) in (1..).zip(reports) {
///         ctx.publish(&Render { report }).await?;
///         ctx.progress(done, reports.len() as u64);
///     }
///     ctx.set_result(&reports.len())
/// }
/// ```
#[derive(Clone)]
pub struct Context(pub(super) Arc<RunState>);

pub(super) struct RunState {
    pub envelope: Envelope,
    pub attempt: u32,
    pub max_attempts: u32,
    pub priority: Priority,
    pub trace: Option<TraceContext>,
    pub services: Services,
    pub clock: Clock,
    pub asked: Mutex<Asked>,
    pub steps: RunSteps,
}

impl Context {
    /// The job's id: the natural key for making its effects idempotent.
    pub fn id(&self) -> JobId {
        self.0.envelope.id()
    }

    /// The job's queue, source, parent, batch and time of making.
    pub fn envelope(&self) -> &Envelope {
        &self.0.envelope
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// Whether a failure now sends the job to the dead-letter queue.
    pub fn is_last_attempt(&self) -> bool {
        self.0.attempt >= self.0.max_attempts
    }

    /// Whether the worker was asked to stop. A long job may then save its place
    /// and return [`JobError::snooze`]; otherwise the worker waits for it.
    pub fn is_stopping(&self) -> bool {
        self.0.services.stopping.is_cancelled()
    }

    /// Resolves once [`is_stopping`](Self::is_stopping) is true.
    pub async fn stopping(&self) {
        self.0.services.stopping.cancelled().await;
    }

    /// Whether the job was cancelled, or given to another worker. If that happens
    /// before the handler returns, the run is no success. Asking changes nothing.
    ///
    /// The handler should then clean up and return. After 10 s it is dropped.
    pub fn is_cancelled(&self) -> bool {
        self.0.services.report.interruption().is_some()
    }

    /// Resolves once [`is_cancelled`](Self::is_cancelled) is true.
    pub async fn cancelled(&self) {
        self.0.services.report.interrupted().await;
    }

    /// Says how far the job has come. It never waits: with a database, the worker
    /// passes on the latest figures about once a second.
    pub fn progress(&self, done: u64, total: u64) {
        self.0.services.report.set_progress(progress(done, total, None));
    }

    /// As [`progress`](Self::progress), with a note that is cut at 200 characters.
    pub fn progress_with_note(&self, done: u64, total: u64, note: &str) {
        self.0.services.report.set_progress(progress(done, total, Some(note)));
    }

    /// Sets the job's result, as at most 1 MiB of JSON. If this run succeeds, the
    /// ledger stores it with the done state. A job outside the ledger keeps none.
    /// The error parks the job, so pass it on with `?`.
    pub fn set_result<T: Serialize + ?Sized>(&self, value: &T) -> Result<(), JobError> {
        expect_outside_step("setting the result")?;
        let json = serde_json::to_string(value).map_err(|error| {
            JobError::dead_letter(format!("the result cannot be written as JSON: {error}"))
        })?;
        let fault = if json.len() > MAX_RESULT_BYTES {
            format!("the result is {} bytes, over the limit of 1 MiB", json.len())
        } else if is_too_deep(json.as_bytes()) {
            "the result is nested deeper than the limit of 128 levels".to_owned()
        } else {
            self.0.services.report.set_result(json);
            return Ok(());
        };
        Err(JobError::dead_letter(fault))
    }

    /// Adds to what the job has cost outside its [steps](Self::step), in a unit of your choice. The
    /// ledger counts every run, failed ones too, against the batch's budget. It never waits. An
    /// amount that is negative or not finite parks the job.
    pub fn add_cost(&self, amount: f64) {
        self.0.services.report.add_cost(amount);
    }

    /// The value that an earlier run of this job saved, if any did.
    ///
    /// One that no longer decodes as `T` is logged and counts as none, so the
    /// job starts over. In a database outage this waits, as [`publish`](Self::publish) does.
    pub async fn load_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, JobError> {
        let Some(checkpoints) = &self.0.services.checkpoints else { return Ok(None) };
        let saved = self.retrying(|| checkpoints.load(self.checkpoint_key())).await?;
        self.0.asked.lock().may_have_resumed = true;
        saved.iter().for_each(|json| self.0.asked.lock().pass_checkpoint(json));
        let decoded = saved.map(|json| serde_json::from_str(&json)).transpose();
        Ok(decoded.unwrap_or_else(|error| {
            tracing::warn!(%error, "the checkpoint does not decode, so the job starts over");
            None
        }))
    }

    /// Saves the job's place, as at most 64 KiB of JSON. It survives retries,
    /// crashes, deploys and replay, and is cleared when the job is done.
    ///
    /// Without a database it is not kept: see [`keeps_checkpoints`](Self::keeps_checkpoints).
    pub fn save_checkpoint<'a, T: Serialize>(
        &'a self,
        value: &T,
    ) -> impl Future<Output = Result<(), JobError>> + Send + use<'a, T> {
        let json = serde_json::to_string(value);
        async move {
            let json = json.map_err(JobError::dead_letter)?;
            if json.len() > MAX_CHECKPOINT_BYTES {
                let cause =
                    format!("the checkpoint is {} bytes, over the limit of 64 KiB", json.len());
                return Err(JobError::dead_letter(cause));
            }
            let Some(checkpoints) = &self.0.services.checkpoints else { return Ok(()) };
            self.retrying(|| checkpoints.save(self.checkpoint_key(), &json)).await?;
            self.0.asked.lock().pass_checkpoint(&json);
            Ok(())
        }
    }

    /// True with feature `postgres` and `FEDERATION_DATABASE_URL`. Otherwise a
    /// snoozed job starts over, so it should finish instead.
    pub fn keeps_checkpoints(&self) -> bool {
        self.0.services.checkpoints.is_some()
    }

    fn checkpoint_key(&self) -> CheckpointKey {
        let payload = self.0.envelope.payload_json().as_bytes();
        CheckpointKey {
            job: self.id(),
            payload_digest: Uuid::new_v5(&Uuid::NAMESPACE_OID, payload),
        }
    }

    /// Repeats a request through an outage, with the job's timeout standing still.
    pub(super) async fn retrying<'a, T>(
        &self,
        request: impl Fn() -> Reply<'a, T>,
    ) -> Result<T, JobError> {
        let _pause = self.0.clock.pause();
        let mut failures = 0u32;
        loop {
            let cause = match request().await {
                Ok(value) => return Ok(value),
                Err(_) if self.is_cancelled() => return Err(cancelled_error()),
                // A missing queue needs an operator, so the worker holds.
                Err(error) if error.kind() == ErrorKind::Topology => {
                    return Err(JobError::unavailable(error));
                }
                Err(error) if error.refusal() == Some(Refusal::Permanent) => {
                    return Err(JobError::dead_letter(error));
                }
                Err(error) => error.to_string(),
            };
            failures = failures.saturating_add(1);
            let wait = Backoff::RECOVERY.after(failures);
            tracing::warn!(cause, ?wait, "the job is waiting");
            if tokio::time::timeout(wait, self.stopping()).await.is_ok() {
                return Err(JobError::unavailable(cause));
            }
        }
    }
}

/// How much of its timeout the run has used.
pub fn run_time(ctx: &Context) -> Duration {
    ctx.0.clock.elapsed()
}

/// Ends the run with `verdict`, whatever its handler returns.
pub fn force_verdict(ctx: &Context, verdict: JobError) {
    ctx.0.services.report.force(verdict);
}

/// The W3C header that puts work in the job's trace: under the current span, if that is exported.
pub fn traceparent(ctx: &Context) -> Option<String> {
    #[cfg(feature = "otel")]
    if let Some(own) = crate::observe::traces::trace_context(&tracing::Span::current()) {
        return Some(own.parent);
    }
    ctx.0.trace.as_ref().map(|trace| trace.parent.clone())
}

/// Adds a program's output to the run's log.
pub fn append_log(ctx: &Context, output: &[u8]) {
    if ctx.0.services.has_row {
        ctx.0.services.report.log.add(output);
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context.field("id", &self.id()).field("attempt", &self.0.attempt).finish_non_exhaustive()
    }
}
