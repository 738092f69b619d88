//! Deletes the tracked jobs that ended long ago, in small steps.

use std::time::Duration;

use federation_core::QueueName;
use sqlx::query;
use uuid::Uuid;

use crate::{
    error::Error,
    postgres::{Database, Statements},
};

const STEP: usize = 500;

/// A row is kept while its key holds or a join still needs it. A cancelled one is kept for
/// a week past its last delay, since its message would run as a plain job without it.
const NEXT: &str = "
    WITH old AS MATERIALIZED (
        SELECT id, state, join_id, finished_at, not_before FROM federation.jobs
        WHERE batch = 0 AND queue = $1 AND state IN ('done', 'cancelled', 'unclaimed')
          AND coalesce(retained_at, finished_at) < now() - make_interval(secs => $2)
        ORDER BY coalesce(retained_at, finished_at) LIMIT $3 FOR UPDATE SKIP LOCKED
    ), kept AS (
        UPDATE federation.jobs SET retained_at = now() + interval '1 hour'
        WHERE batch = 0 AND id = ANY(ARRAY(
            SELECT id FROM old WHERE CASE state
                WHEN 'cancelled' THEN greatest(finished_at, not_before) > now() - interval '7 days'
                ELSE finished_at + (SELECT unique_for FROM federation.job_keys WHERE id = old.id) > now()
            END
            OR (SELECT state FROM federation.jobs WHERE batch = 0 AND id = old.join_id) NOT IN ('done', 'cancelled')
            OR (SELECT seq FROM federation.jobs
                WHERE batch = 0 AND parent = old.id AND join_rule IS NOT NULL AND state NOT IN ('done', 'cancelled')
                ORDER BY seq LIMIT 1) IS NOT NULL
        )) RETURNING id
    )
    SELECT ARRAY(SELECT id FROM old EXCEPT SELECT id FROM kept), (SELECT count(*) FROM old)";

/// Returns whether there may be more to prune.
pub(super) async fn step(
    database: &Database,
    queue: &QueueName,
    retention: Duration,
) -> Result<bool, Error> {
    // About 1,000 years, which a timestamp can still subtract.
    let retention = retention.as_secs_f64().min(3e10);
    let any = query(
        "SELECT FROM federation.jobs WHERE batch = 0 AND queue = $1 AND state IN ('done', 'cancelled', 'unclaimed')
           AND coalesce(retained_at, finished_at) < now() - make_interval(secs => $2)
         ORDER BY coalesce(retained_at, finished_at) LIMIT 1",
    );
    if database.rows(any.bind(queue.as_str()).bind(retention)).await?.is_empty() {
        return Ok(false);
    }
    let transaction = database.begin().await?;
    let next = query(NEXT).bind(queue.as_str()).bind(retention).bind(STEP as i64);
    let (ids, seen): (Vec<Uuid>, i64) = transaction.one(next).await?;
    delete(&transaction, &ids).await?;
    transaction.commit().await.map(|()| seen == STEP as i64)
}

/// Deletes tracked jobs whose rows the caller has locked. A key that a producer has locked
/// is being given to a new job, so it is left.
pub(super) async fn delete(transaction: &impl Statements, ids: &[Uuid]) -> Result<(), Error> {
    let delete = query(
        "WITH bodies AS (DELETE FROM federation.job_bodies WHERE batch = 0 AND id = ANY($1)),
              events AS (DELETE FROM federation.events WHERE batch = 0 AND id = ANY($1)),
              results AS (DELETE FROM federation.job_results WHERE batch = 0 AND id = ANY($1)),
              costs AS (DELETE FROM federation.job_costs WHERE batch = 0 AND id = ANY($1)),
              checkpoints AS (DELETE FROM federation.checkpoints WHERE id = ANY($1)),
              keys AS (DELETE FROM federation.job_keys WHERE id = ANY(ARRAY(
                  SELECT id FROM federation.job_keys WHERE id = ANY($1) FOR UPDATE SKIP LOCKED
              )))
         DELETE FROM federation.jobs WHERE batch = 0 AND id = ANY($1)",
    );
    transaction.execute(delete.bind(ids)).await
}
