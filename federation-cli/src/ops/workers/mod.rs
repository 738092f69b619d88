//! Who is running what: the workers that report, and the broker's other consumers.

mod evict;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{DateTime, Utc};
use federation_sdk::{
    Config, JobId, Progress, QueueName,
    internal::{FleetRecords, FleetSnapshot, Management, QueueReport, ReportedWorker},
};
use serde::Serialize;

pub use self::{
    evict::{Eviction, evict},
    state::State,
};
use super::conditions::OPTIONAL_TIMEOUT;
use crate::management::Client;

/// One process.
#[derive(Debug, Clone, Serialize)]
pub struct Worker {
    /// `program@host:pid`, which several processes may share.
    pub name: String,
    /// What tells it from them.
    pub id: String,
    pub state: State,
    /// Why it is in that state.
    pub reason: Option<String>,
    /// The handler's error that `reason` ends with, if it is holding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Its id while only the broker knows it.
    #[serde(skip)]
    pub process: String,
    /// Whether it is silent and has no connection left, so that the broker has its jobs back.
    #[serde(skip)]
    pub is_gone: bool,
    /// This and the next four are `None` for a worker that does not report.
    pub host: Option<String>,
    pub version: Option<String>,
    pub slots: Option<usize>,
    pub started_at: Option<DateTime<Utc>>,
    pub seen_at: Option<DateTime<Utc>>,
    pub queues: BTreeSet<String>,
    pub jobs: Vec<RunningJob>,
}

#[derive(Debug, Clone, Serialize)]
pub struct RunningJob {
    pub id: JobId,
    pub queue: String,
    pub attempt: u32,
    pub started_at: DateTime<Utc>,
    pub progress: Option<Progress>,
}

#[derive(Serialize)]
pub struct Workers {
    pub workers: Vec<Worker>,
    pub has_database: bool,
    /// Why the workers that report are listed as unknown.
    pub database_error: Option<String>,
    /// Why the workers that do not report are missing.
    pub management_error: Option<String>,
}

/// The workers of `queue`, or all. It fails only if neither the database nor the broker answers.
pub async fn list(config: &Config, queue: Option<&QueueName>) -> Result<Workers> {
    let api = Management::new(config)?.with_timeout(OPTIONAL_TIMEOUT);
    let records = FleetRecords::optional(config)?;
    let reading = async { Some(records.as_ref()?.snapshot(&[]).await) };
    let (fleet, clients) = match tokio::join!(reading, Client::fetch_all(&api)) {
        (None, Err(error)) => return Err(error.into()),
        (Some(Err(first)), Err(error)) => return Err(anyhow::Error::from(error).context(first)),
        answers => answers,
    };
    let database_error = fleet.as_ref().and_then(|it| it.as_ref().err()).map(ToString::to_string);
    let management_error = clients.as_ref().err().map(|error| format!("{error:#}"));
    let fleet = fleet.and_then(Result::ok).unwrap_or_default();
    let mut workers = merge(&fleet, clients.as_deref().unwrap_or_default());
    if let Ok(clients) = &clients {
        workers.iter_mut().for_each(|worker| worker.note_if_gone(clients));
    }
    if database_error.is_some() {
        let reason = "its report cannot be read while the database is away";
        workers.iter_mut().for_each(|worker| worker.reason = Some(reason.into()));
    }
    workers.retain(|worker| queue.is_none_or(|queue| worker.queues.contains(queue.as_str())));
    Ok(Workers { workers, has_database: records.is_some(), database_error, management_error })
}

