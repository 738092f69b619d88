//! What an author writes against: [`Handler`], [`Context`] and [`Middleware`]. The executor here
//! turns a job's bytes into an outcome, for the worker and the test harness alike.
//!
//! It reaches servers only through [`Services`]. It may use `publish` to encode a follow-up.

mod asked;
mod calling;
mod child;
mod children;
mod clock;
mod context;
mod executor;
mod fan_out;
mod follow_ups;
mod joins;
mod limited;
mod meter;
mod micro_batch;
mod middleware;
mod report;
mod run_steps;
mod services;
mod step;
mod waits;

pub use child::Child;
pub use children::Children;
pub use context::{Context, append_log, force_verdict, run_time, traceparent};
pub(crate) use executor::{Executor, Run, undecodable};
pub use fan_out::FanOut;
use federation_core::{Job, JobResult, RetryPolicy};
#[cfg(feature = "postgres")]
pub(crate) use follow_ups::key_conflict;
pub use meter::{Step, inside_step};
pub use micro_batch::MicroBatch;
pub(crate) use middleware::DynMiddleware;
pub use middleware::{Middleware, Next, ParkedJob};
#[cfg(feature = "postgres")]
pub(crate) use report::WaitsFor;
pub(crate) use report::{Interruption, RunReport};
pub(crate) use services::{
    Cached, Caching, Call, CheckpointKey, Checkpoints, FollowUps, JoinRule, Joins, Members,
    NewJoin, Reply, Services, Steps, Turn, Wait, Waited,
};
pub use step::StepBuilder;

/// Does the work of one queue.
///
/// Delivery is at least once, so running a job twice must do no harm.
///
/// | The handler | The job | Spends an attempt |
/// |---|---|---|
/// | returns `Ok` | is acked | |
/// | returns any error through `?`, or times out | retries with backoff, then is dead as `exhausted` | yes |
/// | returns [`retry_after`](crate::JobError::retry_after) | the same, with that wait | yes |
/// | returns [`snooze`](crate::JobError::snooze) | runs again later | no |
/// | returns [`unavailable`](crate::JobError::unavailable) | goes back, and the worker holds | no |
/// | returns [`throttled`](crate::JobError::throttled) from a step | makes the call again, more slowly | no |
/// | returns [`dead_letter`](crate::JobError::dead_letter) | is dead as `rejected` | |
/// | panics | is dead as `panicked`; the worker goes on | |
/// | kills its process five times, the last time while it runs alone | is dead as `crashed` | |
///
/// ```
/// use federation_sdk::{Context, Handler, Job, JobError, JobResult, RetryPolicy};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Count { path: String }
/// impl Job for Count { const QUEUE: &'static str = "texts.count"; }
///
/// struct Counter;
/// impl Handler for Counter {
///     type Job = Count;
///
///     async fn handle(&self, job: Count, ctx: &Context) -> JobResult {
///         let text = std::fs::read_to_string(&job.path)?; // This error is retried.
///         if text.is_empty() {
///             return Err(JobError::dead_letter("the file is empty")); // This one is not.
///         }
///         ctx.set_result(&text.split_whitespace().count())
///     }
///
///     fn policy(&self) -> RetryPolicy {
///         RetryPolicy::default().with_max_attempts(3)
///     }
/// }
/// ```
pub trait Handler: Send + Sync + 'static {
    /// The payload. A job that does not decode into it is dead as `undecodable`.
    type Job: Job;

    /// Runs one job, on the runtime that runs the worker. It may block its
    /// thread, which the worker's other slots may need, but a timeout or a shutdown can drop it only at an `.await`.
    fn handle(&self, job: Self::Job, ctx: &Context) -> impl Future<Output = JobResult> + Send;

    /// Attempts, backoff and timeout. Read once, when the worker starts.
    fn policy(&self) -> RetryPolicy {
        RetryPolicy::default()
    }
}

/// Lets several workers share one handler, or the application keep a reference to it.
impl<H: Handler> Handler for std::sync::Arc<H> {
    type Job = H::Job;

    fn handle(&self, job: Self::Job, ctx: &Context) -> impl Future<Output = JobResult> + Send {
        H::handle(self, job, ctx)
    }

    fn policy(&self) -> RetryPolicy {
        H::policy(self)
    }
}
