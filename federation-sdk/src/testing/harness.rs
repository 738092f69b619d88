//! Runs a handler with no servers.

use std::{collections::HashMap, fmt, marker::PhantomData, sync::Arc, time::Duration};

use federation_core::{Envelope, Job, JobState, Outcome};
use parking_lot::Mutex;
use rust_decimal::prelude::ToPrimitive;
use serde::Serialize;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    PipelineReport, Report,
    memory::{Ledger, MemoryCheckpoints, RunLedger},
    steps::{MemorySteps, RunSteps},
};
use crate::{
    amqp::DeliveryState,
    handler::{
        DynMiddleware, Executor, Handler, Interruption, Middleware, RunReport, Services,
        undecodable,
    },
    observe::{Event, JobInfo, Observer, StepOutcome},
    publish::{Outgoing, PublishOptions},
};

/// A job of a pipeline that keeps snoozing or finding an outage is left pending after this many runs.
const MAX_RUNS: u32 = 1000;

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
    /// The handlers of a pipeline's other queues.
    stages: HashMap<String, Executor>,
    middleware: Vec<Arc<dyn DynMiddleware>>,
    child_results: Vec<String>,
    cancel_after: Option<Duration>,
    attempt: u32,
    options: PublishOptions,
    stopping: CancellationToken,
    checkpoints: Arc<MemoryCheckpoints>,
    steps: Arc<Mutex<MemorySteps>>,
    /// The steps after which a run has yet to fail.
    failures: Arc<Mutex<Vec<String>>>,
    job: PhantomData<fn(J)>,
}

impl<J: Job> Harness<J> {
    /// A harness whose jobs are on their first attempt, each with a new id.
    pub fn new(handler: impl Handler<Job = J>) -> Self {
        let (executor, options) = (Executor::new(handler), PublishOptions::new());
        Self {
            executor,
            stages: HashMap::new(),
            middleware: Vec::new(),
            child_results: Vec::new(),
            cancel_after: None,
            attempt: 1,
            options,
            stopping: CancellationToken::new(),
            checkpoints: <_>::default(),
            steps: <_>::default(),
            failures: <_>::default(),
            job: PhantomData,
        }
    }

    /// Gives its jobs `queue` instead of [`Job::QUEUE`].
    pub fn with_queue(self, queue: impl Into<String>) -> Self {
        Self { options: self.options.with_queue(queue), ..self }
    }

    fn queue(&self) -> &str {
        self.options.queue.as_deref().unwrap_or(J::QUEUE)
    }

    /// Adds middleware, which wraps every run and sees every dead job, as in a worker.
    /// The first one added is the outermost.
    pub fn with_middleware(mut self, middleware: impl Middleware) -> Self {
        let middleware: Arc<dyn DynMiddleware> = Arc::new(middleware);
        for executor in self.stages.values_mut().chain([&mut self.executor]) {
            executor.add_middleware(middleware.clone());
        }
        self.middleware.push(middleware);
        self
    }

    /// Adds the handler of another queue, for [`run_pipeline`](Self::run_pipeline).
    pub fn with_stage<H: Handler>(self, handler: H) -> Self {
        self.with_stage_on(H::Job::QUEUE, handler)
    }

    /// As [`with_stage`](Self::with_stage), on `queue` instead of [`Job::QUEUE`].
    pub fn with_stage_on(mut self, queue: impl Into<String>, handler: impl Handler) -> Self {
        let mut executor = Executor::new(handler);
        self.middleware.iter().for_each(|it| executor.add_middleware(it.clone()));
        self.stages.insert(queue.into(), executor);
        self
    }

    /// Runs jobs as last steps, whose children are done with these results.
    ///
    /// # Panics
    /// If a result cannot be written as JSON.
    pub fn with_child_results(self, results: impl IntoIterator<Item: Serialize>) -> Self {
        let json = |result| serde_json::to_string(&result).expect("a result is JSON");
        Self { child_results: results.into_iter().map(json).collect(), ..self }
    }

    /// Cancels each run this long after its start. A handler that goes on is dropped 10 s later.
    pub fn with_cancel_after(self, wait: Duration) -> Self {
        Self { cancel_after: Some(wait), ..self }
    }

