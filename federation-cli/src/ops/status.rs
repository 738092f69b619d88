//! How many jobs each queue and domain has, and how fast they go.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;
use chrono::Utc;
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
use crate::{
    doctor::{Recorded, wrong_workers},
    management::{Load, depth, depth_history, time_to_drain},
};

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
    /// Set if the ledger has jobs for it, and its only workers lack that database. It has their names.
    #[serde(skip)]
    pub wrong_workers: Option<Vec<String>>,
    #[serde(skip)]
    pub retries: Option<Retries>,
}

/// Jobs outside any batch that wait to retry while none succeeds.
#[derive(Clone)]
pub struct Retries {
    /// `None` for plain jobs, which wait together with those of their domain's other queues.
    pub tracked: Option<u64>,
    pub error: Option<String>,
}

impl QueueRow {
    fn unknown(queue: QueueName, condition: Condition) -> Self {
        let (ready, held, runnable, running, workers, rate) = <_>::default();
        let (drain_seconds, silent, wrong_workers, retries) = <_>::default();
        Self {
            queue,
            ready,
            held,
            runnable,
            running,
            workers,
            rate,
            drain_seconds,
            condition,
            silent,
            wrong_workers,
            retries,
        }
    }

    /// The jobs that are due and have not started.
    pub fn backlog(&self) -> u64 {
        u64::from(self.ready.unwrap_or(0)) + self.held.unwrap_or(0)
    }
}

impl Retries {
    fn of(recorded: &Recorded, queue: &QueueName, has_waiting_jobs: bool) -> Option<Self> {
        if let Some(found) = recorded.retries.iter().find(|it| it.queue == queue.as_str()) {
            return Some(Self { tracked: Some(found.jobs), error: found.error.clone() });
        }
        let last =
            recorded.fleet.summary(queue.as_str()).last_plain_run.filter(|_| has_waiting_jobs)?;
        let (now, retry) = (Utc::now(), last.retry?);
        // In a busy queue, a failure is soon followed by a success.
        let is_idle = (now - last.at).num_seconds() >= 5;
        let is_lasting = last.failures >= 10 || is_idle && (last.failures > 0 || retry.at > now);
        is_lasting.then_some(Self { tracked: None, error: Some(retry.error) })
    }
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
    /// The id of the pause of all queues, if there is one.
    #[serde(skip)]
    pub pause_of_all: Option<i64>,
    /// The joins of tracked jobs that dead jobs block.
    #[serde(skip)]
    pub blocked_joins: u64,
    pub management_error: Option<String>,
    pub database_error: Option<String>,
}

impl Fleet {
    /// What a reading of `queue` alone would give. `None` if there is no such queue.
    pub fn only(&self, queue: &QueueName) -> Option<Self> {
        let domains = self.domains.iter().filter(|row| row.domain == queue.domain());
        Some(Self {
            blocked_joins: self.blocked_joins,
            queues: vec![self.queues.iter().find(|row| row.queue == *queue)?.clone()],
            domains: domains.cloned().collect(),
            limits: self.limits.clone(),
            pause_of_all: self.pause_of_all,
            management_error: self.management_error.clone(),
            database_error: self.database_error.clone(),
        })
    }
}

/// What the database alone says of `known` and of the queues that it names, while the broker is away.
pub async fn without_broker(config: &Config, known: Vec<QueueName>) -> Result<Fleet> {
    let recorded = conditions::recorded(&FleetRecords::required(config)?, OPTIONAL_TIMEOUT).await?;
    let worked = recorded.fleet.workers.iter().flat_map(|it| &it.report.queues).map(|it| &it.queue);
    let named = recorded
        .fleet
        .pauses
        .iter()
        .map(|it| &it.queue)
        .chain(recorded.backlogs.keys())
        .chain(worked);
    let row = |queue: QueueName| {
        let condition = Condition::of(&recorded.fleet.summary(queue.as_str()), Depth::Unknown);
        QueueRow {
            held: Some(recorded.held(queue.as_str())),
            ..QueueRow::unknown(queue, condition)
        }
    };
    let queues: BTreeSet<_> = named.flat_map(|name| name.parse()).chain(known).collect();
    Ok(Fleet {
        blocked_joins: recorded.blocked_joins,
        queues: queues.into_iter().map(row).collect(),
        domains: Vec::new(),
        limits: limits::read(config).await?,
        pause_of_all: pause_of_all(&recorded),
        management_error: None,
        database_error: None,
    })
}

