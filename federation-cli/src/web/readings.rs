//! What the pages read from the servers. Each reading is shared by all viewers.

use std::{path::PathBuf, sync::Arc, time::Duration};

use federation_sdk::{
    Batch, Config, QueueName,
    admin::{JobFilter, JobOrder, Selection, StepSpend},
};
use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::{
    cache::{Cache, Generation, Reading, Wait},
    failure::{Failure, Server},
};
use crate::{
    doctor::Finding,
    ops::{
        activity::{self, Activity, PAGE_LENGTH},
        batches::{self, BatchReport, BatchSummary, Comparison, Spending, Tally},
        doctor,
        health::{Health, Servers},
        jobs::{self, Bounds},
        limits::{self, Limits},
        schedules::{self, ScheduleName, ScheduleStatus},
        status::{self, DepthSample, Fleet, Monitor, Period},
        workers::{self, Workers},
    },
};

const CHART_INTERVAL: Duration = Duration::from_secs(10);
const DOCTOR_INTERVAL: Duration = Duration::from_secs(30);

/// Where a batch's money went.
#[derive(serde::Serialize)]
pub struct Spend {
    pub steps: Vec<StepSpend>,
    pub over_time: Vec<Spending>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListRequest {
    pub filter: JobFilter,
    pub order: JobOrder,
    pub bounds: Bounds,
}

pub struct JobList {
    pub selection: Selection,
    /// Whether its search has left jobs unseen.
    pub is_partial: bool,
}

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
    schedule: Cache<String, ScheduleStatus>,
    batch_monitor: Arc<batches::Monitor>,
    batches: Cache<(), Vec<BatchSummary>>,
    batch: Cache<String, BatchReport>,
    timelines: Cache<String, Vec<Tally>>,
    histories: Cache<(QueueName, Period), Vec<DepthSample>>,
    activity: Cache<Option<i64>, Vec<Activity>>,
    findings: Cache<(), Vec<Finding>>,
    recorded_fleet: Cache<(), Fleet>,
    limits: Cache<(), Limits>,
    is_large: Cache<(), bool>,
    spend: Cache<String, Spend>,
    lists: Cache<ListRequest, JobList>,
    ranked_lists: Cache<ListRequest, JobList>,
    comparisons: Cache<(String, Option<QueueName>), Comparison>,
}

