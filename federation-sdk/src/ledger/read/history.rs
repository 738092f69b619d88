//! What `fedctl` reads from the ledger beyond one batch.
#![allow(missing_docs)]

use chrono::{DateTime, Utc};
use federation_core::{Envelope, JobId, Priority, Progress, QueueName, internal::uuid_of};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    calls::{self, StepCall},
    spend::{self, StepSpend},
    tree::{self, Children, Join},
};
use crate::{
    config::Config,
    error::Error,
    ledger::state::BatchId,
    postgres::{Database, Statements, named, row},
};

row! {
    /// A tracked job, or one job in one batch, and all that happened to it.
    #[derive(Debug, Serialize)]
    pub struct JobHistory {
        pub id: JobId,
        #[serde(skip)]
        batch_id: BatchId,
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
        #[serde(skip)]
        envelope: Envelope,
        pub checkpoint: Option<String>,
        pub parent_id: Option<JobId>,
        /// The nearest last step that waits for this job.
        pub last_step: Option<JobId>,
        /// Whether it has failed, and waits for its next attempt.
        pub is_retrying: bool,
        pub is_batch_cancelled: bool,
    } + {
        pub body: String,
        pub events: Vec<JobEvent>,
        pub steps: Vec<StepSpend>,
        /// The sleeps and signals that it waits for.
        pub waits: Vec<OpenWait>,
        /// Empty unless [`job_logs`] was asked for them.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub logs: Vec<RunLog>,
        /// Empty unless [`job_calls`] was asked for them.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub calls: Vec<StepCall>,
        pub children: Children,
        /// The joins that still wait: those that this job made, and its own if it is a last step.
        pub joins: Vec<Join>,
    }
}

named! {
    /// What must happen before a pending job runs.
    #[derive(Serialize)]
    #[serde(rename_all = "snake_case")]
    pub enum WaitingFor {
        /// Its `run_at`, or the time of its retry.
        Time = "time",
        /// The end of a sleep.
        Sleep = "sleep",
        Signal = "signal",
        /// The end of its batch's pilot.
        Pilot = "pilot",
        /// The jobs of its join.
        Join = "join",
        /// The success of the plain job that made its join.
        Parent = "parent",
        /// Its batch is paused.
        Resume = "resume",
        /// Its turn under its queue's caps.
        Turn = "turn",
        /// A success in its stage, which is failing.
        Success = "success",
        /// The ledger has not sent it yet.
        Sending = "sending",
        /// The broker has it.
        Worker = "worker",
    }
}

row! {
    #[derive(Debug, Serialize)]
    pub struct JobEvent {
        pub at: DateTime<Utc>,
        pub what: String,
        pub attempt: Option<i64>,
        pub worker: Option<String>,
        pub error: Option<String>,
        #[serde(skip)]
        old_body: Option<Envelope>,
    } + {
        /// In an edit, the payload that it replaced.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub old_payload: Option<Box<RawValue>>,
    }
}

row! {
    #[derive(Debug, Serialize)]
    pub struct OpenWait {
        pub name: String,
        pub is_sleep: bool,
        pub since: DateTime<Utc>,
        pub until: Option<DateTime<Utc>>,
    }
}

row! {
    /// What one run logged or printed.
    #[derive(Debug, Serialize)]
    pub struct RunLog {
        pub attempt: u32,
        pub outcome: String,
        pub ended_at: DateTime<Utc>,
        #[serde(skip)]
        bytes: Vec<u8>,
    } + {
        pub log: String,
    }
}

/// The logs that are kept of a job's runs, the oldest first.
pub async fn job_logs(config: &Config, job: &JobHistory) -> Result<Vec<RunLog>, Error> {
    let logs = sql!("logs").bind(job.batch_id.0).bind(uuid_of(job.id));
    let text =
        |run: RunLog| RunLog { log: String::from_utf8_lossy(&run.bytes).into_owned(), ..run };
    Ok(Database::required(config)?.all(logs).await?.into_iter().map(text).collect())
}

/// The job's latest steps, the oldest first.
pub async fn job_calls(config: &Config, job: &JobHistory) -> Result<Vec<StepCall>, Error> {
    calls::read(&Database::required(config)?, job.batch_id, job.id).await
}

/// The latest job that was enqueued with `key`, in each queue or in one.
pub async fn jobs_with_key(
    config: &Config,
    key: &str,
    queue: Option<&QueueName>,
) -> Result<Vec<JobId>, Error> {
    let ids = sql!("jobs_with_key").bind(key).bind(queue.map(QueueName::as_str));
    Database::required(config)?.values(ids).await
}

/// A job with a key may be in several batches, and has a history in each.
pub async fn job_histories(config: &Config, id: JobId) -> Result<Vec<JobHistory>, Error> {
    let snapshot = Database::required(config)?.snapshot().await?;
    let mut histories: Vec<JobHistory> =
        snapshot.all(sql!("job_history").bind(uuid_of(id))).await?;
    for job in &mut histories {
        job.body = job.envelope.as_json().to_owned();
        job.events = snapshot.all(sql!("events").bind(job.batch_id.0).bind(uuid_of(id))).await?;
        for event in &mut job.events {
            event.old_payload = event.old_body.take().and_then(|it| it.payload().ok());
        }
        job.children =
            tree::children_of(&snapshot, job.batch_id, uuid_of(id), &tree::LISTED_BY_DEPTH).await?;
        job.joins = tree::waiting_joins(&snapshot, job.batch_id, id).await?;
        if matches!(job.waiting_for, Some(WaitingFor::Sleep | WaitingFor::Signal)) {
            job.waits = snapshot
                .all(sql!("steps/open_waits").bind(job.batch_id.0).bind(uuid_of(id)))
                .await?;
        }
    }
    for job in &mut histories {
        job.steps = spend::read(&snapshot, job.batch_id, Some(uuid_of(id))).await?;
    }
    snapshot.commit().await.map(|()| histories)
}
