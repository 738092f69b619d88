//! Running a job: from its bytes to its outcome. It knows nothing of the
//! broker, so the worker and the test harness share it.

use std::{
    any::Any,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use federation_core::{
    DecodeError, Envelope, JobResult, Outcome, Reason, RetryPolicy,
    internal::{dead, judge},
};
use futures_util::future::BoxFuture;
use tokio::{runtime::Handle, task::JoinHandle, time::timeout};
use tracing::Instrument;

use super::{Context, Handler, Services, clock::Clock, context::RunState};
use crate::amqp::DeliveryState;

/// How long an aborted handler gets to reach an `.await`, where it can be dropped.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

type Returned = Result<JobResult, DecodeError>;
type Call = dyn Fn(Context) -> BoxFuture<'static, Returned> + Send + Sync;

pub(crate) struct Executor {
    call: Box<Call>,
    policy: RetryPolicy,
}

pub(crate) fn undecodable(error: &DecodeError) -> Outcome {
    dead(Reason::Undecodable, &error.to_string())
}

impl Executor {
    pub(crate) fn new<H: Handler>(handler: H) -> Self {
        let policy = handler.policy();
        let handler = Arc::new(handler);
        let call = move |ctx: Context| -> BoxFuture<'static, Returned> {
            let handler = handler.clone();
            // Decoding is inside the task, because a `Deserialize` can panic too.
            Box::pin(async move {
                let job = ctx.envelope().payload()?;
                Ok(handler.handle(job, &ctx).await)
            })
        };
        Self { call: Box::new(call), policy }
    }

    /// Spawns the handler on `runtime`, which is the application's.
    pub(crate) fn start(
        &self,
        envelope: Envelope,
        state: &DeliveryState,
        services: Services,
        runtime: &Handle,
    ) -> Run {
        let state = Arc::new(RunState {
            envelope,
            attempt: state.attempt,
            max_attempts: self.policy.max_attempts(),
            trace: state.trace.clone(),
            services,
            clock: Clock::start(),
            used_checkpoint: false.into(),
        });
        let task = runtime.spawn((self.call)(Context(state.clone())).in_current_span());
        Run { task: Some(task), state, policy: self.policy.clone() }
    }
}

/// A handler at work on one job.
pub(crate) struct Run {
    /// The handler's task, or `None` once it has ended.
    task: Option<JoinHandle<Returned>>,
    state: Arc<RunState>,
    policy: RetryPolicy,
}

impl Run {
    /// Waits for the handler or its timeout.
    pub(crate) async fn outcome(&mut self) -> Outcome {
        let limit = self.policy.timeout();
        while let Some(left) = limit.checked_sub(self.state.clock.elapsed()) {
            if let Some(outcome) = self.join(left.max(Duration::from_millis(10))).await {
                return outcome;
            }
        }
        match self.abort().await {
            Outcome::HandedBack => self.judge(Err(format!("timed out after {limit:?}").into())),
            outcome => outcome,
        }
    }

    /// Drops the handler. If it has just finished, its own outcome counts.
    pub(crate) async fn abort(&mut self) -> Outcome {
        self.task.iter().for_each(JoinHandle::abort);
        self.join(ABORT_TIMEOUT).await.unwrap_or(Outcome::HandedBack)
    }

    /// Whether the handler has loaded or saved a checkpoint.
    pub(crate) fn used_checkpoint(&self) -> bool {
        self.state.used_checkpoint.load(Relaxed)
    }

    /// True if the handler was dropped but still blocks its thread.
    pub(crate) fn lingers(&self) -> bool {
        self.task.is_some()
    }

    /// Waits for a handler that [lingers](Self::lingers).
    pub(crate) async fn ended(&mut self) {
        self.join(Duration::MAX).await;
    }

    async fn join(&mut self, wait: Duration) -> Option<Outcome> {
        let joined = timeout(wait, self.task.as_mut()?).await.ok()?;
        self.task = None;
        Some(match joined.map_err(|error| error.try_into_panic()) {
            Ok(Ok(result)) => self.judge(result),
            Ok(Err(error)) => undecodable(&error),
            Err(Ok(panic)) => dead(Reason::Panicked, panic_text(&*panic)),
            Err(Err(_cancelled)) => Outcome::HandedBack,
        })
    }

    fn judge(&self, result: JobResult) -> Outcome {
        judge(result, self.state.attempt, &self.policy)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic with no message")
}
