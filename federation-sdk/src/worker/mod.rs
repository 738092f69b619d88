//! The worker. A reconnector keeps it connected, flow control says when it may take
//! a job, and a slot takes each delivery through redelivery checks, admission by the
//! ledger, the run and settlement.
//!
//! It may use `ledger`, `handler`, `publish`, `amqp`, `observe`, `process` and `config`.

mod admission;
mod consumer;
mod flow_control;
mod follow_ups;
mod handle;
mod observer;
mod reconnector;
mod redelivery;
mod settlement;
mod slot;

use std::{fmt, future::pending, pin::pin, sync::Arc, time::Duration};

use federation_core::{Job, QueueName};
pub use handle::WorkerHandle;
use tokio::{runtime::Handle, sync::watch};

use self::{
    consumer::Consumer,
    flow_control::FlowControl,
    observer::{Callback, Observer},
    reconnector::Reconnector,
    slot::Slot,
};
use crate::{
    amqp::Dialer,
    config::Config,
    error::Error,
    handler::{Executor, Handler},
    ledger,
    observe::{ConnectionState, Event},
    process::StopSignals,
    publish::PublishConnection,
    runtime,
};

/// Takes jobs from one queue and gives them to a [`Handler`], one at a time.
/// For more at once, run more workers.
///
/// The first connect fails fast, and fails too if the queue, its dead-letter
/// queue or a wait queue is missing. After that the worker reconnects for good.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    config: Config,
    queue: String,
    executor: Executor,
    /// The observer that `with_observer` replaces, then the added ones.
    observers: Vec<Callback>,
    handle: WorkerHandle,
}

impl Worker {
    /// A worker on the queue of the handler's job type.
    pub fn new<H: Handler>(config: Config, handler: H) -> Self {
        Self {
            config,
            queue: H::Job::QUEUE.to_owned(),
            executor: Executor::new(handler),
            observers: vec![Box::new(Event::log)],
            handle: WorkerHandle::new(),
        }
    }

    /// Takes jobs from `queue` instead of [`Job::QUEUE`].
    pub fn with_queue(self, queue: impl Into<String>) -> Self {
        Self { queue: queue.into(), ..self }
    }

    /// How long a stopping worker waits for the job in hand before it hands
    /// the job back, with no attempt spent. By default it waits to the end.
    ///
    /// Keep it some seconds below the time after which your supervisor kills
    /// the process, because a kill counts against the job as a crash.
    pub fn with_grace(mut self, grace: Duration) -> Self {
        self.config.grace = Some(grace);
        self
    }

    /// Replaces the default observer, [`Event::log`]. It is called on the
    /// thread that sends heartbeats and acks, so it must not block.
    pub fn with_observer(mut self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.observers[0] = Box::new(observer);
        self
    }

    /// Adds an observer, and keeps the log and any other. It must not block either.
    pub fn with_extra_observer(
        mut self,
        observer: impl Fn(&Event) + Send + Sync + 'static,
    ) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// A handle to pause, resume or stop the worker and to read its state.
    pub fn handle(&self) -> WorkerHandle {
        self.handle.clone()
    }

    /// Works until SIGTERM or SIGINT, then finishes the job in hand. A second
    /// signal hands that job back instead.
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

    /// Works until `stop` resolves, then finishes the job in hand. It listens
    /// for no signal. Dropping this future hands the job in hand back.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        let guard = StopOnDrop(self.handle());
        let mut working = runtime::handle().spawn(self.work(Handle::current()));
        let mut stop = pin!(async { drop(stop.await) });
        let ended = tokio::select! {
            ended = &mut working => ended,
            () = &mut stop => {
                guard.0.stop();
                working.await
            }
        };
        ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    async fn work(self, runtime: Handle) -> Result<(), Error> {
        let Self { config, queue, executor, observers, handle } = self;
        let queue: QueueName = queue.parse()?;
        let publishing = Arc::new(PublishConnection::new(&config));
        let store = ledger::open(&config, &publishing)?;
        let observer = Observer::new(observers, &config, &queue, &handle)?;
        let (links, link) = watch::channel(None);
        let reconnector = Reconnector {
            dialer: Dialer::new(&config, &format!("working on {queue}")),
            queue: queue.clone(),
            handle: handle.clone(),
            observer: observer.clone(),
            links,
        };
        let session = tokio::select! {
            session = reconnector.connect() => session?,
            () = handle.stopping().cancelled() => return Ok(()),
        };

        let consumer = Consumer::new(link, observer.clone());
        let slot = Slot {
            queue,
            executor,
            runtime,
            stopping: handle.stopping().clone(),
            publishing: publishing.clone(),
            flow: FlowControl::new(consumer, handle.orders(), config.grace, observer.clone()),
            observer,
            store,
            redeliveries: <_>::default(),
        };
        let reconnecting = runtime::spawn(reconnector.run(session));
        let consumer = slot.run().await;
        drop(reconnecting);
        tokio::join!(consumer.close_connection(), publishing.close());
        handle.set_state(ConnectionState::Disconnected);
        Ok(())
    }
}

struct StopOnDrop(WorkerHandle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop_now();
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.queue).finish_non_exhaustive()
    }
}
