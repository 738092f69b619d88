//! How many jobs each queue and domain has, and how fast they go.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;
use federation_sdk::{
    Config, Domain, QueueName,
    internal::{Counter, Depth, FleetRecords, Management, runnable},
};
use serde::Serialize;
use tokio::time::timeout;

use super::{
    conditions::{self, Clients, Condition, OPTIONAL_TIMEOUT},
    definitions,
    limits::{self, Limits},
};
pub use crate::management::{DepthSample, Period};
use crate::management::{Load, depth, depth_history, time_to_drain};

#[derive(Clone, Serialize)]
pub struct QueueRow {
    pub queue: QueueName,
    /// The ready jobs. This and `workers` are `None` while the queue does not answer.
    pub ready: Option<u32>,
    /// The due jobs that only the ledger has. This and `silent` are `None` with no database.
    pub held: Option<u64>,
    /// The ledger's jobs that run or could run now, up to 10,000.
    pub runnable: Option<u64>,
    pub running: Option<u64>,
    pub workers: Option<u32>,
    /// Jobs a second.
    pub rate: Option<f64>,
    /// How long the ready and the held jobs take at that rate.
    pub drain_seconds: Option<u64>,
    pub condition: Condition,
    /// The workers that have stopped reporting.
    pub silent: Option<u32>,
}

#[derive(Clone, Serialize)]
pub struct DomainRow {
    pub domain: Domain,
    pub waiting: Option<u64>,
    pub dead: Option<u32>,
}

#[derive(Serialize)]
pub struct Fleet {
    pub queues: Vec<QueueRow>,
    pub domains: Vec<DomainRow>,
    #[serde(flatten)]
    pub limits: Limits,
    pub management_error: Option<String>,
    pub database_error: Option<String>,
}

impl Fleet {
    /// What a reading of `queue` alone would give. `None` if there is no such queue.
    pub fn only(&self, queue: &QueueName) -> Option<Self> {
        let domains = self.domains.iter().filter(|row| row.domain == queue.domain());
        Some(Self {
            queues: vec![self.queues.iter().find(|row| row.queue == *queue)?.clone()],
            domains: domains.cloned().collect(),
            limits: self.limits.clone(),
            management_error: self.management_error.clone(),
            database_error: self.database_error.clone(),
        })
    }
}

/// A queue's ready and running jobs over `period`, the oldest first.
pub async fn history(
    config: &Config,
    queue: &QueueName,
    period: Period,
) -> Result<Vec<DepthSample>> {
    depth_history(&Management::new(config)?.with_timeout(OPTIONAL_TIMEOUT), queue, period).await
}

/// Reads the fleet's status, and keeps its connections from one reading to the next.
pub struct Monitor {
    config: Config,
    api: Management,
    counter: Counter,
    records: Option<FleetRecords>,
}

impl Monitor {
    pub async fn connect(config: &Config) -> Result<Self> {
        let api = Management::new(config)?.with_timeout(OPTIONAL_TIMEOUT);
        let (counter, records) = (Counter::connect(config).await?, FleetRecords::optional(config)?);
        Ok(Self { config: config.clone(), api, counter, records })
    }

    /// Tries a new connection, after a reading has failed.
    pub async fn reconnect(&mut self) {
        if let Ok(counter) = Counter::connect(&self.config).await {
            self.counter = counter;
        }
    }

    /// Reads the queues in `only`, or all queues if it is empty. Without the management
    /// API, "all" means those that `file` defines.
    pub async fn read(&self, only: &[QueueName], file: Option<&Path>) -> Result<Fleet> {
        let Self { api, counter, records, .. } = self;
        let reading =
            async { Some(conditions::recorded(records.as_ref()?, OPTIONAL_TIMEOUT).await) };
        let (loads, recorded) = tokio::join!(Load::fetch(api), reading);
        let (recorded, database_error) = match recorded.transpose() {
            Ok(recorded) => (recorded, None),
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        let (loads, management_error) = match loads {
            Ok(loads) => (loads, None),
            Err(error) => (BTreeMap::new(), Some(format!("{error:#}"))),
        };
        let names = match &management_error {
            _ if !only.is_empty() => only.to_vec(),
            None => loads.keys().flat_map(|name| name.parse()).collect(),
            Some(_) => definitions::load(file, api.vhost())?.work_queues(),
        };
        let depth = async |queue: &str| depth(counter, queue, loads.get(queue)).await;
        let (mut queues, mut clients) = (Vec::new(), Clients::new(api));
        for queue in names {
            let counts = depth(queue.as_str()).await?;
            let (ready, workers) = match counts {
                Depth::Counted { ready, consumers } => (Some(ready), Some(consumers)),
                Depth::Unknown => (None, None),
                Depth::Missing if only.is_empty() => continue,
                Depth::Missing => anyhow::bail!("queue {queue} does not exist"),
            };
            let load = loads.get(queue.as_str());
            let (running, rate) = (load.and_then(|load| load.running), load.and_then(Load::rate));
            let summary = recorded.as_ref().map(|it| it.fleet.summary(queue.as_str()));
            let silent = summary.as_ref().map(|summary| summary.silent);
            let held = recorded.as_ref().map(|it| it.held(queue.as_str()));
            let backlog = ready.map(|ready| u64::from(ready) + held.unwrap_or(0));
            let mut condition = Condition::of(&summary.unwrap_or_default(), counts);
            if backlog > Some(0) && management_error.is_none() {
                condition = clients.correct(&queue, condition).await;
            }
            let pace = rate.filter(|_| workers > Some(0) && condition == Condition::Working);
            let drain = backlog.and_then(|jobs| time_to_drain(jobs, pace));
            let runnable = match records.as_ref().filter(|_| recorded.is_some()) {
                Some(records) => timeout(OPTIONAL_TIMEOUT, runnable(records, &queue))
                    .await
                    .ok()
                    .and_then(Result::ok),
                None => None,
            };
            queues.push(QueueRow {
                runnable,
                queue,
                ready,
                held,
                running,
                workers,
                rate,
                drain_seconds: drain.map(|it| it.as_secs()),
                condition,
                silent,
            });
        }
        let mut domains = Vec::new();
        for domain in queues.iter().map(|row| row.queue.domain()).collect::<BTreeSet<_>>() {
            let mut counts = Vec::new();
            for queue in domain.wait_queues() {
                let overdue = loads.get(&queue).and_then(|load| load.overdue).unwrap_or(0);
                match depth(&queue).await? {
                    Depth::Counted { ready, .. } => counts.push(Some(u64::from(ready) + overdue)),
                    Depth::Unknown => counts.push(None),
                    Depth::Missing => {}
                }
            }
            let waiting = if counts.is_empty() { None } else { counts.into_iter().sum() };
            let dead = match depth(&domain.dlq()).await? {
                Depth::Counted { ready, .. } => Some(ready),
                Depth::Unknown | Depth::Missing => None,
            };
            domains.push(DomainRow { domain, waiting, dead });
        }
        let limits = match recorded {
            Some(_) => timeout(OPTIONAL_TIMEOUT, limits::read(&self.config))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default(),
            None => Limits::default(),
        };
        Ok(Fleet { queues, domains, limits, management_error, database_error })
    }
}
