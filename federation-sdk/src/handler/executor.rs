//! Runs a job, from its envelope to its outcome. It knows nothing of the
//! broker, so the worker and the test harness share it.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use federation_core::{
    DecodeError, Envelope, JobError, JobResult, Outcome, Reason, RetryPolicy,
    internal::{cancelled_error, dead, fatal_error, judge},
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{runtime::Handle, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    Context, DynMiddleware, Handler, Interruption, Next, ParkedJob, Services, clock::Clock,
    context::RunState,
};
use crate::{amqp::DeliveryState, observe::JobInfo};

/// How long an aborted handler gets to reach an `.await`, where it can be dropped.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long middleware may go on after its handler was dropped.
const MIDDLEWARE_MARGIN: Duration = Duration::from_secs(10);
const PARK_HOOKS_TIMEOUT: Duration = Duration::from_secs(30);

type Call = dyn Fn(Context) -> BoxFuture<'static, JobResult> + Send + Sync;

pub(crate) struct Executor {
    call: Box<Call>,
    policy: RetryPolicy,
    /// The outermost first.
    middleware: Arc<[Arc<dyn DynMiddleware>]>,
}

pub(crate) fn undecodable(error: &DecodeError) -> Outcome {
    dead(Reason::Undecodable, &error.to_string())
}

impl Executor {
    pub(crate) fn new<H: Handler>(handler: H) -> Self {
        let policy = handler.policy();
        let handler = Arc::new(handler);
        let call = move |ctx: Context| -> BoxFuture<'static, JobResult> {
            let handler = handler.clone();
            // Decoding is inside the task, because a `Deserialize` can panic too.
            Box::pin(async move {
                let job = ctx.envelope().payload();
                let job =
                    job.map_err(|error| fatal_error(Reason::Undecodable, &error.to_string()))?;
                handler.handle(job, &ctx).await
            })
        };
        Self { call: Box::new(call), policy, middleware: Arc::default() }
    }

    /// Adds it inside the middleware that is there.
    pub(crate) fn add_middleware(&mut self, middleware: Arc<dyn DynMiddleware>) {
        self.middleware = self.middleware.iter().cloned().chain([middleware]).collect();
    }

    pub(crate) fn has_middleware(&self) -> bool {
        !self.middleware.is_empty()
    }

    /// Spawns the run on `runtime`, which is the application's.
    pub(crate) fn start(
        &self,
        envelope: Envelope,
        delivery: &DeliveryState,
        services: Services,
        runtime: &Handle,
    ) -> Run {
        let state = Arc::new(RunState {
            envelope,
            attempt: delivery.attempt,
            max_attempts: self.policy.max_attempts(),
            priority: delivery.priority,
            trace: delivery.trace.clone(),
            services,
            clock: Clock::start(),
            asked: <_>::default(),
            steps: <_>::default(),
        });
        let (mut work, limit) = ((self.call)(Context(state.clone())), self.policy.timeout());
        let mut margin = Duration::ZERO;
        if self.has_middleware() {
            work = wrapped(work, Context(state.clone()), self.middleware.clone(), limit).boxed();
            margin = MIDDLEWARE_MARGIN;
        }
        let task = AbortOnDropHandle::new(runtime.spawn(work.in_current_span()));
        Run { task: Some(task), state, policy: self.policy.clone(), margin }
    }

    /// Starts the middleware's hooks on `runtime`, if `outcome` parks the job and there are any.
    pub(crate) fn before_park(
        &self,
        body: &[u8],
        job: &JobInfo,
        outcome: &Outcome,
        runtime: &Handle,
    ) -> Option<BoxFuture<'static, ()>> {
        let reason = outcome.reason().filter(|_| self.has_middleware())?;
        let (envelope, error) =
            (Envelope::decode(body).ok(), outcome.error().unwrap_or_default().to_owned());
        let parked =
            ParkedJob { envelope, queue: job.queue.clone(), attempt: job.attempt, reason, error };
        let middleware = self.middleware.clone();
        let hooks = async move {
            for middleware in middleware.iter() {
                // A faulty hook must not keep the others from running. The panic hook reports it.
                let hook = async { middleware.before_park(&parked).await };
                let _ = AssertUnwindSafe(hook).catch_unwind().await;
            }
        };
        let task = AbortOnDropHandle::new(runtime.spawn(hooks.in_current_span()));
        Some(Box::pin(async {
            if timeout(PARK_HOOKS_TIMEOUT, task).await.is_err() {
                tracing::warn!("parking the job, though a `before_park` hook has not returned");
            }
        }))
    }
}