impl Readings {
    pub fn new(servers: Arc<Servers>, definitions: Option<PathBuf>) -> Self {
        let generation = Generation::default();
        Self {
            batch_monitor: batches::Monitor::new(servers.config()).into(),
            servers,
            definitions,
            monitor: <_>::default(),
            health: Cache::new(&generation),
            fleet: Cache::new(&generation),
            workers: Cache::new(&generation),
            schedules: Cache::new(&generation),
            schedule: Cache::new(&generation),
            batches: Cache::new(&generation),
            batch: Cache::new(&generation),
            timelines: Cache::new(&<_>::default()).every(CHART_INTERVAL).heavy(),
            histories: Cache::new(&generation).every(CHART_INTERVAL),
            activity: Cache::new(&generation),
            findings: Cache::new(&generation).every(DOCTOR_INTERVAL),
            recorded_fleet: Cache::new(&generation),
            limits: Cache::new(&generation),
            // No action makes these due, since each may read millions of rows.
            is_large: Cache::new(&<_>::default()).every(DOCTOR_INTERVAL),
            spend: Cache::new(&<_>::default()).heavy(),
            ranked_lists: Cache::new(&<_>::default()).heavy(),
            comparisons: Cache::new(&<_>::default()).heavy(),
            lists: Cache::new(&generation).heavy(),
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
        let reading = self.fleet.get((), self.scan_wait(wait).await, read).await;
        if reading.failure.is_none() || !self.servers.config().has_database() {
            return reading;
        }
        // The database still knows the pauses and the workers' reports.
        let known =
            reading.get().iter().flat_map(|it| &it.queues).map(|row| row.queue.clone()).collect();
        let config = self.config();
        let recorded = self
            .recorded_fleet
            .get((), wait, || async move { status::without_broker(&config, known).await })
            .await;
        if recorded.current().is_ok() {
            Reading { failure: reading.failure, ..recorded }
        } else {
            reading
        }
    }

    /// How long to wait for a reading that goes through all of a batch's rows.
    async fn scan_wait(&self, wait: Wait) -> Wait {
        if wait != Wait::Briefly {
            return wait;
        }
        let config = self.config();
        let is_large = self.is_large.get((), wait, || async move {
            batches::is_ledger_large(&config).await.map_err(Into::into)
        });
        if is_large.await.get() == Some(&true) { Wait::UnlessSlow } else { wait }
    }

    pub async fn limits(&self, wait: Wait) -> Reading<Limits> {
        let config = self.config();
        self.limits.get((), wait, || async move { limits::read(&config).await }).await
    }

    pub async fn spend(&self, name: &str, wait: Wait) -> Reading<Spend> {
        let (config, key, name) = (self.config(), name.to_owned(), name.to_owned());
        let read = || async move {
            let batch = Batch::new(&config, &name)?;
            Ok(Spend {
                steps: batch.spend().await?,
                over_time: batches::batch_spending(&batch).await?,
            })
        };
        self.spend.get(key, self.scan_wait(wait).await, read).await
    }

    pub async fn list(&self, request: ListRequest, wait: Wait) -> Reading<JobList> {
        let (config, ListRequest { filter, order, bounds }) = (self.config(), request.clone());
        let read = || async move {
            let (selection, is_partial) =
                jobs::select_some(&config, &filter, order, bounds).await?;
            Ok(JobList { selection, is_partial })
        };
        let cache = if order == JobOrder::Cost { &self.ranked_lists } else { &self.lists };
        cache.get(request, self.scan_wait(wait).await, read).await
    }

    pub async fn comparison(
        &self,
        old: &str,
        new: &str,
        queue: Option<QueueName>,
        wait: Wait,
    ) -> Reading<Comparison> {
        let (config, old, key) = (self.config(), old.to_owned(), (new.to_owned(), queue));
        let (new, queue) = key.clone();
        let read = || async move { batches::compare(&config, &old, &new, queue.as_ref()).await };
        self.comparisons.get(key, self.scan_wait(wait).await, read).await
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

    pub async fn schedule(&self, name: &ScheduleName, wait: Wait) -> Reading<ScheduleStatus> {
        let (config, key, name) = (self.config(), name.to_string(), name.clone());
        self.schedule.get(key, wait, || async move { schedules::get(&config, &name).await }).await
    }

    pub async fn batches(&self, wait: Wait) -> Reading<Vec<BatchSummary>> {
        if !self.servers.config().has_database() {
            return Reading::of(Vec::new());
        }
        let monitor = self.batch_monitor.clone();
        self.batches
            .get((), self.scan_wait(wait).await, || async move { monitor.list().await })
            .await
    }

    pub async fn batch(&self, name: &str, wait: Wait) -> Reading<BatchReport> {
        let (monitor, name) = (self.batch_monitor.clone(), name.to_owned());
        self.batch
            .get(
                name.clone(),
                self.scan_wait(wait).await,
                || async move { monitor.report(&name).await },
            )
            .await
    }

    pub async fn timeline(&self, name: &str, wait: Wait) -> Reading<Vec<Tally>> {
        let (config, key, name) = (self.config(), name.to_owned(), name.to_owned());
        let read = || async move { batches::timeline(&config, &name).await };
        self.timelines.get(key, self.scan_wait(wait).await, read).await
    }

    pub async fn history(
        &self,
        queue: &QueueName,
        period: Period,
        wait: Wait,
    ) -> Reading<Vec<DepthSample>> {
        let (config, key, queue) = (self.config(), (queue.clone(), period), queue.clone());
        let read = || async move { status::history(&config, &queue, period).await };
        self.histories.get(key, wait, read).await
    }

    pub async fn activity(&self, before: Option<i64>, wait: Wait) -> Reading<Vec<Activity>> {
        let config = self.config();
        let read = || async move { activity::list(&config, before, PAGE_LENGTH).await };
        self.activity.get(before, wait, read).await
    }

    pub async fn findings(&self, wait: Wait) -> Reading<Vec<Finding>> {
        let (config, file) = (self.config(), self.definitions.clone());
        let read = || async move { doctor::examine_servers(&config, file.as_deref()).await };
        self.findings.get((), wait, read).await
    }
}
