//! What `fedctl` reads from the ledger beyond one batch.
#![allow(missing_docs)]

use chrono::{DateTime, Utc};
use federation_core::{JobId, internal::uuid_of};
use serde::Serialize;

use super::{Database, Fault};
use crate::{Config, Error};

/// One job's life in one batch.
#[derive(Debug, Serialize)]
pub struct Story {
    pub id: JobId,
    pub batch: String,
    pub queue: String,
    pub state: String,
    pub reason: Option<String>,
    pub body: String,
    pub checkpoint: Option<String>,
    pub events: Vec<Happening>,
}

#[derive(Debug, Serialize)]
pub struct Happening {
    pub at: DateTime<Utc>,
    pub what: String,
    pub attempt: Option<i64>,
    pub worker: Option<String>,
    pub error: Option<String>,
}

/// Each batch and when it was first submitted, oldest first.
pub async fn batch_names(config: &Config) -> Result<Vec<(String, DateTime<Utc>)>, Error> {
    let mut connection = Database::required(config)?.connection().await?;
    let query = sqlx::query_as("SELECT name, created_at FROM federation.batches ORDER BY id");
    Ok(query.fetch_all(&mut *connection).await.map_err(Fault::from)?)
}

/// A job with a key may be in several batches.
pub async fn stories(config: &Config, id: JobId) -> Result<Vec<Story>, Error> {
    Ok(read(&Database::required(config)?, id).await?)
}

async fn read(database: &Database, id: JobId) -> Result<Vec<Story>, Fault> {
    let mut connection = database.connection().await?;
    let jobs = sqlx::query_as(
        "SELECT b.id, b.name, j.queue, CASE WHEN j.lease_until > now() THEN 'running' ELSE j.state END, j.reason,
                (SELECT body FROM federation.job_bodies WHERE batch = b.id AND id = $1),
                (SELECT value FROM federation.checkpoints WHERE id = $1)
         FROM federation.batches b, LATERAL (
             SELECT * FROM federation.jobs WHERE batch = b.id AND id = $1 LIMIT 1
         ) AS j ORDER BY b.id",
    );
    let jobs: Vec<(i64, _, _, _, _, Vec<u8>, _)> =
        jobs.bind(uuid_of(id)).fetch_all(&mut *connection).await?;
    let mut stories = Vec::new();
    for (batch_id, batch, queue, state, reason, body, checkpoint) in jobs {
        let events = sqlx::query_as(
            "SELECT at, what, attempt, worker, error FROM federation.events WHERE batch = $1 AND id = $2 ORDER BY at",
        );
        let events = events.bind(batch_id).bind(uuid_of(id)).fetch_all(&mut *connection).await?;
        let events = events.into_iter().map(|(at, what, attempt, worker, error)| Happening {
            at,
            what,
            attempt,
            worker,
            error,
        });
        let body = String::from_utf8_lossy(&body).into_owned();
        stories.push(Story {
            id,
            batch,
            queue,
            state,
            reason,
            body,
            checkpoint,
            events: events.collect(),
        });
    }
    Ok(stories)
}
