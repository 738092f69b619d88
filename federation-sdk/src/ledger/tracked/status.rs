//! One row of the view `federation.job_status`.

use std::time::SystemTime;

use chrono::{DateTime, Utc};
use federation_core::{
    DecodeError, JobId, JobState, Progress,
    internal::{decode_result, id_from_uuid, state_named, uuid_of},
};
use serde::{Serialize, Serializer, de::DeserializeOwned};
use serde_json::value::RawValue;
use sqlx::query;
use uuid::Uuid;

use crate::{
    error::Error,
    postgres::{Database, Query, Statements},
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
type Text = Option<String>;
#[rustfmt::skip]
type Row = (Uuid, String, String, Text, Text, Option<Uuid>, Text, Text, Text, i64, f64, Time, Option<Time>, Option<Time>);

macro_rules! select {
    ($condition:literal) => {
        query(concat!(
            "SELECT id, queue, state, key, batch, parent_id, result::text, progress::text, error, runs,
                    cost::float8, created_at, run_at, finished_at
             FROM federation.job_status WHERE ",
            $condition,
            " ORDER BY created_at"
        ))
    };
}

pub(super) async fn by_id(
    database: &Database,
    id: JobId,
    batch: Option<&str>,
) -> Result<Option<JobStatus>, Error> {
    let select = select!("id = $1 AND ($2::text IS NULL OR batch = $2)");
    latest(database, select.bind(uuid_of(id)).bind(batch)).await
}

pub(super) async fn by_key(
    database: &Database,
    queue: &str,
    key: &str,
) -> Result<Option<JobStatus>, Error> {
    latest(database, select!("queue = $1 AND key = $2").bind(queue).bind(key)).await
}

async fn latest(database: &Database, select: Query) -> Result<Option<JobStatus>, Error> {
    let row: Option<Row> = database.all(select).await?.pop();
    Ok(row.map(|row| JobStatus {
        id: id_from_uuid(row.0),
        queue: row.1,
        state: state_named(&row.2),
        key: row.3,
        batch: row.4,
        parent_id: row.5.map(id_from_uuid),
        result: row.6.and_then(|json| RawValue::from_string(json).ok()),
        progress: row.7.and_then(|json| serde_json::from_str(&json).ok()),
        error: row.8,
        runs: row.9.unsigned_abs(),
        cost: row.10,
        created_at: row.11.into(),
        run_at: row.12.map(Into::into),
        finished_at: row.13.map(Into::into),
    }))
}
