use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use federation_core::{Envelope, Job, JobError, JobId, internal::Backoff};
use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    PublishOptions, WorkerHandle,
    clock::Clock,
    publisher::{Lineage, Outgoing},
};

const MAX_CHECKPOINT_BYTES: usize = 64 * 1024;

/// A job's id and its payload's digest: a key that comes again with another
/// payload must not take up the old one's place.
pub(crate) type CheckpointKey = (JobId, Uuid);

/// What a handler reaches through its context: real servers, or the harness.
pub(crate) trait Backend: Send + Sync {
    fn publish<'a>(&'a self, job: &'a Outgoing) -> BoxFuture<'a, Result<(), Setback>>;

    fn keeps_checkpoints(&self) -> bool;

    fn load_checkpoint(&self, key: CheckpointKey)
    -> BoxFuture<'_, Result<Option<String>, Setback>>;

    fn save_checkpoint(
        &self,
        key: CheckpointKey,
        json: String,
    ) -> BoxFuture<'_, Result<(), Setback>>;
}

pub(crate) enum Setback {
    /// It will pass: wait and try again.
    Passing(String),
    /// The run ends with this.
    Final(JobError),
}

/// What a handler knows of the job that it runs, and what it can ask for.
pub struct Context {
    pub(crate) envelope: Envelope,
    pub(crate) attempt: u32,
    pub(crate) max_attempts: u32,
    pub(crate) trace: Option<crate::stamp::TraceContext>,
    pub(crate) worker: WorkerHandle,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) clock: Clock,
    pub(crate) touched_checkpoint: AtomicBool,
}

impl Context {
    /// The job's id: the natural key for making its effects idempotent.
    pub fn id(&self) -> JobId {
        self.envelope.id()
    }

    /// The job's queue, source, parent, batch and time of making.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether a failure now sends the job to the dead-letter queue.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt >= self.max_attempts
    }

    /// Whether the worker was asked to stop. A long job may then save its place
    /// and return [`JobError::snooze`]; otherwise the worker waits for it.
    pub fn is_stopping(&self) -> bool {
        self.worker.is_stopping()
    }

    /// Resolves once [`is_stopping`](Self::is_stopping) is true.
    pub async fn stopping(&self) {
        self.worker.stopping().await;
    }

    /// Publishes a follow-up job, confirmed. It names this job as its parent and
    /// joins its batch and its trace.
    ///
    /// While the queue is full or the broker is away, this waits, and the job's
    /// timeout stands still. The error is the right verdict, so pass it on with
    /// `?`. If this job runs again its follow-ups are published again: give them
    /// keys so that they keep their ids.
    pub fn publish<'a, J: Job>(
        &'a self,
        job: &J,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        self.publish_with(job, PublishOptions::new())
    }

    /// As [`publish`](Self::publish), with a key, a delay or another queue.
    pub fn publish_with<'a, J: Job>(
        &'a self,
        job: &J,
        options: PublishOptions,
    ) -> impl Future<Output = Result<JobId, JobError>> + Send + use<'a, J> {
        let lineage = Lineage { parent_id: Some(self.id()), batch: self.envelope.batch() };
        let outgoing = Outgoing::within(lineage, J::QUEUE, job, &options);
        async move {
            let mut outgoing = outgoing.map_err(JobError::dead_letter)?;
            outgoing.stamp.trace = outgoing.stamp.trace.or(self.trace.clone());
            self.patiently(|| self.backend.publish(&outgoing)).await?;
            Ok(outgoing.id)
        }
    }

    /// The value that an earlier run of this job saved, if any did.
    ///
    /// One that no longer decodes as `T` is logged and counts as none, so the
    /// job starts over. In a database outage this waits, as [`publish`](Self::publish) does.
    pub async fn load_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, JobError> {
        self.touched_checkpoint.store(true, Relaxed);
        let saved = self.patiently(|| self.backend.load_checkpoint(self.checkpoint_key())).await?;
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
            self.touched_checkpoint.store(true, Relaxed);
            self.patiently(|| self.backend.save_checkpoint(self.checkpoint_key(), json.clone()))
                .await
        }
    }

    /// True with feature `postgres` and `FEDERATION_DATABASE_URL`. Otherwise a
    /// job that steps aside starts over, and had better finish.
    pub fn keeps_checkpoints(&self) -> bool {
        self.backend.keeps_checkpoints()
    }

    fn checkpoint_key(&self) -> CheckpointKey {
        (self.id(), Uuid::new_v5(&Uuid::NAMESPACE_OID, self.envelope.payload_json().as_bytes()))
    }

    async fn patiently<'a, T>(
        &self,
        request: impl Fn() -> BoxFuture<'a, Result<T, Setback>>,
    ) -> Result<T, JobError> {
        let _pause = self.clock.pause();
        let mut failures = 0u32;
        loop {
            let cause = match request().await {
                Ok(value) => return Ok(value),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Passing(cause)) => cause,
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

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context.field("id", &self.id()).field("attempt", &self.attempt).finish_non_exhaustive()
    }
}
