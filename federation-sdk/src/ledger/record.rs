//! Writes down what became of a job: a run's outcome, or a replay.

use std::time::Duration;

use federation_core::{
    Outcome,
    internal::{error_shape, group_id, uuid_of},
};
use sqlx::query;
use tokio::time::Instant;

use super::{BatchMessage, Lease, claim::digest, insert::milliseconds};
use crate::{
    error::Error,
    postgres::{Database, Statements, ascii_only},
    process::identity,
};

/// Done is final, and counts from any run of the payload that the row holds.
/// Another outcome counts only in the row's epoch, and not against another run's lease.
const RECORD: &str = "
    WITH settled AS (
        UPDATE federation.jobs
        SET state = CASE WHEN $5 IN ('done', 'dead') THEN $5 ELSE 'queued' END,
            finished_at = CASE WHEN $5 IN ('done', 'dead') THEN now() END,
            attempt = CASE $5 WHEN 'retry' THEN $6 + 1 WHEN 'dead' THEN 1 ELSE $6 END,
            crashes = CASE WHEN $5 IN ('dead', 'retry', 'snoozed') THEN 0 ELSE crashes END,
            not_before = now() + $11::bigint * interval '1 ms',
            lease_until = NULL, run = NULL,
            reason = $9, cause = $10, error = CASE $5 WHEN 'dead' THEN $8 END
        WHERE batch = $1 AND id = $2 AND state <> 'done' AND CASE $5
            WHEN 'done' THEN $3 >= payload_epoch
            ELSE $3 = epoch AND (run = $4 OR state = 'queued' AND NOT coalesce(lease_until > now(), false))
        END
        RETURNING batch, id
    ), cleared AS (
        DELETE FROM federation.checkpoints WHERE id = $2 AND $5 = 'done'
    )
    INSERT INTO federation.events (batch, id, what, attempt, worker, error)
    SELECT batch, id, $5, $6, $7, $8 FROM settled";

pub(super) async fn outcome(
    database: &Database,
    lease: &Lease,
    outcome: &Outcome,
) -> Result<(), Error> {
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
    };
    database.all_with_text::<()>(record).await.map(drop)
}

/// A job stays dead if it has died again since `began`, or if the replayed
/// message is one that could not claim it.
pub(super) async fn replayed(
    database: &Database,
    messages: Vec<BatchMessage>,
    began: Instant,
) -> Result<(), Error> {
    // Names are compared as bytes, since the database's encoding may not hold every one.
    let revive = query(
        "UPDATE federation.jobs j
         SET state = 'queued', finished_at = NULL, reason = NULL, error = NULL, cause = NULL
         FROM unnest($1::bytea[], $2::uuid[], $3::bigint[], $4::bytea[]) AS sent (name, id, epoch, digest)
         JOIN federation.batches b ON convert_to(b.name, 'UTF8') = sent.name
         WHERE (j.batch, j.id) = (b.id, sent.id) AND state = 'dead'
           AND coalesce(sent.epoch >= j.epoch, true)
           AND sent.digest = (SELECT sha256(body) FROM federation.job_bodies WHERE batch = j.batch AND id = j.id)
           AND finished_at < now() - make_interval(secs => $5)",
    );
    let revive = revive
        .bind(messages.iter().map(|it| it.batch.as_bytes()).collect::<Vec<_>>())
        .bind(messages.iter().map(|it| uuid_of(it.envelope.id())).collect::<Vec<_>>())
        .bind(messages.iter().map(|it| it.epoch.map(i64::from)).collect::<Vec<_>>())
        .bind(messages.iter().map(|it| digest(&it.envelope)).collect::<Vec<_>>());
    // The time is taken once there is a connection, because `now()` is the transaction's start.
    let transaction = database.begin().await?;
    transaction.execute(revive.bind(began.elapsed().as_secs_f64())).await?;
    transaction.commit().await
}