/// The workers that report and those that only the broker knows, by name.
fn merge(fleet: &FleetSnapshot, clients: &[Client]) -> Vec<Worker> {
    let mut workers: Vec<_> = fleet.workers.iter().map(|it| Worker::reported(it, fleet)).collect();
    // The broker lists a closed connection for some seconds more.
    let is_back = |it: &&ReportedWorker| {
        let is_new = |client: &Client| {
            !it.closed_connections.iter().flatten().any(|name| *name == client.connection)
        };
        clients.iter().any(|client| client.is_of(&it.report.process) && is_new(client))
    };
    workers.extend(fleet.evicted.iter().filter(is_back).map(|it| Worker {
        reason: Some("was evicted and has connected again, but still does not report".into()),
        jobs: Vec::new(),
        ..Worker::reported(it, fleet)
    }));
    workers.extend(unreported(fleet, clients));
    workers.sort_by(|a, b| (&a.name, a.started_at, &a.id).cmp(&(&b.name, b.started_at, &b.id)));
    workers
}

/// The clients that work on a queue for which their process does not report. Connections are
/// merged only by their process's id, since one name may stand for several processes.
pub(super) fn unreported(fleet: &FleetSnapshot, clients: &[Client]) -> Vec<Worker> {
    let reported: BTreeSet<(&str, &str)> =
        (fleet.workers.iter().chain(&fleet.evicted).map(|worker| &worker.report))
            .flat_map(|report| report.queues.iter().map(|it| (&*report.process, &*it.queue)))
            .collect();
    let mut workers = BTreeMap::new();
    for client in clients {
        for queue in client.queues.keys().filter(|it| !reported.contains(&(client.id(), it))) {
            let worker = workers.entry(client.id()).or_insert_with(|| Worker::unknown(client));
            worker.queues.insert(queue.clone());
        }
    }
    workers.into_values().collect()
}

impl Worker {
    pub(super) fn reported(worker: &ReportedWorker, fleet: &FleetSnapshot) -> Self {
        let (report, (state, reason)) = (&worker.report, state::of(worker, fleet));
        let mut jobs: Vec<_> = report.queues.iter().flat_map(running_jobs).collect();
        jobs.sort_by_key(|job| job.started_at);
        Self {
            name: report.name.clone(),
            id: worker.id.to_string(),
            state,
            cause: report
                .queues
                .iter()
                .find_map(|it| it.hold.clone())
                .filter(|it| reason.as_ref().is_some_and(|reason| reason.contains(it))),
            reason,
            process: report.process.clone(),
            is_gone: false,
            host: Some(report.host.clone()),
            version: Some(report.version.clone()),
            slots: Some(report.queues.iter().map(|it| it.slots).sum()),
            started_at: Some(worker.started_at),
            seen_at: Some(worker.seen_at),
            queues: report.queues.iter().map(|it| it.queue.clone()).collect(),
            jobs,
        }
    }

    fn unknown(client: &Client) -> Self {
        let reason = match client.process {
            Some(_) => "does not report to this database",
            None => "is an older worker or another client, which does not report",
        };
        Self {
            name: client.name.clone(),
            id: client.id().to_owned(),
            state: State::Unknown,
            reason: Some(reason.into()),
            cause: None,
            process: client.id().to_owned(),
            is_gone: false,
            host: None,
            version: None,
            slots: None,
            started_at: None,
            seen_at: None,
            queues: BTreeSet::new(),
            jobs: Vec::new(),
        }
    }

    fn note_if_gone(&mut self, clients: &[Client]) {
        self.is_gone =
            self.state == State::Silent && !clients.iter().any(|it| it.is_of(&self.process));
        if let (true, Some(reason)) = (self.is_gone, &mut self.reason) {
            *reason += ", and the broker has taken its jobs back";
        }
    }

    /// The start of a UUID, which `evict` takes too, or a whole address.
    pub fn short_id(&self) -> &str {
        self.id.split_once('-').map_or(&self.id, |(start, _)| start)
    }
}

fn running_jobs(report: &QueueReport) -> impl Iterator<Item = RunningJob> {
    report.jobs.iter().map(|job| RunningJob {
        id: job.id,
        queue: report.queue.clone(),
        attempt: job.attempt,
        started_at: job.started_at,
        progress: job.progress.clone(),
    })
}
