//! What a process says about itself. Several versions share a database during a deploy, so
//! a field may be added, and a reader does without those that are missing.

use chrono::{DateTime, Utc};
use federation_core::{JobId, Progress};
use serde::{Deserialize, Serialize};

/// One process.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessReport {
    /// The id that its connections to the broker carry.
    pub process: String,
    /// `program@host:pid`.
    pub name: String,
    /// The machine's name.
    pub host: String,
    /// The SDK's version.
    pub version: String,
    /// One for each queue of each of its workers.
    pub queues: Vec<QueueReport>,
}

/// One worker's slots on one queue.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueReport {
    /// The queue's name.
    pub queue: String,
    /// How many jobs it can run at once.
    pub slots: usize,
    /// Whether it has the broker and the queue.
    pub is_connected: bool,
    /// Whether it was asked to stop.
    pub is_stopping: bool,
    /// Whether its own handle has paused it.
    pub is_self_paused: bool,
    /// The ids of the fleet's pauses under which it starts no job.
    pub obeyed_pauses: Vec<i64>,
    /// The cause of its hold, if it is holding.
    pub hold: Option<String>,
    /// Whether one of its slots has the turn to probe.
    pub is_probing: bool,
    /// How its latest plain job ended. The ledger knows of its own jobs.
    pub last_plain_run: Option<LastRun>,
    /// The jobs that it is running or settling.
    pub jobs: Vec<JobReport>,
}

/// A job in a worker's hands.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobReport {
    /// The job's id.
    pub id: JobId,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// When the run began, by the worker's clock.
    pub started_at: DateTime<Utc>,
    /// What the handler last said.
    pub progress: Option<Progress>,
}

/// The latest run that succeeded, or that failed and will be retried.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastRun {
    /// When it ended, by the worker's clock.
    pub at: DateTime<Utc>,
    /// How many runs had failed in a row by then.
    pub failures: u32,
    /// Of all runs that have failed so far, the one whose retry is due last.
    pub retry: Option<DueRetry>,
}

/// The next attempt of a plain job that has failed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DueRetry {
    /// When its wait ends, by the worker's clock.
    pub at: DateTime<Utc>,
    /// Why the job failed.
    pub error: String,
}

impl LastRun {
    pub(crate) fn merge(self, other: Self) -> Self {
        let retry = self.retry.clone().max(other.retry.clone());
        Self { retry, ..if self.at > other.at { self } else { other } }
    }
}
