//! What `fedctl` reads from the ledger beyond one batch.
#![allow(missing_docs)]

use chrono::{DateTime, Utc};
use federation_core::{
    JobId, JobState, Priority, Progress, QueueName,
    internal::{id_from_uuid, uuid_of},
};
use serde::Serialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{
    job_status,
    tree::{self, Children, Join},
};
use crate::{
    config::Config,
    error::Error,
    ledger::state::{BatchId, State},
    postgres::{Database, Statements, row},
};

/// A tracked job, or one job in one batch, and all that happened to it.
#[derive(Debug, Serialize)]
pub struct JobHistory {
    pub id: JobId,
    /// A tracked job outside a batch has none.
    pub batch: Option<String>,
    pub queue: String,
    /// As in `job_status`, except that a batch's pending job is `held` or `queued`.
    pub state: String,
    pub waiting_for: Option<WaitingFor>,
    pub reason: Option<String>,
    pub error: Option<String>,
    pub key: Option<String>,
    pub priority: Priority,
    pub run_at: Option<DateTime<Utc>>,
    /// When a cancel was asked for. The job may have succeeded all the same.
    pub cancelled_at: Option<DateTime<Utc>>,
    pub progress: Option<Progress>,
    pub result: Option<Box<RawValue>>,
    pub cost: f64,
    pub body: String,
    pub checkpoint: Option<String>,
    pub events: Vec<JobEvent>,
    pub parent_id: Option<JobId>,
    /// The nearest last step that waits for this job.
    pub last_step: Option<JobId>,
    pub children: Children,
    /// The joins that still wait: those that this job made, and its own if it is a last step.
    pub joins: Vec<Join>,
}

/// What must happen before a pending job runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitingFor {
    /// Its `run_at`, or the time of its retry.
    Time,
    /// The jobs of its join.
    Join,
    /// Its batch is paused.
    Resume,
    /// The ledger has not sent it yet.
    Sending,
    /// The broker has it.
    Worker,
}

row! {
    #[derive(Debug, Serialize)]
    pub struct JobEvent {
        pub at: DateTime<Utc>,
        pub what: String,
        pub attempt: Option<i64>,
        pub worker: Option<String>,
        pub error: Option<String>,
    }
}

/// The latest job that was enqueued with `key`, in each queue or in one.
pub async fn jobs_with_key(
    config: &Config,
    key: &str,
    queue: Option<&QueueName>,
) -> Result<Vec<JobId>, Error> {
    let ids = sql!("jobs_with_key").bind(key).bind(queue.map(QueueName::as_str));
    Ok(Database::required(config)?.values(ids).await?.into_iter().map(id_from_uuid).collect())
}

row! {
    /// What `job_status` does not show.
    struct Details {
        batch_id: BatchId,
        batch: String,
        is_paused: bool,
        state: State,
        is_early: bool,
        reason: Option<String>,
        is_urgent: bool,
        cancelled_at: Option<DateTime<Utc>>,
        join_id: Option<Uuid>,
        body: Vec<u8>,
        checkpoint: Option<String>,
    }
}

/// A job with a key may be in several batches, and has a history in each.
pub async fn job_histories(config: &Config, id: JobId) -> Result<Vec<JobHistory>, Error> {
    let snapshot = Database::required(config)?.snapshot().await?;
    let mut histories = Vec::new();
    for row in snapshot.all(sql!("job_details").bind(uuid_of(id))).await? {
        histories.extend(history(&snapshot, id, row).await?);
    }
    snapshot.commit().await.map(|()| histories)
}

async fn history(
    snapshot: &impl Statements,
    id: JobId,
    row: Details,
) -> Result<Option<JobHistory>, Error> {
    let Some(job) = job_status::by_id(snapshot, id, Some(&row.batch)).await? else {
        return Ok(None);
    };
    let is_in_broker = matches!(row.state, State::Queued | State::Running);
    let waiting_for = (job.state == JobState::Pending).then_some(match row.state {
        State::Waiting => WaitingFor::Join,
        _ if row.is_paused => WaitingFor::Resume,
        _ if row.is_early => WaitingFor::Time,
        _ if is_in_broker => WaitingFor::Worker,
        _ => WaitingFor::Sending,
    });
    let state = match waiting_for.and(job.batch.as_ref()) {
        None => job.state.name(),
        Some(_) if is_in_broker => "queued",
        Some(_) => "held",
    };
    Ok(Some(JobHistory {
        id,
        state: state.into(),
        waiting_for,
        reason: row.reason,
        priority: if row.is_urgent { Priority::High } else { Priority::Normal },
        run_at: job.run_at.map(Into::into),
        cancelled_at: row.cancelled_at,
        result: job.result_json().and_then(|json| RawValue::from_string(json.into()).ok()),
        cost: job.cost,
        body: String::from_utf8_lossy(&row.body).into_owned(),
        checkpoint: row.checkpoint,
        events: snapshot.all(sql!("events").bind(row.batch_id.0).bind(uuid_of(id))).await?,
        parent_id: job.parent_id,
        last_step: row.join_id.map(id_from_uuid),
        children: tree::children(snapshot, row.batch_id, id).await?,
        joins: tree::waiting_joins(snapshot, row.batch_id, id).await?,
        batch: job.batch,
        queue: job.queue,
        error: job.error,
        key: job.key,
        progress: job.progress,
    }))
}
