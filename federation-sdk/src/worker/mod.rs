//! Workers. A [`Worker`] is a [`WorkerGroup`] with one handler, and a group runs slots.
//! A reconnector gives each slot a channel, and flow control says when it may take a
//! job. The slot then takes the delivery through redelivery checks, crash isolation,
//! admission by the ledger, the run and settlement.
//!
//! It may use `ledger`, `handler`, `fleet`, `publish`, `amqp`, `observe`, `process` and `config`.
//!
//! # A delivery's way through a worker
//!
//! | File in `worker` | Step |
//! |---|---|
//! | `reconnector` | Gives each slot a channel, on the shared connection. It never consumes, so a reconnect cannot undo a pause or bring a second job. |
//! | `flow_control`, `consumer` | Subscribe only while a job is wanted. They unsubscribe before the last ack, so the broker sends nothing that will not run. |
//! | `redelivery` | Counts crashes, and recognises a job that this worker has run or still runs. |
//! | `isolation`, `suspect` | Limit the company of a job that was present at crashes, and find whether it crashed alone. |
//! | `admission` | Asks the ledger whether a tracked or batch job may run. |
//! | `slot` | Runs the steps in order, with the executor between admission and settlement. |
//! | `settlement` | A ticket's outcome or a plain job's confirmed copy, and then the ack. Nothing else acks. |

mod admission;
mod consumer;
mod flow_control;
mod follow_ups;
mod group;
mod handle;
mod isolation;
mod presence;
mod reconnector;
mod redelivery;
mod settlement;
mod shared;
mod slot;
mod startup;
mod suspect;

use std::{fmt, time::Duration};

pub use group::WorkerGroup;
pub use handle::WorkerHandle;

use crate::{
    config::Config,
    error::Error,
    handler::{Handler, Middleware},
    observe::Event,
};

/// Takes jobs from one queue and gives them to a [`Handler`], one at a time unless
/// it has [more slots](Self::with_slots). For several queues, see [`WorkerGroup`].
///
/// It fails at once if its first connect fails, or if the queue, its dead-letter queue or a
/// wait queue is missing. If it loses its connection later, it keeps trying to reconnect.
///
/// ```no_run
/// # use federation_sdk::*;
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Render { report: u64 }
/// # impl Job for Render { const QUEUE: &'static str = "reports.render"; }
/// # struct Renderer;
/// # impl Handler for Renderer {
/// #     type Job = Render;
/// #     async fn handle(&self, _: Render, _: &Context) -> JobResult { Ok(()) }
/// # }
/// # async fn example() -> Result<(), Error> {
/// let _logs = Telemetry::init()?;
/// // It runs until SIGTERM or Ctrl-C, and then finishes the jobs that it has.
/// Worker::new(Config::from_env()?, Renderer).with_slots(20).run().await
/// # }
/// ```
#[must_use = "a worker does nothing until it is run"]
pub struct Worker(WorkerGroup);

impl Worker {
    /// A worker on the queue of the handler's job type.
    pub fn new<H: Handler>(config: Config, handler: H) -> Self {
        Self(WorkerGroup::new(config).with(handler))
    }

    /// Takes jobs from `queue` instead of [`Job::QUEUE`](crate::Job::QUEUE).
    pub fn with_queue(mut self, queue: impl Into<String>) -> Self {
        self.0.members[0].queue = queue.into();
        self
    }

    /// Runs up to `slots` jobs at once, with no more connections than for one.
    /// The worker fails to start with none, or with more than the broker's channels allow.
    pub fn with_slots(mut self, slots: usize) -> Self {
        self.0.members[0].slots = slots;
        self
    }

    /// Wraps every run. The first one added is the outermost.
    pub fn with_middleware(self, middleware: impl Middleware) -> Self {
        Self(self.0.with_middleware(middleware))
    }

    /// How long a stopping worker waits for a job in hand before it hands
    /// the job back, with no attempt spent. By default it waits to the end.
    ///
    /// Keep it some seconds below the time after which your supervisor kills
    /// the process, because a kill counts against the job as a crash.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self(self.0.with_grace(grace))
    }

    /// Replaces the default observer, [`Event::log`]. It is called on the
    /// thread that sends heartbeats and acks, so it must not block.
    pub fn with_observer(self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self(self.0.with_observer(observer))
    }

    /// Adds an observer, and keeps the log and any other. It must not block either.
    pub fn with_extra_observer(self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self(self.0.with_extra_observer(observer))
    }

    /// A handle to pause, resume or stop the worker and to read its state.
    pub fn handle(&self) -> WorkerHandle {
        self.0.handle()
    }

    /// Works until SIGTERM or SIGINT, then finishes the jobs in hand. A second
    /// signal hands them back instead.
    pub async fn run(self) -> Result<(), Error> {
        self.0.run().await
    }

    /// Works until `stop` resolves, then finishes the jobs in hand. It listens
    /// for no signal. Dropping this future hands the jobs in hand back.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        self.0.run_until(stop).await
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.0.members[0].queue).finish_non_exhaustive()
    }
}
