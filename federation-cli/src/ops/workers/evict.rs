//! Closes a vanished worker's connections, so that the broker gives its jobs to others.

use std::fmt;

use anyhow::{Result, bail, ensure};
use federation_sdk::{
    Config,
    internal::{FleetRecords, Management, ReportedWorker},
};
use serde::Serialize;

use super::{State, Worker, merge};
use crate::{
    management::Client,
    ops::activity::{self, Actor, NewActivity},
    text::counted,
};

#[derive(Debug, Serialize)]
pub struct Eviction {
    pub name: String,
    pub id: String,
    /// How many connections were closed.
    pub connections: usize,
    /// How many jobs its last report listed.
    pub jobs: usize,
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, connections, .. } = self;
        match connections {
            0 => write!(f, "Evicted {name}, which had no connection left."),
            _ => write!(
                f,
                "Evicted {name}: closed {}, and its jobs are back in their queues.",
                counted(connections, "connection")
            ),
        }
    }
}

/// Evicts the silent workers whose name or id is `name`. If there is none, `force` allows
/// evicting the one worker that has it.
pub async fn evict(
    config: &Config,
    actor: &Actor,
    name: &str,
    force: bool,
) -> Result<Vec<Eviction>> {
    let (api, records) = (Management::new(config)?, FleetRecords::optional(config)?);
    let clients = Client::fetch_all(&api).await?;
    // The reports are read last, so that they are fresh when the connections close.
    let fleet = match &records {
        Some(records) => records.snapshot(&[]).await?,
        None => <_>::default(),
    };
    let mut evictions = Vec::new();
    for worker in choose(merge(&fleet, &clients), name, force)? {
        let row =
            fleet.workers.iter().chain(&fleet.evicted).find(|row| row.id.to_string() == worker.id);
        // Connections are matched by id alone, because a live process may have the same name.
        let id = row.map_or(&worker.id, |row| &row.report.process);
        let is_alive = |row: &ReportedWorker| !row.is_silent() && row.report.process == *id;
        let (mut connections, mut closed) = (0, Vec::new());
        if worker.state != State::Silent || !fleet.workers.iter().any(is_alive) {
            for client in clients.iter().filter(|client| client.id() == id) {
                connections += usize::from(client.close(&api).await?);
                closed.push(&*client.connection);
            }
        }
        if let Some((records, row)) = records.as_ref().zip(row.filter(|row| row.is_silent())) {
            records.note_eviction(row.id, &closed).await?;
        }
        let closed = counted(connections, "connection");
        let detail = format!("closed {closed} of the {} worker {}", worker.state.name(), worker.id);
        let (subject, detail) = (&*worker.name, Some(&*detail));
        let done = NewActivity { action: "workers evict", subject, reason: None, detail };
        activity::record(config, actor, done).await?;
        let Worker { name, id, jobs, .. } = worker;
        evictions.push(Eviction { name, id, connections, jobs: jobs.len() });
    }
    Ok(evictions)
}

fn choose(mut workers: Vec<Worker>, name: &str, force: bool) -> Result<Vec<Worker>> {
    workers.retain(|worker| [&*worker.name, &worker.id, worker.short_id()].contains(&name));
    if workers.iter().any(|worker| worker.state == State::Silent) {
        workers.retain(|worker| worker.state == State::Silent);
        return Ok(workers);
    }
    match &workers[..] {
        [] => bail!("no worker has the name or id {name}: `fedctl workers` lists them"),
        [worker] if worker.state == State::Unknown => ensure!(
            force,
            "{name} does not report, so it may be alive, and its jobs would run twice: \
             give --force to evict it"
        ),
        [_] => ensure!(
            force,
            "{name} still reports, so its jobs would run twice: stop it, or give --force to evict it"
        ),
        several => {
            let ids: Vec<_> = several.iter().map(Worker::short_id).collect();
            bail!(
                "several workers are named {name}, and none is silent: give one of the ids {}",
                ids.join(", ")
            )
        }
    }
    Ok(workers)
}