fn pause_of_all(recorded: &Recorded) -> Option<i64> {
    recorded.fleet.pauses.iter().find(|it| it.is_for_all()).map(|it| it.id)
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
        let mut names: Vec<QueueName> = match &management_error {
            _ if !only.is_empty() => only.to_vec(),
            None => loads.keys().flat_map(|name| name.parse()).collect(),
            Some(_) => definitions::load(file, api.vhost())?.work_queues(),
        };
        let ledger = |queue: &QueueName| recorded.as_ref()?.backlogs.get(queue.as_str());
        let needed = recorded.iter().filter(|_| only.is_empty()).flat_map(|it| it.backlogs.keys());
        names.extend(
            needed
                .flat_map(|name| name.parse())
                .filter(|it| !names.contains(it))
                .collect::<Vec<_>>(),
        );
        let depth = async |queue: &str| depth(counter, queue, loads.get(queue)).await;
        let (mut queues, mut clients) = (Vec::new(), Clients::new(api));
        for queue in names {
            let counts = depth(queue.as_str()).await?;
            let (ready, workers) = match counts {
                Depth::Counted { ready, consumers } => (Some(ready), Some(consumers)),
                Depth::Unknown => (None, None),
                Depth::Missing if only.is_empty() => {
                    let held = ledger(&queue).map(|it| it.held + it.queued);
                    queues.extend(held.map(|_| QueueRow {
                        held,
                        ..QueueRow::unknown(queue, Condition::Missing)
                    }));
                    continue;
                }
                Depth::Missing => anyhow::bail!("queue {queue} does not exist"),
            };
            let load = loads.get(queue.as_str());
            let (running, rate) = (load.and_then(|load| load.running), load.and_then(Load::rate));
            let summary = recorded.as_ref().map(|it| it.fleet.summary(queue.as_str()));
            let silent = summary.as_ref().map(|summary| summary.silent);
            let held = recorded.as_ref().map(|it| it.held(queue.as_str()));
            let backlog = ready.map(|ready| u64::from(ready) + held.unwrap_or(0));
            let summary = summary.unwrap_or_default();
            let mut condition = Condition::of(&summary, counts);
            let is_unserved = summary.active == 0
                && ledger(&queue).is_some_and(|it| it.queued > 0 || !it.has_sender);
            let wrong_workers = match recorded.as_ref().zip(workers).filter(|_| is_unserved) {
                Some((recorded, consumers @ 1..)) => {
                    wrong_workers(&recorded.fleet, clients.all().await, queue.as_str(), consumers)
                }
                _ => None,
            };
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
                wrong_workers,
                retries: None,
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
            for row in queues.iter_mut().filter(|row| row.queue.domain() == domain) {
                row.retries =
                    recorded.as_ref().and_then(|it| Retries::of(it, &row.queue, waiting > Some(0)));
            }
            domains.push(DomainRow { domain, waiting, dead });
        }
        let pause_of_all = recorded.as_ref().and_then(pause_of_all);
        let blocked_joins = recorded.as_ref().map_or(0, |it| it.blocked_joins);
        let limits = match recorded {
            Some(_) => timeout(OPTIONAL_TIMEOUT, limits::read(&self.config))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default(),
            None => Limits::default(),
        };
        Ok(Fleet {
            queues,
            domains,
            limits,
            pause_of_all,
            blocked_joins,
            management_error,
            database_error,
        })
    }
}
