//! The event bus: one publisher and the consumers, connected to the broker.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use federation_sdk::{
    Config, ConnectionState, Domain, Event, Job, Publisher, QueueName, Worker, WorkerHandle,
    queue_lengths,
};
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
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
    workers: Vec<WorkerHandle>,
    /// When each worker last lost its connection.
    lost_at: watch::Sender<Vec<Instant>>,
    running: Mutex<JoinSet<Result<(), federation_sdk::Error>>>,
}

impl Bus {
    /// Returns once every consumer is connected.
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

        let lost_at = watch::Sender::new(vec![Instant::now(); count]);
        let (mut workers, mut running) = (Vec::new(), JoinSet::new());
        for number in 0..count {
            let (consumer, lost_at) = (
                Consumer { mailer: mailer.clone(), publisher: publisher.clone() },
                lost_at.clone(),
            );
            let worker = Worker::new(config.clone(), consumer).with_observer(move |event| {
                if let Event::ConnectionLost { .. } = event {
                    lost_at.send_modify(|times| times[number] = Instant::now());
                }
                events::log(SendEmail::QUEUE, event);
            });
            workers.push(worker.handle());
            running.spawn(worker.run_until(pending::<()>()));
        }
        while !workers.iter().all(WorkerHandle::is_ready) {
            if let Ok(Some(ended)) =
                tokio::time::timeout(Duration::from_millis(20), running.join_next()).await
            {
                ended??;
            }
        }
        let domain = SendEmail::QUEUE.parse::<QueueName>()?.domain();
        Ok(Self {
            config,
            domain,
            publisher,
            management,
            workers,
            lost_at,
            running: running.into(),
        })
    }

    /// The bus is connected only if every consumer is. This makes no request to the broker.
    pub fn state(&self) -> ConnectionState {
        let mut states = self.workers.iter().map(WorkerHandle::connection_state);
        states
            .find(|state| *state != ConnectionState::Connected)
            .unwrap_or(ConnectionState::Connected)
    }

    /// The longest time that any consumer has been disconnected, or `None` if all are connected.
    pub fn down_for(&self) -> Option<Duration> {
        let lost_at = self.lost_at.borrow();
        let down = self
            .workers
            .iter()
            .zip(&*lost_at)
            .filter(|(worker, _)| worker.connection_state() != ConnectionState::Connected);
        down.map(|(_, at)| at.elapsed()).max()
    }

    /// How many jobs the domain's wait queues hold. `None` if any queue's count is missing.
    pub async fn wait_queue_depth(&self) -> Option<u64> {
        let asking = queue_lengths(self.management.as_ref()?);
        let lengths = tokio::time::timeout(MANAGEMENT_TIMEOUT, asking).await.ok()?.ok()?;
        let queues = self.domain.wait_queues();
        queues.iter().try_fold(0u64, |sum, name| sum.checked_add(*lengths.get(name)?))
    }

    pub fn pause(&self) {
        self.workers.iter().for_each(WorkerHandle::pause);
    }

    pub fn resume(&self) {
        self.workers.iter().for_each(WorkerHandle::resume);
    }

    pub fn is_paused(&self) -> bool {
        self.workers.iter().all(WorkerHandle::is_paused)
    }

    /// Tells the consumers to end after their current jobs.
    pub fn stop(&self) {
        self.workers.iter().for_each(WorkerHandle::stop);
    }

    pub async fn stopped(&self) {
        let mut running = self.running.lock().await;
        while running.join_next().await.is_some() {}
    }
}
