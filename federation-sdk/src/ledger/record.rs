//! Writes down what became of a job: a run's outcome, or a replay.

use std::time::Duration;

use federation_core::{
    Outcome,
    internal::{error_shape, group_id, uuid_of},
};
use sqlx::query;
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    BatchId, BatchMessage, Lease, Recorded, checkpoints,
    claim::{digest, store_message},
    controls::enforce_limits,
    costs,
    grouping::{Grouper, LockedRow, Request, column},
    insert::milliseconds,
    leases::progress_json,
};
use crate::{
    error::Error,
    postgres::{Database, Query, Statements, ascii_only},
    process::identity,
};

/// A larger result gets a statement of its own, which bounds the size of a group.
const LARGE_RESULT: usize = 32 * 1024;

/// Done is final, and counts from any run of the payload that the row holds. It overrides a
/// cancel only from the run that was under way. Another outcome counts only from the run that
/// holds the lease, or in the row's epoch if none does, and after a cancel it ends the job.
/// `new_state` is NULL for an outcome that does not count.
///
/// The arrays are in subqueries, so that Postgres keeps one plan. The update lists the states
/// where `IS NOT NULL` would do, so that the planner expects one row and uses the primary key.
macro_rules! record {
    ($wait:literal) => {
        concat!(
            "WITH found AS (
                 SELECT given.*, locked.* FROM unnest(
                     (SELECT $1::bigint[]), (SELECT $2::uuid[]), (SELECT $3::int[]), (SELECT $4::uuid[]),
                     (SELECT $5::text[]), (SELECT $6::bigint[]), (SELECT $7::text[]), (SELECT $8::text[]),
                     (SELECT $9::text[]), (SELECT $10::bigint[]), (SELECT $11::text[]), (SELECT $12::text[])
                 ) AS given (batch, id, epoch, run, outcome, attempt, error, reason, cause, wait_ms, result, progress),
                 LATERAL (
                     SELECT state AS old_state, CASE
                         WHEN state = 'done' OR NOT coalesce(CASE outcome
                             WHEN 'done' THEN given.epoch >= payload_epoch AND (state <> 'cancelled' OR run = given.run)
                             ELSE state IN ('queued', 'unclaimed') AND (run = given.run AND lease_until IS NOT NULL
                                 OR given.epoch = epoch AND NOT coalesce(lease_until > now(), false))
                         END, false) THEN NULL
                         WHEN outcome IN ('done', 'cancelled') THEN outcome
                         WHEN cancelled_at IS NOT NULL THEN 'cancelled'
                         WHEN outcome = 'dead' THEN outcome
                         ELSE 'queued'
                     END AS new_state
                     FROM federation.jobs WHERE batch = given.batch AND id = given.id FOR NO KEY UPDATE ", $wait, "
                 ) AS locked
             ), settled AS (
                 UPDATE federation.jobs j
                 SET state = new_state, finished_at = CASE WHEN new_state <> 'queued' THEN now() END,
                     attempt = CASE outcome WHEN 'retry' THEN found.attempt + 1 WHEN 'dead' THEN 1 ELSE found.attempt END,
                     crashes = CASE WHEN outcome IN ('dead', 'retry', 'snoozed') THEN 0 ELSE crashes END,
                     epoch = j.epoch + (outcome = 'cancelled')::int, not_before = now() + wait_ms * interval '1 ms',
                     lease_until = NULL, progress = found.progress::json, reason = found.reason, cause = found.cause,
                     error = CASE outcome WHEN 'dead' THEN found.error END
                 FROM found WHERE (j.batch, j.id) = (found.batch, found.id) AND new_state IN ('queued', 'done', 'dead', 'cancelled')
             ), cleared AS (
                 DELETE FROM federation.checkpoints WHERE id = ANY(ARRAY(
                     SELECT saved.id FROM found, LATERAL (
                         SELECT id FROM federation.checkpoints WHERE id = found.id FOR UPDATE ", $wait, "
                     ) AS saved WHERE outcome IN ('done', 'cancelled')
                 ))
             ), stored AS (
                 INSERT INTO federation.job_results
                 SELECT batch, id, result::json FROM found WHERE new_state IS NOT NULL AND result IS NOT NULL
                 ON CONFLICT DO NOTHING
             ), noted AS (
                 INSERT INTO federation.events (batch, id, what, attempt, worker, error)
                 SELECT batch, id, CASE new_state WHEN 'cancelled' THEN new_state ELSE outcome END, attempt, $13, error
                 FROM found WHERE new_state IS NOT NULL
             )
             SELECT id, coalesce(new_state, old_state) = 'cancelled' FROM found"
        )
    };
}

