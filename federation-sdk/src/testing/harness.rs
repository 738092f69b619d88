use std::{
    collections::HashMap,
    fmt,
    marker::PhantomData,
    sync::{Arc, Mutex},
};

use federation_core::{Envelope, Job, Outcome};
use futures_util::future::BoxFuture;

use crate::{
    Handler, PublishOptions, WorkerHandle,
    context::{Backend, CheckpointKey, Setback},
    executor::{Executor, Stage, undecodable},
    publisher::Outgoing,
    runtime::lock,
    stamp::Stamp,
};

/// Runs a handler through the worker's own executor, with no broker.
///
/// A job goes through JSON as it would in production, and panics and timeouts
/// give the outcomes that they give there.
///
/// ```
/// # use federation_sdk::{*, testing::Harness};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Render { report: u64 }
/// # impl Job for Render { const QUEUE: &'static str = "reports.render"; }
/// # struct Renderer;
/// # impl Handler for Renderer {
/// #     type Job = Render;
/// #     async fn handle(&self, _: Render, _: &Context) -> JobResult { Err("no such report")? }
/// # }
/// # #[tokio::main] async fn main() {
/// let report = Harness::new(Renderer).with_attempt(5).run(&Render { report: 7 }).await;
/// assert_eq!(report.outcome().reason(), Some(Reason::Exhausted));
/// # }
/// ```
#[must_use]
pub struct Harness<J> {
    executor: Executor,
    attempt: u32,
    options: PublishOptions,
    worker: WorkerHandle,
    checkpoints: Checkpoints,
    job: PhantomData<fn(J)>,
}

impl<J: Job> Harness<J> {
    /// A harness whose jobs are on their first attempt, each with a new id.
    pub fn new(handler: impl Handler<Job = J>) -> Self {
        let (executor, options) = (Executor::new(handler), PublishOptions::new());
        Self {
            executor,
            attempt: 1,
            options,
            worker: WorkerHandle::new(),
            checkpoints: <_>::default(),
            job: PhantomData,
        }
    }

    /// Runs jobs as this attempt, counted from 1.
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt: attempt.max(1), ..self }
    }

    /// Gives every job the id made from `key`, to test a rerun. The harness
    /// keeps a job's checkpoint from one run to the next.
    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { options: self.options.with_key(key), ..self }
    }

    /// Whether handlers see a worker that was asked to stop.
    pub fn with_stopping(self, stopping: bool) -> Self {
        let worker = WorkerHandle::new();
        if stopping {
            worker.stop();
        }
        Self { worker, ..self }
    }

    /// Runs one job.
    ///
    /// # Panics
    /// If the job could not be published: too large, or a bad queue name.
    pub async fn run(&self, job: &J) -> Report {
        self.run_payload(job).await
    }

    /// Runs any payload, such as one in an older format.
    ///
    /// # Panics
    /// As [`run`](Self::run).
    pub async fn run_payload(&self, payload: &impl serde::Serialize) -> Report {
        match Outgoing::within(<_>::default(), J::QUEUE, payload, &self.options) {
            Ok(job) => self.run_body(&job.body).await,
            Err(error) => panic!("this job could not be published: {error}"),
        }
    }

    /// Runs a message's body, envelope included.
    pub async fn run_body(&self, body: &[u8]) -> Report {
        let backend = Arc::new(Recorder {
            follow_ups: <_>::default(),
            checkpoints: self.checkpoints.clone(),
        });
        let runtime = tokio::runtime::Handle::current();
        let stage = Stage { runtime, worker: self.worker.clone(), backend: backend.clone() };
        let stamp = Stamp { attempt: self.attempt, ..Stamp::default() };
        let outcome = match Envelope::decode(body) {
            Ok(envelope) => {
                let id = envelope.id();
                let outcome = self.executor.start(envelope, &stamp, &stage, |_| {}).outcome().await;
                lock(&self.checkpoints)
                    .retain(|(job, _), _| *job != id || outcome != Outcome::Done);
                outcome
            }
            Err(error) => undecodable(&error),
        };
        let follow_ups = std::mem::take(&mut *lock(&backend.follow_ups));
        Report { outcome, follow_ups }
    }
}

impl<J> fmt::Debug for Harness<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}

/// What one run did.
#[derive(Debug)]
pub struct Report {
    outcome: Outcome,
    follow_ups: Vec<Envelope>,
}

impl Report {
    /// How the run ended.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The jobs that the handler published, in order.
    pub fn follow_ups(&self) -> &[Envelope] {
        &self.follow_ups
    }
}

type Checkpoints = Arc<Mutex<HashMap<CheckpointKey, String>>>;

struct Recorder {
    checkpoints: Checkpoints,
    follow_ups: Mutex<Vec<Envelope>>,
}

impl Backend for Recorder {
    fn publish<'a>(&'a self, job: &'a Outgoing) -> BoxFuture<'a, Result<(), Setback>> {
        let decoded = Envelope::decode(&job.body).map_err(|error| Setback::Final(error.into()));
        Box::pin(async { decoded.map(|envelope| lock(&self.follow_ups).push(envelope)) })
    }

    fn keeps_checkpoints(&self) -> bool {
        true
    }

    fn load_checkpoint(
        &self,
        key: CheckpointKey,
    ) -> BoxFuture<'_, Result<Option<String>, Setback>> {
        Box::pin(async move { Ok(lock(&self.checkpoints).get(&key).cloned()) })
    }

    fn save_checkpoint(
        &self,
        key: CheckpointKey,
        json: String,
    ) -> BoxFuture<'_, Result<(), Setback>> {
        lock(&self.checkpoints).insert(key, json);
        Box::pin(async { Ok(()) })
    }
}
