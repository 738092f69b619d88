//! One row of the view `federation.job_status`.

use std::time::SystemTime;

use chrono::{DateTime, Utc};
use federation_core::{
    DecodeError, JobId, JobState, Progress,
    internal::{decode_result, uuid_of},
};
use serde::{Serialize, Serializer, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    error::Error,
    postgres::{Statements, row},
};

row! {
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
    DateTime::<Utc>::from(*time).serialize(serializer)
}

pub(super) fn optional_rfc3339<S: Serializer>(
    time: &Option<SystemTime>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(DateTime::<Utc>::from).serialize(to)
}

pub(in crate::ledger) async fn by_id(
    database: &impl Statements,
    id: JobId,
    batch: Option<&str>,
) -> Result<Option<JobStatus>, Error> {
    Ok(database.all(sql!("job_status").bind(uuid_of(id)).bind(batch)).await?.pop())
}
