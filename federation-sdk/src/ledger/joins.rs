//! Decides from the rows whether a join's last step may run, and reads its children.

use std::collections::HashSet;

use federation_core::{
    Envelope, JobId,
    internal::{id_from_uuid, state_named, uuid_of},
};
use sqlx::query;
use uuid::Uuid;

use super::{BatchId, BatchQueue};
use crate::{
    error::{Error, Refusal},
    handler::{Child, Members},
    postgres::{Database, Statements},
};

/// Bounds the children that are in memory at once.
const PAGE_BYTES: i64 = 16 * 1024 * 1024;

/// One statement, so that a job that changes its state meanwhile cannot be missed. Each
/// probe stops at its first row, and the latest children are the likeliest to be pending,
/// so the cost does not grow with the join. A last step with no parent waits for its whole
/// batch, except for an earlier last step of the batch that was cancelled. A submit that adds
/// to the batch raises the last step's epoch, which voids a decision made before.
const DECIDE: &str = "
    WITH decided AS MATERIALIZED (
        SELECT batch, id, epoch, CASE WHEN parent IS NOT NULL THEN CASE
            WHEN (SELECT seq FROM federation.jobs WHERE batch = j.batch AND join_id = j.id AND state <> 'done'
                  ORDER BY seq DESC LIMIT 1) IS NULL THEN 'held'
            WHEN join_rule = 'all_done' AND NOT $3 THEN NULL
            WHEN (SELECT seq FROM federation.jobs
                  WHERE batch = j.batch AND join_id = j.id AND state <> 'done'
                    AND state NOT IN ('dead', 'cancelled') ORDER BY seq DESC LIMIT 1) IS NOT NULL THEN NULL
            WHEN join_rule = 'all_ended' THEN 'held'
            WHEN (SELECT seq FROM federation.jobs WHERE batch = j.batch AND join_id = j.id AND state = 'cancelled'
                  ORDER BY seq LIMIT 1) IS NOT NULL THEN 'cancelled'
        END ELSE CASE
            WHEN (SELECT queue FROM federation.jobs WHERE batch = j.batch AND state = 'queued' ORDER BY queue LIMIT 1) IS NOT NULL
              OR (SELECT queue FROM federation.jobs WHERE batch = j.batch AND state = 'held' ORDER BY queue DESC, seq DESC LIMIT 1) IS NOT NULL
              OR (SELECT cause FROM federation.jobs WHERE batch = j.batch AND state = 'dead' ORDER BY cause LIMIT 1) IS NOT NULL
              OR (SELECT queue FROM federation.jobs WHERE batch = j.batch AND state = 'waiting' AND id <> j.id ORDER BY queue LIMIT 1) IS NOT NULL
              OR (SELECT queue FROM federation.jobs WHERE batch = j.batch AND state = 'scheduled' ORDER BY queue LIMIT 1) IS NOT NULL
                THEN NULL
            WHEN EXISTS (SELECT FROM federation.jobs WHERE batch = j.batch AND state = 'cancelled'
                         AND (join_rule IS NULL OR parent IS NOT NULL)) THEN 'cancelled'
            ELSE 'held'
        END END AS next
        FROM unnest($1::bigint[], $2::uuid[]) AS step (in_batch, step_id), LATERAL (
            SELECT * FROM federation.jobs WHERE batch = in_batch AND id = step_id LIMIT 1
        ) AS j WHERE state = 'waiting'
    ), locked AS (
        SELECT decided.* FROM decided, LATERAL (
            SELECT FROM federation.jobs
            WHERE (batch, id, epoch) = (decided.batch, decided.id, decided.epoch) AND state = 'waiting'
            FOR UPDATE SKIP LOCKED
        ) AS row WHERE next IS NOT NULL
    ), changed AS (
        UPDATE federation.jobs j
        SET state = next, cancelled_at = CASE next WHEN 'cancelled' THEN now() END,
            finished_at = CASE next WHEN 'cancelled' THEN now() END
        FROM locked WHERE (j.batch, j.id) = (locked.batch, locked.id) RETURNING j.batch, j.id, queue, next
    ), noted AS (
        INSERT INTO federation.events (batch, id, what, error)
        SELECT batch, id, CASE next WHEN 'held' THEN 'joined' ELSE 'cancelled' END,
               CASE next WHEN 'cancelled' THEN 'a job that it waited for was cancelled' END
        FROM changed
    )
    SELECT DISTINCT batch, queue FROM changed WHERE next = 'held'";