/// How a run ended.
pub(super) struct RecordRequest {
    lease: Lease,
    outcome: Outcome,
    result: Option<String>,
}

impl RecordRequest {
    fn cause(&self) -> Option<String> {
        let shape = || error_shape(self.outcome.error().unwrap_or_default());
        Some(group_id(self.lease.delivered_by.as_str(), self.outcome.reason()?, &shape()))
    }

    fn wait(&self) -> Option<Duration> {
        match self.outcome {
            Outcome::Retry { wait, .. } | Outcome::Snoozed { wait, .. } => Some(wait),
            _ => None,
        }
    }
}

impl Request for RecordRequest {
    /// The id, and whether the job is cancelled.
    type Answer = (Uuid, bool);

    fn job(&self) -> Uuid {
        uuid_of(self.lease.job)
    }

    fn job_of(answer: &Self::Answer) -> Uuid {
        answer.0
    }

    fn statement(requests: &[&Self], locked: LockedRow, text: fn(&str) -> String) -> Query {
        query(match locked {
            LockedRow::Skip => record!("SKIP LOCKED"),
            LockedRow::Await => record!(""),
        })
        .bind(column(requests, |it| it.lease.place.batch.0))
        .bind(column(requests, Self::job))
        .bind(column(requests, |it| it.lease.epoch))
        .bind(column(requests, |it| it.lease.run))
        .bind(column(requests, |it| it.outcome.name()))
        .bind(column(requests, |it| i64::from(it.lease.attempt)))
        .bind(column(requests, |it| it.outcome.error().map(text)))
        .bind(column(requests, |it| it.outcome.reason().map(|reason| reason.name())))
        .bind(column(requests, Self::cause))
        .bind(column(requests, |it| it.wait().map(milliseconds)))
        .bind(column(requests, |it| it.result.as_deref().map(text)))
        .bind(column(requests, |it| progress_json(&it.lease)))
        .bind(ascii_only(&identity::PROCESS))
    }
}

pub(super) async fn outcome(
    database: &Database,
    records: &Grouper<RecordRequest>,
    lease: &Lease,
    outcome: &Outcome,
) -> Result<Recorded, Error> {
    // The cost comes first, so that a batch at its budget is paused before this slot is free.
    if lease.report.cost() > 0.0 {
        costs::store(database, lease, lease.report.cost()).await?;
    }
    let result = lease.report.result().filter(|_| *outcome == Outcome::Done);
    let request = RecordRequest { lease: lease.clone(), outcome: outcome.clone(), result };
    let answer = match request.result.as_ref().map_or(0, String::len) {
        ..=LARGE_RESULT => records.run(request).await?,
        _ => records.run_alone(&request).await?,
    };
    if answer.is_none() && matches!(outcome, Outcome::Done | Outcome::Cancelled) {
        // The batch has been forgotten under the run.
        checkpoints::clear(database, lease.job).await?;
    }
    if outcome.reason().is_some() && lease.place.batch != BatchId::TRACKED {
        enforce_limits(database, lease.place.batch).await?;
    }
    Ok(if matches!(answer, Some((_, true))) { Recorded::Cancelled } else { Recorded::AsGiven })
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
