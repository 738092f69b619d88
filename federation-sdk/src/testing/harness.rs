//! Runs a handler with no servers.

use std::{collections::HashMap, fmt, marker::PhantomData, sync::Arc};

use federation_core::{Envelope, Job, Outcome};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    amqp::DeliveryState,
    error::Error,
    handler::{
        CheckpointKey, Checkpoints, Executor, FollowUps, Handler, Middleware, Reply, Services,
        undecodable,
    },
    observe::JobInfo,
    publish::{Outgoing, PublishOptions},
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
    stopping: CancellationToken,
    checkpoints: Arc<MemoryCheckpoints>,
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
            stopping: CancellationToken::new(),
            checkpoints: <_>::default(),
            job: PhantomData,
        }
    }

    /// Adds middleware, which wraps every run and sees every dead job, as in a worker.
    /// The first one added is the outermost.
    pub fn with_middleware(mut self, middleware: impl Middleware) -> Self {
        self.executor.add_middleware(Arc::new(middleware));
        self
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

    /// Sets whether the handler sees a worker that was asked to stop.
    pub fn with_stopping(self, stopping: bool) -> Self {
        let token = CancellationToken::new();
        if stopping {
            token.cancel();
        }
        Self { stopping: token, ..self }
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
        let follow_ups = Arc::new(MemoryFollowUps::default());
        let services = Services {
            follow_ups: follow_ups.clone(),
            checkpoints: Some(self.checkpoints.clone()),
            joins: None,
            has_row: false,
            report: <_>::default(),
            stopping: self.stopping.clone(),
        };
        let runtime = tokio::runtime::Handle::current();
        let state = DeliveryState { attempt: self.attempt, ..DeliveryState::default() };
        let outcome = match Envelope::decode(body) {
            Ok(envelope) => {
                let id = envelope.id();
                let outcome =
                    self.executor.start(envelope, &state, services, &runtime).outcome().await;
                self.checkpoints
                    .0
                    .lock()
                    .retain(|key, _| key.job != id || outcome != Outcome::Done);
                outcome
            }
            Err(error) => undecodable(&error),
        };
        if let Ok(queue) = J::QUEUE.parse()
            && let Some(hooks) = self.executor.before_park(
                body,
                &JobInfo { id: None, queue, attempt: self.attempt },
                &outcome,
                &runtime,
            )
        {
            hooks.await;
        }
        let (follow_ups, follow_up_options) = follow_ups.0.lock().drain(..).unzip();
        Report { outcome, follow_ups, follow_up_options }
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
    follow_up_options: Vec<PublishOptions>,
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

    /// The key and the delay of each of the [`follow_ups`](Self::follow_ups), in the same order.
    pub fn follow_up_options(&self) -> &[PublishOptions] {
        &self.follow_up_options
    }
}

#[derive(Default)]
struct MemoryFollowUps(Mutex<Vec<(Envelope, PublishOptions)>>);

impl FollowUps for MemoryFollowUps {
    fn publish<'a>(&'a self, job: &'a Outgoing, options: &PublishOptions) -> Reply<'a, ()> {
        let decoded = Envelope::decode(&job.body).map_err(|error| Error::config(error.to_string()));
        let kept = decoded.map(|envelope| self.0.lock().push((envelope, options.clone())));
        Box::pin(async { kept })
    }
}

#[derive(Default)]
struct MemoryCheckpoints(Mutex<HashMap<CheckpointKey, String>>);

impl Checkpoints for MemoryCheckpoints {
    fn load(&self, key: CheckpointKey) -> Reply<'_, Option<String>> {
        Box::pin(async move { Ok(self.0.lock().get(&key).cloned()) })
    }

    fn save<'a>(&'a self, key: CheckpointKey, json: &'a str) -> Reply<'a, ()> {
        self.0.lock().insert(key, json.to_owned());
        Box::pin(async { Ok(()) })
    }
}
