//! Finds, awaits, signals and cancels the jobs of the ledger.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
pub use federation_sdk::internal::{
    Bounds, Children, JobEvent, JobHistory, Join, OpenWait, RunLog, StepCall, WaitingFor,
    cancellable_jobs, job_calls, job_histories, job_logs, select_some,
};
use federation_sdk::{
    Config, ErrorKind, JobId, JobState, JobStatus, Jobs, QueueName,
    admin::{Admin, JobFilter, JobOrder, ListedState, Selection},
    internal::jobs_with_key,
};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::activity::{self, Actor, NewActivity};
use crate::text::{counted, short};

/// How often a wait looks at why its job has not ended.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

/// The job's history in each batch that has it. Fails if there is none.
pub async fn histories(config: &Config, id: JobId) -> Result<Vec<JobHistory>> {
    let histories = job_histories(config, id).await?;
    ensure!(
        !histories.is_empty(),
        "the ledger has no job {id}: it keeps only batch jobs, and tracked jobs until they are \
         pruned; for another, try `fedctl dlq show DOMAIN --id`"
    );
    Ok(histories)
}

/// The latest job that was enqueued with `key`, in each queue or in one. Fails if there is none.
pub async fn with_key(config: &Config, key: &str, queue: Option<&QueueName>) -> Result<Vec<JobId>> {
    let mut ids = jobs_with_key(config, key, queue).await?;
    // A key that `batch submit` or a follow-up gave is not stored, but it decides the id.
    if let (true, Some(queue)) = (ids.is_empty(), queue) {
        let derived = JobId::for_key(queue, key);
        ids.extend(Jobs::new(config)?.get(derived).await?.map(|job| job.id));
    }
    let advice = if queue.is_none() { "; for a submitted batch's job, add --queue" } else { "" };
    ensure!(!ids.is_empty(), "the ledger has no job with the key \"{}\"{advice}", short(key, 80));
    Ok(ids)
}

/// The ids that `text` may stand for: itself, and what it gives as a key in each of `queues`.
pub fn possible_ids(text: &str, queues: &[QueueName]) -> Vec<JobId> {
    let derived = queues.iter().map(|queue| JobId::for_key(queue, text));
    text.parse().into_iter().chain(derived).collect()
}

/// The ledger's jobs that have one of `ids`, or were the latest to be enqueued with `key`.
pub async fn search(config: &Config, ids: &[JobId], key: Option<&str>) -> Result<Vec<JobHistory>> {
    let mut ids = ids.to_vec();
    // Postgres takes no NUL in a text, so no key has one.
    if let Some(key) = key.filter(|key| !key.contains('\0')) {
        ids.extend(jobs_with_key(config, key, None).await?);
    }
    ids.sort_unstable();
    ids.dedup();
    let mut found = Vec::new();
    for id in ids {
        found.extend(job_histories(config, id).await?);
    }
    Ok(found)
}

/// The jobs that match now. What is then done to them is recorded under `actor`.
pub async fn select(
    config: &Config,
    actor: &Actor,
    filter: &JobFilter,
    order: JobOrder,
) -> Result<Selection> {
    Ok(Admin::new(config)?.with_actor(actor.as_str()).select(filter, order).await?)
}

/// As [`select`], without the jobs that a cancel would leave as they are.
pub async fn select_to_cancel(
    config: &Config,
    actor: &Actor,
    filter: &JobFilter,
) -> Result<Selection> {
    let state = match filter.state {
        Some(state @ (ListedState::Done | ListedState::Cancelled | ListedState::Sent)) => {
            bail!("a job that is {state} cannot be cancelled")
        }
        state => state.unwrap_or(ListedState::Open),
    };
    select(config, actor, &filter.clone().with_state(state), JobOrder::Oldest).await
}

/// Narrows `filter` to the jobs that a retry changes.
pub fn to_retry(filter: JobFilter) -> Result<JobFilter> {
    match filter.state {
        Some(ListedState::Dead) => Ok(filter),
        None | Some(ListedState::Open | ListedState::Pending | ListedState::Retrying) => {
            Ok(filter.with_state(ListedState::Retrying))
        }
        Some(state) => {
            bail!("only a job that is retrying or dead can be retried, and not one that is {state}")
        }
    }
}

/// Returns what [`Jobs::wait`] does. `on_review` sees it now and then meanwhile.
pub async fn wait(
    config: &Config,
    id: JobId,
    mut on_review: impl FnMut(&JobHistory),
) -> Result<JobStatus> {
    let reviewing = async {
        loop {
            sleep(REVIEW_INTERVAL).await;
            // The wait itself reports an outage.
            job_histories(config, id)
                .await
                .iter()
                .flat_map(|it| it.last())
                .for_each(&mut on_review);
        }
    };
    let jobs = Jobs::new(config)?;
    tokio::select! {
        ended = jobs.wait(id) => Ok(ended?),
        never = reviewing => never,
    }
}

/// An id that several batches have needs its `batch`.
pub async fn signal(
    config: &Config,
    actor: &Actor,
    id: JobId,
    batch: Option<&str>,
    name: &str,
    value: &RawValue,
) -> Result<()> {
    match batch {
        Some(batch) => Jobs::new(config)?.signal_in(batch, id, name, value).await?,
        None => Jobs::new(config)?.signal(id, name, value).await?,
    }
    let sent = NewActivity {
        action: "signal",
        subject: &id.to_string(),
        reason: None,
        detail: Some(name),
    };
    activity::record(config, actor, sent).await
}

/// What a cancel did to one job.
#[derive(Debug, Serialize)]
pub struct Cancelled {
    pub id: JobId,
    /// Its state afterwards, or `None` if the ledger has no such job.
    pub state: Option<JobState>,
    /// The jobs that were cancelled or told to stop, descendants included.
    pub jobs: u64,
    /// It was handed off as a plain job, so the cancel came too late.
    pub may_have_run: bool,
}

/// An id that several batches have needs its `batch`.
pub async fn cancel(
    config: &Config,
    actor: &Actor,
    id: JobId,
    batch: Option<&str>,
) -> Result<Cancelled> {
    let mut histories = job_histories(config, id).await?;
    histories.retain(|it| batch.is_none() || it.batch.as_deref() == batch);
    let names: Vec<_> = histories.iter().filter_map(|it| it.batch.as_deref()).collect();
    ensure!(
        names.len() < 2,
        "job {id} is in several batches, so name one of: {}",
        names.join(", ")
    );
    let ledger = Jobs::new(&actor.sign(config))?;
    let cancelled = match batch {
        Some(batch) => ledger.cancel_in(batch, id).await,
        None => ledger.cancel(id).await,
    };
    let (state, jobs) = match cancelled {
        Ok(cancellation) => (Some(cancellation.state), cancellation.jobs),
        Err(error) if error.kind() == ErrorKind::NotFound => (None, 0),
        Err(error) => return Err(error.into()),
    };
    if jobs > 0 || state == Some(JobState::Dead) {
        let detail = match jobs {
            0 => "it was dead, and a replay will not run it".to_owned(),
            _ => format!("cancelled {}", counted(jobs, "job")),
        };
        let subject = &id.to_string();
        let done = NewActivity { action: "cancel", subject, reason: None, detail: Some(&detail) };
        activity::record(config, actor, done).await?;
    }
    Ok(Cancelled { id, state, jobs, may_have_run: state == Some(JobState::Sent) })
}
