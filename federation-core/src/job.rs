//! A job's type and its id.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::QueueName;

/// A payload type, and the queue where jobs of that type go.
///
/// Jobs outlive deploys, so change a payload only by adding optional fields.
/// A breaking change takes a new queue.
///
/// ```
/// # use federation_core::Job;
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Render { report: u64 }
///
/// impl Job for Render {
///     const QUEUE: &'static str = "reports.render";
/// }
/// ```
pub trait Job: Serialize + DeserializeOwned + Send + 'static {
    /// The queue's name, such as `reports.render`. See [`QueueName`].
    const QUEUE: &'static str;
}

/// The JSON Schema of a job type's payload, as `fedctl publish --schema` takes it.
/// Derive `JsonSchema` with version 1 of the `schemars` crate.
pub fn json_schema<J: Job + schemars::JsonSchema>() -> String {
    format!("{:#}", schemars::schema_for!(J).as_value())
}

/// A job's identity. It stays the same through retries, parking and replay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobId(Uuid);

impl JobId {
    /// The id that a job gets when it is published to `queue` with `key`. A tracked job and
    /// the jobs of a join get other ids.
    pub fn for_key(queue: &QueueName, key: &str) -> Self {
        let name = format!("federation:{queue}/{key}");
        Self(Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()))
    }

    /// The 16 bytes of its UUID, for a database column or a binary key.
    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }

    /// The inverse of [`as_bytes`](Self::as_bytes).
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }
}

/// A new UUIDv7.
pub fn fresh_id() -> JobId {
    JobId(Uuid::now_v7())
}

/// The id as a database column takes it.
pub fn uuid_of(id: JobId) -> Uuid {
    id.0
}

/// The id from a database column.
pub fn id_from_uuid(uuid: Uuid) -> JobId {
    JobId(uuid)
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text is not a UUID.
#[derive(Debug, thiserror::Error)]
#[error("a job id is a UUID, such as 019b5635-6a00-7c1e-9f3a-2b8d4c6e0a11")]
#[non_exhaustive]
pub struct JobIdError;

impl FromStr for JobId {
    type Err = JobIdError;

    fn from_str(text: &str) -> Result<Self, JobIdError> {
        text.parse().map(Self).map_err(|_| JobIdError)
    }
}
