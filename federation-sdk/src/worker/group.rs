//! Several handlers in one process.

use std::{fmt, future::pending, pin::pin, sync::Arc, time::Duration};

use federation_core::Job;
use tokio::runtime::Handle;

use super::{
    WorkerHandle,
    startup::{self, Member},
};
use crate::{
    config::Config,
    error::Error,
    handler::{DynMiddleware, Executor, Handler, Middleware},
    observe::{Callback, Event, Observer},
    process::StopSignals,
    runtime,
};

/// Runs several handlers, each with as many slots as it needs.
///
/// A slot runs one job at a time, on a channel of its own with prefetch 1. However
/// many there are, the group has two connections to the broker, and the process's
/// workers have at most four to Postgres. It stops, pauses and reports as one worker.
///
/// The first connect fails fast, and fails too if a queue, its dead-letter queue or
/// a wait queue is missing. If a slot loses its connection later, it keeps trying to reconnect.
///
/// ```no_run
/// # use federation_sdk::*;
/// # async fn example(splitter: impl Handler, page_reader: impl Handler) -> Result<(), Error> {
/// WorkerGroup::new(Config::from_env()?).with(splitter).with_slots(page_reader, 20).run().await
/// # }
/// ```
#[must_use = "a group does nothing until it is run"]
pub struct WorkerGroup {
    config: Config,
    pub(super) members: Vec<Member>,
    middleware: Vec<Arc<dyn DynMiddleware>>,
    /// The observer that `with_observer` replaces, then the added ones.
    observers: Vec<Callback>,
    handle: WorkerHandle,
}

impl WorkerGroup {
    /// A group with no handler yet.
    pub fn new(config: Config) -> Self {
        let (members, middleware) = <_>::default();
        Self {
            config,
            members,
            middleware,
            observers: vec![Arc::new(Event::log)],
            handle: WorkerHandle::new(),
        }
    }

    /// Adds a handler with one slot, on the queue of its job type.
    pub fn with(self, handler: impl Handler) -> Self {
        self.with_slots(handler, 1)
    }

    /// Adds a handler that runs up to `slots` jobs at once. No two handlers may have one queue.
    pub fn with_slots<H: Handler>(self, handler: H, slots: usize) -> Self {
        self.with_slots_on(H::Job::QUEUE, handler, slots)
    }

    /// As [`with_slots`](Self::with_slots), on `queue` instead of [`Job::QUEUE`].
    pub fn with_slots_on(
        mut self,
        queue: impl Into<String>,
        handler: impl Handler,
        slots: usize,
    ) -> Self {
        self.members.push(Member { queue: queue.into(), executor: Executor::new(handler), slots });
        self
    }

    /// Wraps every run of every handler. The first one added is the outermost.
    pub fn with_middleware(mut self, middleware: impl Middleware) -> Self {
        self.middleware.push(Arc::new(middleware));
        self
    }

    /// As [`Worker::with_grace`](crate::Worker::with_grace), for every job in hand.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { config: self.config.with_grace(grace), ..self }
    }

    /// As [`Worker::with_observer`](crate::Worker::with_observer).
    pub fn with_observer(mut self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.observers[0] = Arc::new(observer);
        self
    }

    /// As [`Worker::with_extra_observer`](crate::Worker::with_extra_observer).
    pub fn with_extra_observer(
        mut self,
        observer: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    /// A handle to pause, resume or stop the whole group and to read its state.
    pub fn handle(&self) -> WorkerHandle {
        self.handle.clone()
    }

    /// Works until SIGTERM or SIGINT, then finishes the jobs in hand. A second
    /// signal hands them back instead.
    pub async fn run(self) -> Result<(), Error> {
        let (mut signals, handle) = (StopSignals::listen()?, self.handle());
        let _listening = runtime::spawn(async move {
            signals.next().await;
            handle.stop();
            signals.next().await;
            handle.stop_now();
        });
        self.run_until(pending::<()>()).await
    }

    /// Works until `stop` resolves, then finishes the jobs in hand. It listens
    /// for no signal. Dropping this future hands the jobs in hand back.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        let Self { config, mut members, middleware, observers, handle } = self;
        for member in &mut members {
            middleware.iter().for_each(|it| member.executor.add_middleware(it.clone()));
        }
        let guard = StopOnDrop(handle.clone());
        let running =
            startup::run(config, members, Observer::new(observers), handle, Handle::current());
        let mut running = runtime::handle().spawn(running);
        let mut stop = pin!(async { drop(stop.await) });
        let ended = tokio::select! {
            ended = &mut running => ended,
            () = &mut stop => {
                guard.0.stop();
                running.await
            }
        };
        ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

struct StopOnDrop(WorkerHandle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop_now();
    }
}

impl fmt::Debug for WorkerGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queues: Vec<_> = self.members.iter().map(|member| &member.queue).collect();
        f.debug_struct("WorkerGroup").field("queues", &queues).finish_non_exhaustive()
    }
}