/// Whether to look for a cancelled child too, which reads past all the dead ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    Quick,
    Thorough,
}

/// Makes held those of the last steps that wait no longer, and returns where to feed them.
/// Call it after a child's outcome is committed: then the last child's call sees them all.
pub(super) async fn release(
    database: &Database,
    last_steps: &[(BatchId, Uuid)],
    search: Search,
) -> Result<HashSet<BatchQueue>, Error> {
    let (batches, ids): (Vec<_>, Vec<_>) = last_steps.iter().map(|(it, id)| (it.0, *id)).unzip();
    let released = database
        .all::<(i64, String)>(
            query(DECIDE).bind(batches).bind(ids).bind(search == Search::Thorough),
        )
        .await?;
    released.into_iter().map(BatchQueue::of_row).collect()
}

pub(super) async fn members(
    database: &Database,
    batch: BatchId,
    last_step: JobId,
    members: Members,
) -> Result<Vec<JobId>, Error> {
    let ids = match members {
        Members::Children => query(
            "SELECT CASE WHEN parent IS NULL THEN ARRAY(
                 SELECT id FROM federation.jobs WHERE batch = $1 AND parent IS NULL AND join_rule IS NULL ORDER BY seq
             ) ELSE ARRAY(
                 SELECT id FROM federation.jobs WHERE batch = $1 AND parent = j.parent AND join_id = $2 ORDER BY seq
             ) END FROM federation.jobs j WHERE batch = $1 AND id = $2 AND join_rule IS NOT NULL",
        ),
        Members::Failures => query(
            "SELECT ARRAY(
                 SELECT id FROM federation.jobs
                 WHERE batch = $1 AND join_id = $2 AND state IN ('dead', 'cancelled') ORDER BY seq
             )",
        ),
    };
    let ids: Option<(Vec<Uuid>,)> =
        database.optional(ids.bind(batch.0).bind(uuid_of(last_step))).await?;
    Ok(ids.into_iter().flat_map(|(ids,)| ids).map(id_from_uuid).collect())
}

/// A child that set no result is followed to the last step of its first join, and so on.
const READ: &str = "
    SELECT body, state, result, error FROM (
        SELECT *, sum(size) OVER (ORDER BY n) - size AS before FROM (
            SELECT n, body, state, result, error, octet_length(body) + coalesce(octet_length(result), 0) AS size
            FROM unnest($2::uuid[]) WITH ORDINALITY AS given (id, n), LATERAL (
                SELECT body FROM federation.job_bodies WHERE batch = $1 AND id = given.id LIMIT 1
            ) AS stored, LATERAL (
                WITH RECURSIVE chain AS (
                    SELECT id, seq, state, error FROM federation.jobs WHERE batch = $1 AND id = given.id
                    UNION ALL
                    SELECT step.* FROM chain, LATERAL (
                        SELECT id, seq, state, error FROM federation.jobs
                        WHERE batch = $1 AND parent = chain.id AND join_rule IS NOT NULL ORDER BY seq LIMIT 1
                    ) AS step
                    WHERE chain.state = 'done'
                      AND (SELECT id FROM federation.job_results WHERE batch = $1 AND id = chain.id) IS NULL
                )
                SELECT state, error, (SELECT result::text FROM federation.job_results WHERE batch = $1 AND id = chain.id)
                FROM chain ORDER BY seq DESC LIMIT 1
            ) AS last
        ) AS sized
    ) AS summed WHERE before < $3 ORDER BY n";

pub(super) async fn read(
    database: &Database,
    batch: BatchId,
    ids: &[JobId],
) -> Result<Vec<Child>, Error> {
    let ids: Vec<Uuid> = ids.iter().copied().map(uuid_of).collect();
    let rows = database.all(query(READ).bind(batch.0).bind(ids).bind(PAGE_BYTES)).await?;
    let child = |(body, state, result, error): (Vec<u8>, String, _, _)| {
        let envelope = Envelope::decode(&body).map_err(|fault| {
            Error::config(format!("a child's body is damaged: {fault}")).refused(Refusal::Permanent)
        })?;
        Ok(Child { envelope, state: state_named(&state), result, error })
    };
    rows.into_iter().map(child).collect()
}