/// Runs the handler inside its middleware, which gets a panic, a timeout or a cancel as an error.
async fn wrapped(
    handler: BoxFuture<'static, JobResult>,
    ctx: Context,
    middleware: Arc<[Arc<dyn DynMiddleware>]>,
    limit: Duration,
) -> JobResult {
    let handler = async {
        let (report, handler) = (&ctx.0.services.report, AssertUnwindSafe(handler).catch_unwind());
        report.verdict(tokio::select! {
            biased;
            ended = ctx.0.clock.timeout(limit, handler) => match ended {
                Some(result) => result.unwrap_or_else(|panic| Err(panicked(&*panic))),
                None => Err(timed_out(limit)),
            },
            () = report.grace_ended() => Err(cancelled_error()),
        })
    };
    Next { ctx: &ctx, inner: &middleware, handler: handler.boxed() }.run().await
}

/// A handler at work on one job. Dropping it aborts the handler.
pub(crate) struct Run {
    /// The handler's task, or `None` once it has ended.
    task: Option<AbortOnDropHandle<JobResult>>,
    state: Arc<RunState>,
    policy: RetryPolicy,
    /// How long the task may outlast its timeout, or the grace of a cancel.
    margin: Duration,
}

impl Run {
    /// Waits for the handler or its timeout, or for the end of a cancel's grace.
    pub(crate) async fn outcome(&mut self) -> Outcome {
        let (state, margin) = (self.state.clone(), self.margin);
        let limit = self.policy.timeout().saturating_add(margin);
        let overdue = state.services.report.grace_ended().then(|()| tokio::time::sleep(margin));
        tokio::select! {
            biased;
            ended = state.clock.timeout(limit, self.ended()) => if let Some(outcome) = ended {
                return outcome;
            },
            () = overdue => {}
        }
        match self.abort().await {
            Outcome::HandedBack => self.judge(Err(timed_out(self.policy.timeout()))),
            outcome => outcome,
        }
    }

    /// Drops the handler. If it has just finished, its own outcome counts.
    pub(crate) async fn abort(&mut self) -> Outcome {
        self.task.iter().for_each(AbortOnDropHandle::abort);
        timeout(ABORT_TIMEOUT, self.ended()).await.unwrap_or(Outcome::HandedBack)
    }

    /// True if the handler was dropped but still blocks its thread.
    pub(crate) fn lingers(&self) -> bool {
        self.task.is_some()
    }

    /// Waits for the handler's task, however long it takes.
    pub(crate) async fn ended(&mut self) -> Outcome {
        let Some(task) = &mut self.task else { return Outcome::HandedBack };
        let joined = task.await;
        self.task = None;
        match joined.map_err(|error| error.try_into_panic()) {
            Ok(result) => self.judge(result),
            Err(Ok(panic)) => self.judge(Err(panicked(&*panic))),
            Err(Err(_cancelled)) => Outcome::HandedBack,
        }
    }

    fn judge(&self, result: JobResult) -> Outcome {
        let report = &self.state.services.report;
        match (report.verdict(result), report.interruption()) {
            (Err(_), Some(Interruption::Cancelled)) => Outcome::Cancelled,
            (Err(_), Some(Interruption::LeaseLost)) => Outcome::HandedBack,
            (result, _) => judge(result, self.state.attempt, &self.policy),
        }
    }
}

fn timed_out(limit: Duration) -> JobError {
    format!("timed out after {limit:?}").into()
}

pub(super) fn panicked(panic: &(dyn Any + Send)) -> JobError {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(panic.downcast_ref::<&str>().copied());
    fatal_error(Reason::Panicked, text.unwrap_or("a panic with no message"))
}
