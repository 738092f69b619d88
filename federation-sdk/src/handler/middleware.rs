//! Code that wraps every run of a worker's handlers.

use std::{fmt, sync::Arc};

use federation_core::{Envelope, JobId, JobResult, QueueName, Reason};
use futures_util::future::BoxFuture;

use super::Context;

/// Wraps a run, for what every job needs: an audit trail, a tenant check, error reports.
///
/// It runs on the application's runtime, in a worker and in the test harness alike.
///
/// ```
/// use federation_sdk::{Context, JobError, JobResult, Middleware, Next};
///
/// struct TrustedSources;
///
/// impl Middleware for TrustedSources {
///     async fn wrap(&self, ctx: &Context, next: Next<'_>) -> JobResult {
///         if ctx.envelope().source() != Some("billing-api") {
///             return Err(JobError::dead_letter("not from billing-api"));
///         }
///         next.run().await.inspect_err(|error| eprintln!("job {} failed: {error}", ctx.id()))
///     }
/// }
/// ```
pub trait Middleware: Send + Sync + 'static {
    /// Runs one job. What it returns is the verdict, so it may change the handler's,
    /// or refuse the job by not calling `next`.
    ///
    /// A panic, a timeout, a cancel and a payload that does not decode come back from `next`
    /// as errors. After a timeout or a cancel it has 10 s more. It is dropped, with the
    /// handler, when a stopping worker's grace ends.
    fn wrap(&self, ctx: &Context, next: Next<'_>) -> impl Future<Output = JobResult> + Send {
        let _ = ctx;
        next.run()
    }

    /// Is called before the worker puts a job in the dead-letter queue, for any reason,
    /// and at least once. It cannot prevent that, and the hooks of one job get 30 s,
    /// or 8 s in a worker that is stopping.
    ///
    /// No worker sees a job that the broker itself dead-letters, such as an expired one.
    fn before_park(&self, job: &ParkedJob) -> impl Future<Output = ()> + Send {
        let _ = job;
        async {}
    }
}

/// Lets the application keep a reference to its middleware.
impl<M: Middleware> Middleware for Arc<M> {
    fn wrap(&self, ctx: &Context, next: Next<'_>) -> impl Future<Output = JobResult> + Send {
        M::wrap(self, ctx, next)
    }

    fn before_park(&self, job: &ParkedJob) -> impl Future<Output = ()> + Send {
        M::before_park(self, job)
    }
}

/// [`Middleware`] with boxed futures, so that a worker needs no type parameter.
pub(crate) trait DynMiddleware: Send + Sync {
    fn wrap<'a>(&'a self, ctx: &'a Context, next: Next<'a>) -> BoxFuture<'a, JobResult>;

    fn before_park<'a>(&'a self, job: &'a ParkedJob) -> BoxFuture<'a, ()>;
}

impl<M: Middleware> DynMiddleware for M {
    fn wrap<'a>(&'a self, ctx: &'a Context, next: Next<'a>) -> BoxFuture<'a, JobResult> {
        Box::pin(Middleware::wrap(self, ctx, next))
    }

    fn before_park<'a>(&'a self, job: &'a ParkedJob) -> BoxFuture<'a, ()> {
        Box::pin(Middleware::before_park(self, job))
    }
}

/// The rest of a run: the inner middleware, then the handler.
#[must_use = "the handler does not run unless this is"]
pub struct Next<'a> {
    pub(super) ctx: &'a Context,
    pub(super) inner: &'a [Arc<dyn DynMiddleware>],
    pub(super) handler: BoxFuture<'a, JobResult>,
}

impl Next<'_> {
    /// Runs it, and returns its verdict.
    pub async fn run(self) -> JobResult {
        match self.inner {
            [first, inner @ ..] => first.wrap(self.ctx, Next { inner, ..self }).await,
            [] => self.handler.await,
        }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// A job that is about to go to the dead-letter queue.
#[derive(Debug, Clone)]
pub struct ParkedJob {
    pub(super) envelope: Option<Envelope>,
    pub(super) queue: QueueName,
    pub(super) attempt: u32,
    pub(super) reason: Reason,
    pub(super) error: String,
}

impl ParkedJob {
    /// `None` if the body is not an envelope.
    pub fn id(&self) -> Option<JobId> {
        self.envelope.as_ref().map(Envelope::id)
    }

    /// The body, if it is an envelope.
    pub fn envelope(&self) -> Option<&Envelope> {
        self.envelope.as_ref()
    }

    /// The queue that it came from.
    pub fn queue(&self) -> &QueueName {
        &self.queue
    }

    /// The attempt on which it died, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The kind of failure.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The cause.
    pub fn error(&self) -> &str {
        &self.error
    }
}
