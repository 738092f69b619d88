mod admission;
mod follow_ups;
mod gate;
mod handle;
mod intake;
mod keeper;
mod observer;
mod settlement;
mod supervisor;
mod triage;

use std::{fmt, future::pending, pin::pin, sync::Arc, time::Duration};

use federation_core::{Job, QueueName};
pub use handle::{ConnectionState, WorkerHandle};
use tokio::{runtime::Handle, sync::watch};

use self::{
    gate::Gate, intake::Intake, keeper::Keeper, observer::Observer, supervisor::Supervisor,
};
use crate::{
    Config, Error, Event, Handler,
    amqp::Dialer,
    handler::Executor,
    ledger,
    process::StopSignals,
    publisher::Outbox,
    runtime::{self, Task},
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
    observer: Observer,
    handle: WorkerHandle,
}

impl Worker {
    /// A worker on the queue of the handler's job type.
    pub fn new<H: Handler>(config: Config, handler: H) -> Self {
        Self {
            config,
            queue: H::Job::QUEUE.to_owned(),
            executor: Executor::new(handler),
            observer: Observer(Arc::new(Event::log)),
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
    pub fn with_observer(self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { observer: Observer(Arc::new(observer)), ..self }
    }

    /// A handle to pause, resume or stop the worker and to read its state.
    pub fn handle(&self) -> WorkerHandle {
        self.handle.clone()
    }

    /// Works until SIGTERM or SIGINT, then finishes the job in hand. A second
    /// signal hands that job back instead.
    pub async fn run(self) -> Result<(), Error> {
        let (mut signals, handle) = (StopSignals::listen()?, self.handle());
        let _listening = Task::spawn(async move {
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
        let Self { config, queue, executor, observer, handle } = self;
        let queue: QueueName = queue.parse()?;
        let outbox = Arc::new(Outbox::new(&config));
        let store = ledger::open(&config, &outbox)?;
        #[cfg(feature = "prometheus")]
        let observer = match config.metrics_addr {
            Some(address) => {
                let served = crate::metrics::Served::start(address, &queue, &handle)?;
                Observer(Arc::new(move |event| {
                    served.observe(event);
                    (observer.0)(event);
                }))
            }
            None => observer,
        };
        #[cfg(not(feature = "prometheus"))]
        if config.metrics_addr.is_some() {
            tracing::warn!("FEDERATION_METRICS_ADDR needs the SDK's feature `prometheus`");
        }
        let (links, link) = watch::channel(None);
        let keeper = Keeper {
            dialer: Dialer::new(&config, &format!("working on {queue}")),
            queue: queue.clone(),
            handle: handle.clone(),
            observer: observer.clone(),
            links,
        };
        let session = tokio::select! {
            session = keeper.connect() => session?,
            () = handle.stopping().cancelled() => return Ok(()),
        };

        let intake = Intake::new(link, observer.clone());
        let supervisor = Supervisor {
            queue,
            executor,
            runtime,
            stopping: handle.stopping().clone(),
            outbox: outbox.clone(),
            gate: Gate::new(intake, handle.orders(), config.grace, observer.clone()),
            observer,
            store,
            triage: <_>::default(),
        };
        let keeping = Task::spawn(keeper.keep(session));
        let intake = supervisor.run().await;
        drop(keeping);
        tokio::join!(intake.hang_up(), outbox.close());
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
