//! What the pages read from the servers. Each reading is shared by all viewers.

use std::{path::PathBuf, sync::Arc};

use federation_sdk::Config;
use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::{
    cache::{Cache, Generation, Reading, Wait},
    failure::{Failure, Server},
};
use crate::ops::{
    health::{Health, Servers},
    schedules::{self, ScheduleStatus},
    status::{Fleet, Monitor},
    workers::{self, Workers},
};

pub struct Readings {
    servers: Arc<Servers>,
    definitions: Option<PathBuf>,
    generation: Generation,
    /// Kept from one reading of the fleet to the next, unless it failed.
    monitor: Arc<Mutex<Option<Monitor>>>,
    health: Cache<(), Health>,
    fleet: Cache<(), Fleet>,
    workers: Cache<(), Workers>,
    schedules: Cache<(), Vec<ScheduleStatus>>,
}

impl Readings {
    pub fn new(servers: Arc<Servers>, definitions: Option<PathBuf>) -> Self {
        let generation = Generation::default();
        Self {
            servers,
            definitions,
            monitor: <_>::default(),
            health: Cache::new(&generation),
            fleet: Cache::new(&generation),
            workers: Cache::new(&generation),
            schedules: Cache::new(&generation),
            generation,
        }
    }

    /// What a cache is made with, so that actions expire it.
    pub fn generation(&self) -> &Generation {
        &self.generation
    }

    /// Makes every reading due, so that the page after an action shows its effect.
    pub fn expire(&self) {
        self.generation.advance();
    }

    fn config(&self) -> Config {
        self.servers.config().clone()
    }

    pub async fn health(&self, wait: Wait) -> Reading<Health> {
        let servers = self.servers.clone();
        self.health.get((), wait, || async move { Ok(servers.health().await) }).await
    }

    /// The servers that did not answer when they were last asked. It does not wait.
    pub fn outages(&self) -> Vec<Failure> {
        let health = self.health(Wait::Never).now_or_never().and_then(|reading| reading.value);
        let Some(Health { broker_error, database_error }) = health.as_deref() else {
            return Vec::new();
        };
        [(Server::Broker, broker_error), (Server::Database, database_error)]
            .into_iter()
            .filter_map(|(server, error)| Some(Failure::of_server(server, error.as_ref()?)))
            .collect()
    }

    pub async fn fleet(&self, wait: Wait) -> Reading<Fleet> {
        let read = || {
            let (config, kept, file) =
                (self.config(), self.monitor.clone(), self.definitions.clone());
            async move {
                let mut kept = kept.lock().await;
                let monitor = match kept.take() {
                    Some(monitor) => monitor,
                    None => Monitor::connect(&config).await?,
                };
                let fleet = monitor.read(&[], file.as_deref()).await?;
                *kept = Some(monitor);
                Ok(fleet)
            }
        };
        self.fleet.get((), wait, read).await
    }

    pub async fn workers(&self, wait: Wait) -> Reading<Workers> {
        let config = self.config();
        self.workers.get((), wait, || async move { workers::list(&config, None).await }).await
    }

    pub async fn schedules(&self, wait: Wait) -> Reading<Vec<ScheduleStatus>> {
        let config = self.config();
        if !config.has_database() {
            return Reading::of(Vec::new());
        }
        self.schedules.get((), wait, || async move { schedules::list(&config).await }).await
    }
}
