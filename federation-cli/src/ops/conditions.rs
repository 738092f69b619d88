//! Whether queues are paused, on hold or without a worker.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use federation_sdk::{
    Config, QueueName,
    internal::{
        Counter, Depth, FleetRecords, Management, blocked_tracked_joins, ledger_backlogs,
        tracked_retries,
    },
};
use tokio::time::timeout;

pub use crate::doctor::Condition;
use crate::{
    doctor::{self, Recorded},
    management::Client,
};

/// How long a reading waits for a server that it can do without.
pub(super) const OPTIONAL_TIMEOUT: Duration = Duration::from_secs(5);

/// The condition of each of `queues`. With the broker away, one that the reports do not
/// explain is `Unknown`.
pub async fn read(config: &Config, queues: &[QueueName]) -> Result<BTreeMap<QueueName, Condition>> {
    let names: Vec<_> = queues.iter().map(QueueName::as_str).collect();
    let fleet = match FleetRecords::optional(config)? {
        Some(records) => records.snapshot(&names).await?,
        None => <_>::default(),
    };
    let counting = async {
        let (counter, mut depths) = (Counter::connect(config).await?, BTreeMap::new());
        for queue in queues {
            depths.insert(queue, counter.depth(queue.as_str()).await?);
        }
        anyhow::Ok(depths)
    };
    let depths = timeout(OPTIONAL_TIMEOUT, counting).await.ok().and_then(Result::ok);
    let api = Management::new(config)?.with_timeout(OPTIONAL_TIMEOUT);
    let mut clients = Clients::new(&api);
    let mut conditions = BTreeMap::new();
    for queue in queues {
        let depth = depths.as_ref().map_or(Depth::Unknown, |depths| depths[queue]);
        let condition = Condition::of(&fleet.summary(queue.as_str()), depth);
        conditions.insert(queue.clone(), clients.correct(queue, condition).await);
    }
    Ok(conditions)
}

/// Those of `queues` whose only consumers lack the ledger's database, with their names. The
/// broker lists a consumer only some seconds after it has come, so there may be no name yet.
pub async fn wrong_workers(
    config: &Config,
    queues: &[QueueName],
) -> Result<BTreeMap<QueueName, Vec<String>>> {
    let mut wrong = BTreeMap::new();
    let Some(records) = FleetRecords::optional(config)? else { return Ok(wrong) };
    let fleet = records.snapshot(&[]).await?;
    for queue in queues.iter().filter(|queue| fleet.summary(queue.as_str()).active == 0) {
        let counting = async { Counter::connect(config).await?.depth(queue.as_str()).await };
        if let Depth::Counted { consumers: consumers @ 1.., .. } =
            timeout(OPTIONAL_TIMEOUT, counting).await??
        {
            let api = Management::new(config)?.with_timeout(OPTIONAL_TIMEOUT);
            let clients = Client::fetch_all(&api).await.unwrap_or_default();
            let names = doctor::wrong_workers(&fleet, &clients, queue.as_str(), consumers);
            wrong.extend(names.map(|names| (queue.clone(), names)));
        }
    }
    Ok(wrong)
}

/// Reads the reports, the pauses and the ledger's backlogs, and gives up after `patience`.
pub(super) async fn recorded(records: &FleetRecords, patience: Duration) -> Result<Recorded> {
    let reading = async {
        let fleet = records.snapshot(&[]).await?;
        Ok(Recorded {
            fleet,
            backlogs: ledger_backlogs(records).await?,
            retries: tracked_retries(records).await?,
            blocked_joins: blocked_tracked_joins(records).await?,
        })
    };
    let answer = timeout(patience, reading).await.ok();
    answer.with_context(|| format!("Postgres did not answer within {patience:?}"))?
}

/// The broker's clients, which are fetched once, and only if a queue seems to have no worker.
pub(super) struct Clients<'a> {
    api: &'a Management,
    fetched: Option<Vec<Client>>,
}

impl<'a> Clients<'a> {
    pub(super) fn new(api: &'a Management) -> Self {
        Self { api, fetched: None }
    }

    pub(super) async fn all(&mut self) -> &[Client] {
        if self.fetched.is_none() {
            self.fetched = Some(Client::fetch_all(self.api).await.unwrap_or_default());
        }
        self.fetched.as_deref().unwrap_or_default()
    }

    pub(super) async fn correct(&mut self, queue: &QueueName, condition: Condition) -> Condition {
        match condition {
            Condition::NoWorker => condition.with_clients(queue.as_str(), self.all().await),
            _ => condition,
        }
    }
}
