//! One row of the view `federation.job_status`.

use std::time::SystemTime;

use chrono::{DateTime, Utc};
use federation_core::{
    DecodeError, JobId, JobState, Progress,
    internal::{decode_result, id_from_uuid, state_named, uuid_of},
};
use serde::{Serialize, Serializer, de::DeserializeOwned};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    error::Error,
    postgres::{Query, Statements, row},
};

/// Where one job stands. It serialises with the view's names, and times in RFC 3339.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id.
    pub id: JobId,
    /// Its queue.
    pub queue: String,
    /// Its state.
    pub state: JobState,
    /// The key that it was enqueued with, until a later job takes that.
    pub key: Option<String>,
    /// Its batch, or `None` for a tracked job outside any.
    pub batch: Option<String>,
    /// The job whose handler published it.
    pub parent_id: Option<JobId>,
    result: Option<Box<RawValue>>,
    /// What its latest run said. It lags by about a second.
    pub progress: Option<Progress>,
    /// Its latest failure, unless it is done.
    pub error: Option<String>,
    /// How often it has been started.
    pub runs: u64,
    /// What all its runs have cost.
    pub cost: f64,
    /// When the ledger got it.
    #[serde(serialize_with = "rfc3339")]
    pub created_at: SystemTime,
    /// The time before which it does not run, from its enqueue or from a retry.
    #[serde(serialize_with = "optional_rfc3339")]
    pub run_at: Option<SystemTime>,
    /// When it ended.
    #[serde(serialize_with = "optional_rfc3339")]
    pub finished_at: Option<SystemTime>,
    /// The last steps of the joins that it has made.
    pub last_steps: Vec<JobId>,
    /// In a last step that cannot go on without a replay, a dead job that it waits for.
    pub blocked_by: Option<JobId>,
}

impl JobStatus {
    /// Decodes the result. No result counts as JSON's `null`, which an `Option` accepts.
    pub fn result<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode_result(self.result_json())
    }

    /// The result as JSON, if the job is done and set one.
    pub fn result_json(&self) -> Option<&str> {
        self.result.as_deref().map(RawValue::get)
    }
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    Time::from(*time).serialize(serializer)
}

fn optional_rfc3339<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
    time.map(Time::from).serialize(to)
}

type Time = DateTime<Utc>;

row! {
    struct Row {
        id: Uuid,
        queue: String,
        state: String,
        key: Option<String>,
        batch: Option<String>,
        parent_id: Option<Uuid>,
        result: Option<String>,
        progress: Option<String>,
        error: Option<String>,
        runs: i64,
        cost: f64,
        created_at: Time,
        run_at: Option<Time>,
        finished_at: Option<Time>,
        last_steps: Vec<Uuid>,
        blocked_by: Option<Uuid>,
    }
}

pub(in crate::ledger) async fn by_id(
    database: &impl Statements,
    id: JobId,
    batch: Option<&str>,
) -> Result<Option<JobStatus>, Error> {
    latest(database, sql!("job_status").bind(uuid_of(id)).bind(batch)).await
}

pub(in crate::ledger) async fn by_key(
    database: &impl Statements,
    queue: &str,
    key: &str,
) -> Result<Option<JobStatus>, Error> {
    latest(database, sql!("job_status_by_key").bind(queue).bind(key)).await
}

async fn latest(database: &impl Statements, select: Query) -> Result<Option<JobStatus>, Error> {
    let row: Option<Row> = database.all(select).await?.pop();
    Ok(row.map(|row| JobStatus {
        id: id_from_uuid(row.id),
        queue: row.queue,
        state: state_named(&row.state),
        key: row.key,
        batch: row.batch,
        parent_id: row.parent_id.map(id_from_uuid),
        result: row.result.and_then(|json| RawValue::from_string(json).ok()),
        progress: row.progress.and_then(|json| serde_json::from_str(&json).ok()),
        error: row.error,
        runs: row.runs.unsigned_abs(),
        cost: row.cost,
        created_at: row.created_at.into(),
        run_at: row.run_at.map(Into::into),
        finished_at: row.finished_at.map(Into::into),
        last_steps: row.last_steps.into_iter().map(id_from_uuid).collect(),
        blocked_by: row.blocked_by.map(id_from_uuid),
    }))
}
