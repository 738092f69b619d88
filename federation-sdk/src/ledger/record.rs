//! Writes down what became of a job: a run's outcome, or a replay.

use std::time::Duration;

use federation_core::{
    Outcome,
    internal::{error_shape, group_id, uuid_of},
};
use sqlx::query;
use tokio::time::Instant;

use super::{
    BatchId, BatchMessage, Lease, Recorded,
    claim::{digest, store_message},
    controls::enforce_limits,
    costs,
    insert::milliseconds,
    leases::progress_json,
};
use crate::{
    error::Error,
    postgres::{Database, Statements, ascii_only},
    process::identity,
};

/// Done is final, and counts from any run of the payload that the row holds. It overrides a
/// cancel only from the run that was under way. Another outcome counts only from the run that
/// holds the lease, or in the row's epoch if none does, and after a cancel it ends the job.
const RECORD: &str = "
    WITH settled AS (
        UPDATE federation.jobs
        SET state = CASE WHEN $5 IN ('done', 'cancelled') THEN $5 WHEN cancelled_at IS NOT NULL THEN 'cancelled'
                         WHEN $5 = 'dead' THEN $5 ELSE 'queued' END,
            finished_at = CASE WHEN $5 IN ('done', 'dead', 'cancelled') OR cancelled_at IS NOT NULL THEN now() END,
            attempt = CASE $5 WHEN 'retry' THEN $6 + 1 WHEN 'dead' THEN 1 ELSE $6 END,
            crashes = CASE WHEN $5 IN ('dead', 'retry', 'snoozed') THEN 0 ELSE crashes END,
            epoch = epoch + ($5 = 'cancelled')::int, not_before = now() + $11::bigint * interval '1 ms',
            lease_until = NULL, progress = $13::json,
            reason = $9, cause = $10, error = CASE $5 WHEN 'dead' THEN $8 END
        WHERE batch = $1 AND id = $2 AND state <> 'done' AND CASE $5
            WHEN 'done' THEN $3 >= payload_epoch AND (state <> 'cancelled' OR run = $4)
            ELSE state IN ('queued', 'unclaimed') AND (run = $4 AND lease_until IS NOT NULL
                OR $3 = epoch AND NOT coalesce(lease_until > now(), false))
        END
        RETURNING batch, id, state
    ), cleared AS (
        DELETE FROM federation.checkpoints WHERE id = $2 AND $5 IN ('done', 'cancelled')
    ), stored AS (
        INSERT INTO federation.job_results SELECT batch, id, $12::json FROM settled WHERE $12 IS NOT NULL
        ON CONFLICT DO NOTHING
    ), noted AS (
        INSERT INTO federation.events (batch, id, what, attempt, worker, error)
        SELECT batch, id, CASE state WHEN 'cancelled' THEN state ELSE $5 END, $6, $7, $8 FROM settled
    )
    SELECT coalesce((SELECT state FROM settled), (SELECT state FROM federation.jobs WHERE batch = $1 AND id = $2))
        IS NOT DISTINCT FROM 'cancelled'";

pub(super) async fn outcome(
    database: &Database,
    lease: &Lease,
    outcome: &Outcome,
) -> Result<Recorded, Error> {
    // The cost comes first, so that a batch at its budget is paused before this slot is free.
    if lease.report.cost() > 0.0 {
        costs::store(database, lease, lease.report.cost()).await?;
    }
    let result = lease.report.result().filter(|_| *outcome == Outcome::Done);
    let cause = outcome.reason().map(|reason| {
        let shape = error_shape(outcome.error().unwrap_or_default());
        group_id(lease.delivered_by.as_str(), reason, &shape)
    });
    let wait: Option<Duration> = match outcome {
        Outcome::Retry { wait, .. } | Outcome::Snoozed { wait, .. } => Some(*wait),
        _ => None,
    };
    let record = |text: fn(&str) -> String| {
        query(RECORD)
            .bind(lease.place.batch.0)
            .bind(uuid_of(lease.job))
            .bind(lease.epoch)
            .bind(lease.run)
            .bind(outcome.name())
            .bind(i64::from(lease.attempt))
            .bind(ascii_only(&identity::PROCESS))
            .bind(outcome.error().map(text))
            .bind(outcome.reason().map(|reason| reason.name()))
            .bind(&cause)
            .bind(wait.map(milliseconds))
            .bind(result.as_deref().map(text))
            .bind(progress_json(lease))
    };
    let is_cancelled = database.all_with_text::<(bool,)>(record).await? == [(true,)];
    if outcome.reason().is_some() && lease.place.batch != BatchId::TRACKED {
        enforce_limits(database, lease.place.batch).await?;
    }
    Ok(if is_cancelled { Recorded::Cancelled } else { Recorded::AsGiven })
}

/// A job stays dead if it has died again since `began`, or if the replayed
/// message is one that could not claim it. An edited message is stored as a worker would store it.
pub(super) async fn replayed(
    database: &Database,
    messages: Vec<BatchMessage>,
    began: Instant,
) -> Result<(), Error> {
    // Names are compared as bytes, since the database's encoding may not hold every one.
    let revive = query(
        "WITH found AS (
             SELECT j.batch, j.id, j.queue, n,
                    sent.digest = (SELECT sha256(body) FROM federation.job_bodies WHERE batch = j.batch AND id = j.id) AS is_same
             FROM unnest($1::bytea[], $2::uuid[], $3::bigint[], $4::bytea[]) WITH ORDINALITY AS sent (name, id, epoch, digest, n)
             JOIN federation.batches b ON convert_to(b.name, 'UTF8') = sent.name
             JOIN federation.jobs j ON (j.batch, j.id) = (b.id, sent.id)
             WHERE state = 'dead' AND coalesce(sent.epoch >= j.epoch, true)
               AND finished_at < now() - make_interval(secs => $5)
             FOR UPDATE OF j
         ), revived AS (
             UPDATE federation.jobs j
             SET state = 'queued', finished_at = NULL, reason = NULL, error = NULL, cause = NULL
             FROM found WHERE (j.batch, j.id) = (found.batch, found.id) AND is_same
         )
         SELECT n - 1, queue FROM found WHERE NOT is_same",
    );
    let revive = revive
        .bind(messages.iter().map(|it| it.batch.as_bytes()).collect::<Vec<_>>())
        .bind(messages.iter().map(|it| uuid_of(it.envelope.id())).collect::<Vec<_>>())
        .bind(messages.iter().map(|it| it.epoch.map(i64::from)).collect::<Vec<_>>())
        .bind(messages.iter().map(|it| digest(&it.envelope)).collect::<Vec<_>>());
    // The time is taken once there is a connection, because `now()` is the transaction's start.
    let transaction = database.begin().await?;
    let edits: Vec<(i64, String)> =
        transaction.all(revive.bind(began.elapsed().as_secs_f64())).await?;
    transaction.commit().await?;
    for (at, queue) in edits {
        store_message(database, &messages[at as usize], &queue.parse()?).await?;
    }
    Ok(())
}
