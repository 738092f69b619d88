//! What `fedctl` reads from the ledger beyond one batch.
#![allow(missing_docs)]

use chrono::{DateTime, Utc};
use federation_core::{
    JobId, JobState, Priority, Progress, QueueName,
    internal::{id_from_uuid, state_named, uuid_of},
};
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::query;
use uuid::Uuid;

use super::{
    BatchId,
    tree::{self, Children, Join},
};
use crate::{
    config::Config,
    error::Error,
    postgres::{Database, Statements},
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
    /// It left its queue with no claim, so the ledger may never learn how it ended.
    Report,
}

#[derive(Debug, Serialize)]
pub struct JobEvent {
    pub at: DateTime<Utc>,
    pub what: String,
    pub attempt: Option<i64>,
    pub worker: Option<String>,
    pub error: Option<String>,
}

/// Each batch and when it was first submitted, oldest first.
pub async fn batch_names(config: &Config) -> Result<Vec<(String, DateTime<Utc>)>, Error> {
    let names = query("SELECT name, created_at FROM federation.batches WHERE id <> 0 ORDER BY id");
    Database::required(config)?.all(names).await
}

/// The latest job that was enqueued with `key`, in each queue or in one.
pub async fn jobs_with_key(
    config: &Config,
    key: &str,
    queue: Option<&QueueName>,
) -> Result<Vec<JobId>, Error> {
    let ids = query(
        "SELECT id FROM federation.job_keys WHERE key = $1 AND (queue = $2 OR $2 IS NULL) ORDER BY queue",
    );
    let ids = ids.bind(key).bind(queue.map(QueueName::as_str));
    Ok(Database::required(config)?
        .all(ids)
        .await?
        .into_iter()
        .map(|(id,)| id_from_uuid(id))
        .collect())
}

/// A job with a key may be in several batches, and has a history in each.
pub async fn job_histories(config: &Config, id: JobId) -> Result<Vec<JobHistory>, Error> {
    let snapshot = Database::required(config)?.snapshot().await?;
    let rows = query(
        "SELECT b.id, CASE WHEN b.id <> 0 THEN b.name END, b.paused IS NOT NULL, j.state,
                j.reason, is_urgent, j.cancelled_at, join_id,
                (SELECT body FROM federation.job_bodies WHERE batch = b.id AND id = $1),
                (SELECT value FROM federation.checkpoints WHERE id = $1)
         FROM federation.batches b, LATERAL (
             SELECT * FROM federation.jobs WHERE batch = b.id AND id = $1 LIMIT 1
         ) AS j ORDER BY b.id",
    );
    let mut histories = Vec::new();
    for row in snapshot.all(rows.bind(uuid_of(id))).await? {
        histories.push(history(&snapshot, id, row).await?);
    }
    snapshot.commit().await.map(|()| histories)
}

type Text = Option<String>;
type Time = Option<DateTime<Utc>>;
type JobRow = (i64, Text, bool, String, Text, bool, Time, Option<Uuid>, Vec<u8>, Text);
type StatusRow = (String, String, Text, Option<Uuid>, Text, Text, Text, f64, Time, bool);

async fn history(snapshot: &impl Statements, id: JobId, row: JobRow) -> Result<JobHistory, Error> {
    let (
        batch_id,
        batch,
        is_paused,
        stored,
        reason,
        is_urgent,
        cancelled_at,
        join,
        body,
        checkpoint,
    ) = row;
    let status = query(
        "SELECT queue, state, key, parent_id, result::text, progress::text, error, cost::float8, run_at,
                coalesce(run_at > now(), false)
         FROM federation.job_status WHERE id = $1 AND batch IS NOT DISTINCT FROM $2",
    );
    let (queue, state, key, parent, result, progress, error, cost, run_at, is_early): StatusRow =
        snapshot.one(status.bind(uuid_of(id)).bind(&batch)).await?;
    let waiting_for = (state_named(&state) == JobState::Pending).then_some(match &*stored {
        "waiting" => WaitingFor::Join,
        "unclaimed" => WaitingFor::Report,
        _ if is_paused => WaitingFor::Resume,
        _ if is_early => WaitingFor::Time,
        "queued" => WaitingFor::Worker,
        _ => WaitingFor::Sending,
    });
    let state = match (waiting_for.and(batch.as_ref()), &*stored) {
        (None, _) => state,
        (Some(_), "queued") => stored,
        (Some(_), _) => "held".into(),
    };
    let batch_id = BatchId(batch_id);
    Ok(JobHistory {
        id,
        batch,
        queue,
        state,
        waiting_for,
        reason,
        error,
        key,
        priority: if is_urgent { Priority::High } else { Priority::Normal },
        run_at,
        cancelled_at,
        progress: progress.and_then(|json| serde_json::from_str(&json).ok()),
        result: result.and_then(|json| RawValue::from_string(json).ok()),
        cost,
        body: String::from_utf8_lossy(&body).into_owned(),
        checkpoint,
        events: events(snapshot, batch_id, id).await?,
        parent_id: parent.map(id_from_uuid),
        last_step: join.map(id_from_uuid),
        children: tree::children(snapshot, batch_id, id).await?,
        joins: tree::waiting_joins(snapshot, batch_id, id).await?,
    })
}

async fn events(
    snapshot: &impl Statements,
    batch: BatchId,
    id: JobId,
) -> Result<Vec<JobEvent>, Error> {
    let events = query(
        "SELECT at, what, attempt, worker, error FROM federation.events WHERE batch = $1 AND id = $2 ORDER BY at",
    );
    let events = snapshot.all(events.bind(batch.0).bind(uuid_of(id))).await?;
    let event = |(at, what, attempt, worker, error)| JobEvent { at, what, attempt, worker, error };
    Ok(events.into_iter().map(event).collect())
}
