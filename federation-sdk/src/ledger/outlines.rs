//! What the indexes alone say of each batch. It shows which batches are worth counting again.

use chrono::{DateTime, Utc};
use sqlx::query;

use crate::{
    config::Config,
    error::Error,
    postgres::{Database, Statements},
};

/// The facts of a batch that cost little to read, whatever its size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BatchOutline {
    /// Its name.
    pub name: String,
    /// When it was first submitted.
    pub created_at: DateTime<Utc>,
    /// How many of its jobs are dead.
    pub dead: u64,
    /// Whether it has jobs that are held, queued or running.
    pub has_due_jobs: bool,
    /// Whether it is cancelled as a whole.
    pub is_cancelled: bool,
}

/// Every batch, oldest first.
pub async fn batch_outlines(config: &Config) -> Result<Vec<BatchOutline>, Error> {
    // Each `ORDER BY` matches an index, which keeps the planner from scanning for a first row.
    let outlines = query(
        "SELECT name, created_at,
                (SELECT count(*) FROM federation.jobs WHERE batch = b.id AND state = 'dead'),
                coalesce(
                    (SELECT true FROM federation.jobs WHERE batch = b.id AND state = 'queued' ORDER BY queue LIMIT 1),
                    (SELECT true FROM federation.jobs WHERE batch = b.id AND state = 'held' ORDER BY queue, seq LIMIT 1),
                    false),
                cancelled_at IS NOT NULL
         FROM federation.batches b WHERE id <> 0 ORDER BY id",
    );
    let outline = |(name, created_at, dead, has_due_jobs, is_cancelled): (_, _, i64, _, _)| {
        BatchOutline { name, created_at, dead: dead.unsigned_abs(), has_due_jobs, is_cancelled }
    };
    Ok(Database::required(config)?.all(outlines).await?.into_iter().map(outline).collect())
}
