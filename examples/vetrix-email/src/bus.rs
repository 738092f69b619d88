//! The event bus: one publisher and the consumer, connected to the broker.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use federation_sdk::{
    Config, ConnectionState, Domain, Event, Job, Publisher, QueueName, Worker, WorkerHandle,
    queue_lengths,
};
use tokio::{
    sync::{Mutex, watch},
    task::JoinHandle,
};

use crate::{
    config::optional_variable,
    consumer::{Consumer, SendEmail},
    events,
    mailer::Mailer,
};

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);
const MANAGEMENT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Bus {
    pub config: Config,
    pub domain: Domain,
    pub publisher: Publisher,
    /// The same settings with the management API, if its URL was given.
    management: Option<Config>,
    worker: WorkerHandle,
    /// When the worker last lost its connection.
    lost_at: watch::Receiver<Instant>,
    running: Mutex<Option<JoinHandle<Result<(), federation_sdk::Error>>>>,
}

impl Bus {
    /// Returns once the consumer is connected.
    pub async fn connect(url: &str, mailer: &Arc<Mailer>) -> Result<Self> {
        let config = Config::from_lookup(|name| {
            if name == "AMQP_URL" { Some(url.into()) } else { optional_variable(name) }
        })?;
        let config = config.with_publish_timeout(PUBLISH_TIMEOUT);
        let management = optional_variable("EVENTS_AMQP_MANAGEMENT_URL")
            .map(|api| config.clone().with_management_url(&api))
            .transpose()
            .context("cannot use EVENTS_AMQP_MANAGEMENT_URL")?;
        let publisher = Publisher::connect(&config).await?;
        let count = usize::from(mailer.config.workers.get());
        tracing::info!(
            routing_key = SendEmail::QUEUE,
            workers = count,
            prefetch = 1,
            "vetrix: email queue consumer starting"
        );

        let (note_loss, lost_at) = watch::channel(Instant::now());
        let consumer = Consumer { mailer: mailer.clone(), publisher: publisher.clone() };
        let worker =
            Worker::new(config.clone(), consumer).with_slots(count).with_observer(move |event| {
                if let Event::ConnectionLost { .. } = event {
                    note_loss.send_replace(Instant::now());
                }
                events::log(SendEmail::QUEUE, event);
            });
        let (handle, mut running) =
            (worker.handle(), tokio::spawn(worker.run_until(pending::<()>())));
        while !handle.is_ready() {
            if let Ok(ended) = tokio::time::timeout(Duration::from_millis(20), &mut running).await {
                ended??;
                bail!("the consumer ended before it had connected");
            }
        }
        let (domain, running) =
            (SendEmail::QUEUE.parse::<QueueName>()?.domain(), Some(running).into());
        Ok(Self { config, domain, publisher, management, worker: handle, lost_at, running })
    }

    /// This makes no request to the broker.
    pub fn state(&self) -> ConnectionState {
        self.worker.connection_state()
    }

    /// How long the consumer has been disconnected, or `None` if it is connected.
    pub fn down_for(&self) -> Option<Duration> {
        (self.state() != ConnectionState::Connected).then(|| self.lost_at.borrow().elapsed())
    }

    /// How many jobs the domain's wait queues hold. `None` if any queue's count is missing.
    pub async fn wait_queue_depth(&self) -> Option<u64> {
        let asking = queue_lengths(self.management.as_ref()?);
        let lengths = tokio::time::timeout(MANAGEMENT_TIMEOUT, asking).await.ok()?.ok()?;
        let queues = self.domain.wait_queues();
        queues.iter().try_fold(0u64, |sum, name| sum.checked_add(*lengths.get(name)?))
    }

    pub fn pause(&self) {
        self.worker.pause();
    }

    pub fn resume(&self) {
        self.worker.resume();
    }

    pub fn is_paused(&self) -> bool {
        self.worker.is_paused()
    }

    /// Tells the consumer to end after its current jobs.
    pub fn stop(&self) {
        self.worker.stop();
    }

    pub async fn stopped(&self) {
        if let Some(running) = self.running.lock().await.take() {
            // Only the first connect can fail, and that has succeeded.
            let _ = running.await;
        }
    }
}
