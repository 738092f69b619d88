//! Deletes a batch from the ledger.

use sqlx::query;
use uuid::Uuid;

use super::BatchId;
use crate::{
    error::{Error, ErrorKind},
    postgres::{Database, Statements},
};

/// What to do with a batch that has pending jobs.
pub(super) enum Pending {
    Refuse,
    Discard,
}

/// Deletes the next jobs in id order. A step is small, so that it ends within its
/// deadline however large the batch is.
const DELETE_STEP: &str = "
    WITH next AS (
        SELECT ARRAY(SELECT id FROM federation.jobs WHERE batch = $1 AND id >= $2 ORDER BY id LIMIT 10000) AS ids
    ), step AS (
        SELECT ids[cardinality(ids)] AS last FROM next
    ), gone AS (
        DELETE FROM federation.jobs WHERE batch = $1 AND id BETWEEN $2 AND (SELECT last FROM step)
        RETURNING id, state, lease_until
    ), checkpoints AS (
        DELETE FROM federation.checkpoints WHERE id IN (SELECT id FROM gone WHERE state IN ('held', 'cancelled'))
    ), bodies AS (
        DELETE FROM federation.job_bodies WHERE batch = $1 AND id BETWEEN $2 AND (SELECT last FROM step)
    ), events AS (
        DELETE FROM federation.events WHERE batch = $1 AND id BETWEEN $2 AND (SELECT last FROM step)
    ), results AS (
        DELETE FROM federation.job_results WHERE batch = $1 AND id BETWEEN $2 AND (SELECT last FROM step)
    ), costs AS (
        DELETE FROM federation.job_costs WHERE batch = $1 AND id BETWEEN $2 AND (SELECT last FROM step)
    )
    SELECT last, (SELECT count(*) FROM gone WHERE state NOT IN ('done', 'dead', 'cancelled') AND (NOT $3 OR lease_until > now()))
    FROM step";

/// A cancelled batch leaves its name behind, so that the messages that it sent are dropped.
/// A later batch of that name takes it away again.
const DELETE_BATCH: &str = "
    WITH gone AS (
        DELETE FROM federation.batches WHERE id = $1 RETURNING name, cancelled_at IS NOT NULL AS is_cancelled
    ), noted AS (
        INSERT INTO federation.cancelled_batches SELECT name FROM gone WHERE is_cancelled ON CONFLICT DO NOTHING
    ), cleared AS (
        DELETE FROM federation.cancelled_batches WHERE name IN (SELECT name FROM gone WHERE NOT is_cancelled)
    ), keys AS (
        DELETE FROM federation.job_keys
        WHERE id IN (SELECT id FROM federation.job_keys WHERE batch = $1 FOR UPDATE SKIP LOCKED)
    )
    SELECT EXISTS (SELECT FROM gone WHERE is_cancelled)";

pub(super) async fn forget(
    database: &Database,
    batch: BatchId,
    name: &str,
    pending: Pending,
) -> Result<(), Error> {
    let check = |count: i64| match (count, &pending) {
        (0, _) | (_, Pending::Discard) => Ok(()),
        (_, Pending::Refuse) => {
            let text = format!("batch {name:?} has {count} jobs pending, which would be lost");
            Err(Error::new(ErrorKind::Busy, text))
        }
    };
    let transaction = database.begin().await?;
    // From here on nothing can be added to the batch.
    let (is_cancelled,): (bool,) = transaction.one(query(DELETE_BATCH).bind(batch.0)).await?;
    // In a cancelled batch, only the jobs that still run are pending.
    let count = query(
        "SELECT count(*) FROM federation.jobs WHERE batch = $1 AND (NOT $2 OR lease_until > now())
           AND (state = 'held' OR state = 'queued' OR state = 'scheduled' OR state = 'waiting')",
    );
    check(transaction.one(count.bind(batch.0).bind(is_cancelled)).await.map(|(count,)| count)?)?;
    let mut from = Uuid::nil();
    while let (Some(last), count) =
        transaction.one(query(DELETE_STEP).bind(batch.0).bind(from).bind(is_cancelled)).await?
    {
        // A replay may have made a dead job pending since the count.
        check(count)?;
        from = last;
    }
    transaction.commit().await
}
