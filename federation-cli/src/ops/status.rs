//! How many jobs each queue and domain has, and how fast they go.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use federation_sdk::{
    Config, Domain, QueueName,
    internal::{Counter, Depth, Management},
};
use serde::Serialize;

use super::definitions;
use crate::management::{Load, depth, time_to_drain};

/// The management API's timeout. It is short, because the live counts are useful without the API.
const API_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct QueueRow {
    pub queue: QueueName,
    /// The ready jobs. This and `workers` are `None` while the queue does not answer.
    pub ready: Option<u32>,
    pub running: Option<u64>,
    pub workers: Option<u32>,
    /// Jobs a second.
    pub rate: Option<f64>,
    pub drain_seconds: Option<u64>,
}

#[derive(Serialize)]
pub struct DomainRow {
    pub domain: Domain,
    pub waiting: Option<u64>,
    pub dead: Option<u32>,
}

#[derive(Serialize)]
pub struct Fleet {
    pub queues: Vec<QueueRow>,
    pub domains: Vec<DomainRow>,
    pub management_error: Option<String>,
}

/// Reads the fleet's status, and keeps its connections from one reading to the next.
pub struct Monitor {
    config: Config,
    api: Management,
    counter: Counter,
}

impl Monitor {
    pub async fn connect(config: &Config) -> Result<Self> {
        let api = Management::new(config)?.with_timeout(API_TIMEOUT);
        Ok(Self { config: config.clone(), api, counter: Counter::connect(config).await? })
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
        let Self { api, counter, .. } = self;
        let (loads, management_error) = match Load::fetch(api).await {
            Ok(loads) => (loads, None),
            Err(error) => (BTreeMap::new(), Some(format!("{error:#}"))),
        };
        let names = match &management_error {
            _ if !only.is_empty() => only.to_vec(),
            None => loads.keys().flat_map(|name| name.parse()).collect(),
            Some(_) => definitions::load(file, api.vhost())?.work_queues(),
        };
        let depth = async |queue: &str| depth(counter, queue, loads.get(queue)).await;
        let mut queues = Vec::new();
        for queue in names {
            let (ready, workers) = match depth(queue.as_str()).await? {
                Depth::Counted { ready, consumers } => (Some(ready), Some(consumers)),
                Depth::Unknown => (None, None),
                Depth::Missing if only.is_empty() => continue,
                Depth::Missing => anyhow::bail!("queue {queue} does not exist"),
            };
            let load = loads.get(queue.as_str());
            let (running, rate) = (load.and_then(|load| load.running), load.and_then(Load::rate));
            let drain =
                ready.and_then(|it| time_to_drain(it.into(), rate.filter(|_| workers > Some(0))));
            queues.push(QueueRow {
                queue,
                ready,
                running,
                workers,
                rate,
                drain_seconds: drain.map(|it| it.as_secs()),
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
        Ok(Fleet { queues, domains, management_error })
    }
}
