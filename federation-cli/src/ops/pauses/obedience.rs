//! Waits until every worker obeys a pause, or it is clear that some will not.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use federation_sdk::{
    Config, Error, QueueName,
    internal::{Counter, FleetRecords, FleetSnapshot, Management, Scope},
};
use tokio::time::{Instant, sleep};

use super::reading::{API_LAG, Obedience, Reading};
use crate::{
    management::{Client, LiveTopology},
    ops::conditions::OPTIONAL_TIMEOUT,
};

/// How long a worker may take to obey, and how long the database may be away.
const PATIENCE: Duration = Duration::from_secs(20);
/// The least and the most time between two readings.
const POLL: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(1));

/// What to wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    NoJobStarts,
    NoJobRuns,
}

/// The connections to the broker. It may be down, since a pause may be for its maintenance.
pub(super) struct Broker<'a> {
    config: &'a Config,
    api: Management,
    counter: Result<Counter, Error>,
    /// The connections that were open before ours, if the management API said.
    earlier: Option<Vec<String>>,
}

impl<'a> Broker<'a> {
    pub(super) async fn connect(config: &'a Config) -> Result<Self> {
        let api = Management::new(config)?.with_timeout(OPTIONAL_TIMEOUT);
        let earlier = Client::open_connections(&api).await.ok();
        Ok(Self { config, api, earlier, counter: Counter::connect(config).await })
    }

    /// `None` while the broker is down.
    pub(super) fn counter(&self) -> Option<&Counter> {
        self.counter.as_ref().ok()
    }

    /// A connection that fails is replaced for the next count.
    async fn count_consumers(&mut self, queues: &BTreeSet<String>) -> Result<u32> {
        let counting = async {
            let (counter, mut sum) = (self.counter.as_ref().map_err(Error::clone)?, 0);
            for queue in queues {
                sum += counter.count(queue).await?.map_or(0, |(_, consumers)| consumers);
            }
            Ok(sum)
        };
        let counted = counting.await;
        if counted.is_err() {
            self.counter = Counter::connect(self.config).await;
        }
        counted
    }

    fn lists_all(&self, clients: &[Client]) -> bool {
        let listed: BTreeSet<_> = clients.iter().map(|client| &client.connection).collect();
        self.earlier.as_ref().is_some_and(|earlier| earlier.iter().all(|it| listed.contains(it)))
    }
}

pub(super) async fn watch(
    records: &FleetRecords,
    mut broker: Broker<'_>,
    scope: &Scope,
    until: Until,
    on_wait: impl Fn(usize),
) -> Result<Obedience> {
    let mut queues: BTreeSet<String> = match scope {
        Scope::Queues(queues) => queues.iter().map(QueueName::to_string).collect(),
        Scope::All => {
            let live = LiveTopology::fetch(&broker.api).await.unwrap_or_default();
            live.work_queues().map(|queue| queue.name.clone()).collect()
        }
    };
    let began = Instant::now();
    // The last time at which all was well, and the jobs that were running then.
    let (mut obeyed_at, mut running) = (began, 0);
    loop {
        let (is_overdue, is_early) = (obeyed_at.elapsed() >= PATIENCE, began.elapsed() < API_LAG);
        let (fleet, clients) = tokio::join!(records.snapshot(&[]), Client::fetch_all(&broker.api));
        let clients = clients.map_err(Into::into);
        match fleet {
            Err(error) if is_overdue => return Err(error.into()),
            Err(_) => {}
            Ok(fleet) => {
                ensure!(is_in_force(scope, &fleet), "it has ended or been lifted since");
                if matches!(scope, Scope::All) {
                    let reports = fleet.workers.iter().flat_map(|worker| &worker.report.queues);
                    queues.extend(reports.map(|report| report.queue.clone()));
                    queues.retain(|queue| fleet.pause(queue).is_some());
                }
                let consumers = broker.count_consumers(&queues).await;
                let is_lagging =
                    is_early && !broker.lists_all(clients.as_deref().unwrap_or_default());
                let reading = Reading { scope, fleet, consumers, clients, is_lagging };
                let obedience = reading.obedience();
                if !obedience.is_complete() {
                    if is_overdue || reading.is_final(obeyed_at.elapsed()) {
                        return Ok(obedience);
                    }
                } else if until == Until::NoJobStarts || obedience.running == 0 {
                    return Ok(obedience);
                } else {
                    obeyed_at = Instant::now();
                    if std::mem::replace(&mut running, obedience.running) != running {
                        on_wait(running);
                    }
                }
            }
        }
        sleep((began.elapsed() / 10).clamp(POLL.0, POLL.1)).await;
    }
}

fn is_in_force(scope: &Scope, fleet: &FleetSnapshot) -> bool {
    match scope {
        Scope::All => fleet.pauses.iter().any(|pause| pause.is_for_all()),
        Scope::Queues(queues) => queues.iter().all(|queue| fleet.pause(queue.as_str()).is_some()),
    }
}
