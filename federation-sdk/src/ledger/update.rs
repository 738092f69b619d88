//! Gives a batch's jobs new payloads.

use sqlx::query;
use uuid::Uuid;

use super::BatchId;
use crate::{
    error::Error,
    postgres::{Statements, Transaction, ascii_only},
    process::identity,
};

/// As an edit does, this starts the job again in a new epoch. A run of the old payload loses
/// its lease. A worker of the first release would not notice that, so its job is left.
const REPLACE: &str = "
    WITH open AS (
        SELECT id FROM federation.jobs
        WHERE batch = $1 AND id = ANY($2) AND state NOT IN ('done', 'cancelled') AND cancelled_at IS NULL
          AND NOT (run IS NULL AND coalesce(lease_until > now(), false))
        ORDER BY id FOR UPDATE
    ), held AS (
        UPDATE federation.jobs
        SET state = 'held', epoch = epoch + 1, payload_epoch = epoch + 1, attempt = 1, crashes = 0,
            not_before = NULL, lease_until = NULL, run = NULL, progress = NULL,
            finished_at = NULL, reason = NULL, error = NULL, cause = NULL
        WHERE batch = $1 AND id = ANY(ARRAY(SELECT id FROM open)) RETURNING id
    ), stored AS (
        UPDATE federation.job_bodies SET body = ($3::bytea[])[array_position($2, id)]
        WHERE batch = $1 AND id = ANY(ARRAY(SELECT id FROM held))
    ), noted AS (
        INSERT INTO federation.events (batch, id, what, worker) SELECT $1, id, 'edited', $4 FROM held
    )
    SELECT count(*) FROM held";

/// Returns how many of `jobs` took their new body.
pub(super) async fn replace_bodies(
    transaction: &Transaction,
    batch: BatchId,
    jobs: Vec<(Uuid, Vec<u8>)>,
) -> Result<u64, Error> {
    if jobs.is_empty() {
        return Ok(0);
    }
    let (ids, bodies): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
    let replace = query(REPLACE).bind(batch.0).bind(ids).bind(bodies);
    let (count,): (i64,) = transaction.one(replace.bind(ascii_only(&identity::PROCESS))).await?;
    Ok(count.unsigned_abs())
}