    /// Sends this signal to each job that waits for it. A wait that gets none times out at once.
    ///
    /// # Panics
    /// If `value` cannot be written as JSON.
    pub fn with_signal(self, name: impl Into<String>, value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).expect("a signal is JSON");
        self.steps.lock().signals.insert(name.into(), json);
        self
    }

    /// Fails one run, just after a call of the step `name` is stored. The next run resumes that
    /// job, since all get one id, as by [`with_key`](Self::with_key).
    pub fn with_failure_after(self, name: impl Into<String>) -> Self {
        self.failures.lock().push(name.into());
        if self.options.key().is_some() { self } else { self.with_key("resumed") }
    }

    /// Runs jobs as this attempt, counted from 1.
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt: attempt.max(1), ..self }
    }

    /// Gives every job the id made from `key`, to test a rerun. The harness
    /// keeps a job's steps and checkpoint from one run to the next.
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

    /// Runs one job. Its sleeps and waits take no time: the handler starts again at once.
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
    pub async fn run_payload(&self, payload: &impl Serialize) -> Report {
        self.run_body(&encode::<J>(payload, &self.options)).await
    }

    /// Runs a message's body, envelope included.
    pub async fn run_body(&self, body: &[u8]) -> Report {
        match Envelope::decode(body) {
            Ok(envelope) => self.run_row(&self.executor, &self.ledger_of(envelope), 0).await,
            Err(error) => {
                let outcome = undecodable(&error);
                self.park(&self.executor, body, (self.queue(), self.attempt), &outcome).await;
                let (published, result, progress, cost, calls) = <_>::default();
                Report { outcome, published, result, progress, cost, calls }
            }
        }
    }

    /// Runs one job and all that descends from it, one at a time, as a batch would.
    /// Retries and delays take no time. A job whose queue has no
    /// [stage](Self::with_stage) stays pending.
    ///
    /// # Panics
    /// As [`run`](Self::run).
    pub async fn run_pipeline(&self, job: &J) -> PipelineReport {
        let ledger = self.ledger_of(envelope_of::<J>(job, &self.options));
        loop {
            let Some(at) = ledger.lock().next() else { break };
            let queue = ledger.lock().rows[at].job.envelope.queue().to_owned();
            let own = (queue == self.queue()).then_some(&self.executor);
            let Some(executor) = own.or(self.stages.get(&queue)) else { continue };
            let report = self.run_row(executor, &ledger, at).await;
            let mut ledger = ledger.lock();
            let row = &mut ledger.rows[at];
            row.attempt += u32::from(matches!(report.outcome, Outcome::Retry { .. }));
            let job = &mut row.job;
            (job.runs, job.cost) = (job.runs + 1, job.cost + report.cost);
            job.calls.extend(report.calls);
            (job.result, job.error) = (report.result, report.outcome.error().map(str::to_owned));
            match report.outcome {
                Outcome::Done => job.state = JobState::Done,
                Outcome::Dead { .. } => job.state = JobState::Dead,
                Outcome::Cancelled => job.state = JobState::Cancelled,
                _ if job.runs < MAX_RUNS => ledger.ready.push_back(at),
                _ => {}
            }
        }
        PipelineReport(ledger.lock().rows.drain(..).map(|row| row.job).collect())
    }

    /// A ledger whose first row is this job.
    fn ledger_of(&self, envelope: Envelope) -> Arc<Mutex<Ledger>> {
        let mut ledger = Ledger::default();
        ledger.add(envelope, None);
        ledger.rows[0].attempt = self.attempt;
        let child = |result: &String| {
            (envelope_of::<J>(&(), &PublishOptions::new().with_queue(self.queue())), result.clone())
        };
        ledger.add_done_children(0, self.child_results.iter().map(child).collect());
        Arc::new(Mutex::new(ledger))
    }

    /// Runs a job through its waits.
    async fn run_row(&self, executor: &Executor, ledger: &Arc<Mutex<Ledger>>, at: usize) -> Report {
        let steps = Arc::new(RunSteps::new(&self.steps, ledger.lock().rows[at].job.envelope.id()));
        let mut report = self.run_once(executor, ledger, at, &steps).await;
        for _ in 1..MAX_RUNS {
            if !steps.pass_time() || !matches!(report.outcome, Outcome::Snoozed { .. }) {
                break;
            }
            let next = self.run_once(executor, ledger, at, &steps).await;
            report = Report {
                cost: report.cost + next.cost,
                calls: [report.calls, next.calls].concat(),
                ..next
            };
        }
        report
    }

    /// Notes the calls of a run, and fails it after one if it is asked to.
    fn observer(
        &self,
        report: &Arc<RunReport>,
        calls: &Arc<Mutex<Vec<(String, f64)>>>,
    ) -> Observer {
        let (report, calls, failures) = (report.clone(), calls.clone(), self.failures.clone());
        Observer::new(vec![Arc::new(move |event| {
            let Event::StepFinished { step, outcome, cost, .. } = event else { return };
            calls.lock().extend(
                (matches!(outcome, StepOutcome::Called | StepOutcome::Failed))
                    .then(|| (step.clone(), *cost)),
            );
            let mut failures = failures.lock();
            if let Some(at) =
                failures.iter().position(|it| it == step && *outcome == StepOutcome::Called)
            {
                report.force(
                    format!("the harness failed the run after step {:?}", failures.remove(at))
                        .into(),
                );
            }
        })])
    }

    async fn run_once(
        &self,
        executor: &Executor,
        ledger: &Arc<Mutex<Ledger>>,
        at: usize,
        steps: &Arc<RunSteps>,
    ) -> Report {
        let (envelope, attempt) = {
            let row = &ledger.lock().rows[at];
            (row.job.envelope.clone(), row.attempt)
        };
        let own = Arc::new(RunLedger { ledger: ledger.clone(), at, published: <_>::default() });
        let (report, calls) = (Arc::new(RunReport::default()), Arc::default());
        let queue = envelope
            .queue()
            .parse()
            .or(self.queue().parse())
            .expect("the job's queue has a valid name");
        let services = Services {
            steps: Some(steps.clone()),
            limiter: None,
            job: JobInfo { id: Some(envelope.id()), queue, attempt },
            observer: self.observer(&report, &calls),
            follow_ups: own.clone(),
            checkpoints: Some(self.checkpoints.clone()),
            joins: Some(own.clone()),
            has_row: true,
            origin: None,
            report: report.clone(),
            stopping: self.stopping.clone(),
        };
        if self.cancel_after == Some(Duration::ZERO) {
            report.interrupt(Interruption::Cancelled);
        }
        let state = DeliveryState { attempt, ..DeliveryState::default() };
        let mut run = executor.start(envelope.clone(), &state, services, &Handle::current());
        let mut running = std::pin::pin!(run.outcome());
        let limit = self.cancel_after.unwrap_or(Duration::MAX);
        let outcome = match tokio::time::timeout(limit, &mut running).await {
            Ok(outcome) => outcome,
            Err(_) => {
                report.interrupt(Interruption::Cancelled);
                running.await
            }
        };
        let is_done = outcome == Outcome::Done;
        if is_done {
            self.checkpoints.clear(envelope.id());
        }
        let queue = if at == 0 { self.queue() } else { envelope.queue() };
        self.park(executor, envelope.as_json().as_bytes(), (queue, attempt), &outcome).await;
        let (calls, costs): (Vec<_>, Vec<f64>) = calls.lock().drain(..).unzip();
        Report {
            outcome,
            calls,
            published: std::mem::take(&mut own.published.lock()),
            result: report.result().filter(|_| is_done),
            progress: report.progress(),
            cost: report.cost().to_f64().into_iter().chain(costs).sum(),
        }
    }

    /// Calls the middleware's hooks, if `outcome` parks the job.
    async fn park(
        &self,
        executor: &Executor,
        body: &[u8],
        (queue, attempt): (&str, u32),
        outcome: &Outcome,
    ) {
        let Ok(queue) = queue.parse() else { return };
        let job = JobInfo { id: None, queue, attempt };
        if let Some(hooks) = executor.before_park(body, &job, outcome, &Handle::current()) {
            hooks.await;
        }
    }
}

fn encode<J: Job>(payload: &impl Serialize, options: &PublishOptions) -> Vec<u8> {
    match Outgoing::within(
        <_>::default(),
        J::QUEUE,
        payload,
        options,
        federation_core::internal::fresh_id,
    ) {
        Ok(job) => job.body,
        Err(error) => panic!("this job could not be published: {error}"),
    }
}

fn envelope_of<J: Job>(payload: &impl Serialize, options: &PublishOptions) -> Envelope {
    Envelope::decode(&encode::<J>(payload, options)).expect("what was just encoded decodes")
}

impl<J> fmt::Debug for Harness<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}
