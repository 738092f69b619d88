//! What `fedctl` reads from the ledger beyond one batch.
#![allow(missing_docs)]

use chrono::{DateTime, Utc};
use federation_core::{JobId, internal::uuid_of};
use serde::Serialize;
use sqlx::query;

use crate::{
    config::Config,
    error::Error,
    postgres::{Database, Statements},
};

/// One job in one batch, and all that happened to it.
#[derive(Debug, Serialize)]
pub struct JobHistory {
    pub id: JobId,
    pub batch: String,
    pub queue: String,
    pub state: String,
    pub reason: Option<String>,
    pub body: String,
    pub checkpoint: Option<String>,
    pub events: Vec<JobEvent>,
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

/// A job with a key may be in several batches, and has a history in each.
pub async fn job_histories(config: &Config, id: JobId) -> Result<Vec<JobHistory>, Error> {
    let database = Database::required(config)?;
    let jobs = query(
        "SELECT b.id, b.name, j.queue, CASE WHEN j.lease_until > now() THEN 'running' ELSE j.state END, j.reason,
                (SELECT body FROM federation.job_bodies WHERE batch = b.id AND id = $1),
                (SELECT value FROM federation.checkpoints WHERE id = $1)
         FROM federation.batches b, LATERAL (
             SELECT * FROM federation.jobs WHERE batch = b.id AND id = $1 LIMIT 1
         ) AS j ORDER BY b.id",
    );
    let jobs: Vec<(i64, _, _, _, _, Vec<u8>, _)> = database.all(jobs.bind(uuid_of(id))).await?;
    let mut histories = Vec::new();
    for (batch_id, batch, queue, state, reason, body, checkpoint) in jobs {
        let events = query(
            "SELECT at, what, attempt, worker, error FROM federation.events WHERE batch = $1 AND id = $2 ORDER BY at",
        );
        let events = database.all(events.bind(batch_id).bind(uuid_of(id))).await?;
        let event =
            |(at, what, attempt, worker, error)| JobEvent { at, what, attempt, worker, error };
        let (body, events) =
            (String::from_utf8_lossy(&body).into_owned(), events.into_iter().map(event).collect());
        histories.push(JobHistory { id, batch, queue, state, reason, body, checkpoint, events });
    }
    Ok(histories)
}
