//! Decides whether a message of a batch may run.
//!
//! Only a message that the ledger itself sent, in the row's epoch and with the
//! row's body, is granted a lease. Any other message for the job is either
//! dropped, or stored in the row for the feeder to send.

use std::time::Duration;

use federation_core::{
    Envelope, QueueName,
    internal::{TRACKED_BATCH, uuid_of},
};
use sha2::{Digest, Sha256};
use sqlx::query;
use uuid::Uuid;

use super::{
    BatchId, BatchMessage, BatchQueue, Claim, Lease,
    canonical::same_payload,
    grouping::{Grouper, LockedRow, Request, column},
    insert::{Inserted, NewJobs, Placement},
    leases::LEASE,
};
use crate::{
    amqp::DeliveryState,
    error::{Error, Refusal},
    postgres::{Database, Query, Statements, ascii_only},
    process::identity,
    publish::Outgoing,
};

/// A claim that is lost in a crash of Postgres is made again by the lease's renewal, so it
/// does not wait for the disk. Each array is in a subquery, which hides its length. Otherwise
/// Postgres would plan the statement anew for every call.
macro_rules! claim {
    ($wait:literal) => {
        concat!(
            "WITH given AS (
                 SELECT *, set_config('synchronous_commit', 'off', true) FROM unnest(
                     (SELECT $1::text[]), (SELECT $2::uuid[]), (SELECT $3::bigint[]), (SELECT $4::bytea[]),
                     (SELECT $5::uuid[]), (SELECT $6::bigint[]), (SELECT $7::bigint[])
                 ) AS t (name, id, epoch, digest, run, attempt, crashes)
             ), found AS (
                 SELECT given.id, given.run, given.attempt, given.crashes, b.last_step, locked.*
                 FROM given, LATERAL (
                     SELECT id, last_step, paused IS NOT NULL OR cancelled_at IS NOT NULL AS is_stopped
                     FROM federation.batches WHERE name = given.name LIMIT 1
                 ) AS b, LATERAL (
                     SELECT batch, queue, epoch, coalesce(root, id) AS root, join_id, CASE
                         WHEN state IN ('done', 'cancelled', 'waiting', 'scheduled') OR given.epoch < epoch THEN 'superseded'
                         WHEN (SELECT sha256(body) <> digest FROM federation.job_bodies WHERE batch = j.batch AND id = j.id) THEN 'differs'
                         WHEN lease_until > now() THEN 'leased'
                         WHEN cancelled_at IS NOT NULL OR is_stopped THEN 'stopped'
                         ELSE 'granted'
                     END AS answer
                     FROM federation.jobs j WHERE batch = b.id AND id = given.id FOR UPDATE ", $wait, "
                 ) AS locked
             ), claimed AS (
                 UPDATE federation.jobs j
                 SET state = 'queued', lease_until = now() + make_interval(secs => $8), run = found.run,
                     attempt = found.attempt, crashes = greatest(j.crashes, found.crashes), not_before = NULL,
                     progress = NULL, finished_at = NULL, reason = NULL, error = NULL, cause = NULL
                 FROM found WHERE (j.batch, j.id) = (found.batch, found.id) AND answer = 'granted'
                 RETURNING j.batch, j.id, j.attempt
             ), noted AS (
                 INSERT INTO federation.events (batch, id, what, attempt, worker)
                 SELECT batch, id, 'started', attempt, $9 FROM claimed
             )
             SELECT id, answer, batch, queue, epoch, root, join_id, last_step FROM found"
        )
    };
}

/// A message's request for its row.
pub(super) struct ClaimRequest {
    batch: String,
    job: Uuid,
    epoch: u32,
    digest: Vec<u8>,
    run: Uuid,
    attempt: u32,
    crashes: u32,
}

impl Request for ClaimRequest {
    /// Id, answer, batch, queue, epoch, root, the join's last step and the batch's.
    type Answer = (Uuid, String, i64, String, i32, Uuid, Option<Uuid>, Option<Uuid>);

    fn job(&self) -> Uuid {
        self.job
    }

    fn job_of(answer: &Self::Answer) -> Uuid {
        answer.0
    }

    fn statement(requests: &[&Self], locked: LockedRow, _: fn(&str) -> String) -> Query {
        query(match locked {
            LockedRow::Skip => claim!("SKIP LOCKED"),
            LockedRow::Await => claim!(""),
        })
        .bind(column(requests, |it| it.batch.as_str()))
        .bind(column(requests, |it| it.job))
        .bind(column(requests, |it| i64::from(it.epoch)))
        .bind(column(requests, |it| it.digest.as_slice()))
        .bind(column(requests, |it| it.run))
        .bind(column(requests, |it| i64::from(it.attempt)))
        .bind(column(requests, |it| i64::from(it.crashes)))
        .bind(LEASE.as_secs_f64())
        .bind(ascii_only(&identity::PROCESS))
    }
}

/// Takes a job of a paused batch back into the ledger, or ends a cancelled one. The row keeps
/// what the message says, so the job goes on from there.
const STEP_ASIDE: &str = "
    WITH moved AS (
        UPDATE federation.jobs j
        SET state = CASE WHEN coalesce(j.cancelled_at, b.cancelled_at) IS NULL THEN 'held' ELSE 'cancelled' END,
            finished_at = CASE WHEN coalesce(j.cancelled_at, b.cancelled_at) IS NOT NULL THEN now() END,
            epoch = epoch + 1, attempt = $4, crashes = greatest(crashes, $5),
            lease_until = NULL, run = NULL, reason = NULL, error = NULL, cause = NULL
        FROM federation.batches b
        WHERE (b.id, j.batch, j.id, j.epoch) = ($1, $1, $2, $3) AND state NOT IN ('done', 'cancelled')
          AND NOT coalesce(lease_until > now(), false)
        RETURNING state
    ), noted AS (
        INSERT INTO federation.events (batch, id, what) SELECT $1, $2, state FROM moved WHERE state = 'cancelled'
    )
    SELECT FROM moved";

/// The digest by which Postgres compares a message's body with the row's.
pub(super) fn digest(envelope: &Envelope) -> Vec<u8> {
    Sha256::digest(envelope.as_json()).to_vec()
}

pub(super) async fn claim(
    database: &Database,
    claims: &Grouper<ClaimRequest>,
    message: &BatchMessage,
    queue: &QueueName,
    state: &DeliveryState,
) -> Result<Claim, Error> {
    let claim = match message.epoch {
        Some(BatchMessage::NO_EPOCH) if message.batch == TRACKED_BATCH => Ok(Claim::Outside),
        Some(epoch) => claim_row(database, claims, message, epoch, queue, state).await,
        None => store_message(database, message, queue).await,
    };
    match claim {
        // No batch can have a name that the database's encoding cannot hold.
        Err(error) if error.refusal() == Some(Refusal::Permanent) => Ok(Claim::Outside),
        // An application's open transaction has cancelled the job. That is no outage.
        Err(error) if error.refusal() == Some(Refusal::Locked) => Ok(Claim::Leased),
        claim => claim,
    }
}

async fn claim_row(
    database: &Database,
    claims: &Grouper<ClaimRequest>,
    message: &BatchMessage,
    epoch: u32,
    queue: &QueueName,
    state: &DeliveryState,
) -> Result<Claim, Error> {
    let (job, run) = (message.envelope.id(), Uuid::now_v7());
    let request = ClaimRequest {
        batch: message.batch.clone(),
        job: uuid_of(job),
        epoch,
        digest: digest(&message.envelope),
        run,
        attempt: state.attempt,
        crashes: state.crashes,
    };
    let Some((_, answer, batch, own_queue, epoch, root, join, last_of_batch)) =
        claims.run(request).await?
    else {
        return claim_without_row(database, message, queue).await;
    };
    let place = BatchQueue::of_row((batch, own_queue))?;
    Ok(match &*answer {
        // The message frees a place in the window of the queue that delivered it.
        "superseded" => Claim::Superseded(BatchQueue { queue: queue.clone(), ..place }),
        "differs" => store_message(database, message, queue).await?,
        "leased" => Claim::Leased,
        "stopped" => {
            let step_aside = query(STEP_ASIDE).bind(batch).bind(uuid_of(job)).bind(epoch);
            let step_aside = step_aside.bind(i64::from(state.attempt));
            match database.rows(step_aside.bind(i64::from(state.crashes))).await?.is_empty() {
                true => Claim::Leased,
                false => Claim::Superseded(place),
            }
        }
        _ => Claim::Granted(Box::new(Lease {
            place,
            report: <_>::default(),
            job,
            epoch,
            attempt: state.attempt,
            run,
            delivered_by: queue.clone(),
            root,
            join,
            last_of_batch,
        })),
    })
}

/// A message of a forgotten batch runs as a plain job, unless that batch was cancelled.
async fn claim_without_row(
    database: &Database,
    message: &BatchMessage,
    queue: &QueueName,
) -> Result<Claim, Error> {
    let cancelled = query("SELECT FROM federation.cancelled_batches WHERE name = $1");
    Ok(match database.rows(cancelled.bind(&message.batch)).await?.is_empty() {
        true => Claim::Outside,
        false => Claim::Superseded(BatchQueue { batch: BatchId::TRACKED, queue: queue.clone() }),
    })
}

/// Deals with a message that this ledger did not send as it is: an edited job, a
/// job that another client put in the batch, or a job of a forgotten batch.
pub(super) async fn store_message(
    database: &Database,
    message: &BatchMessage,
    queue: &QueueName,
) -> Result<Claim, Error> {
    let transaction = database.begin().await?;
    let id = uuid_of(message.envelope.id());
    let batch = query("SELECT id FROM federation.batches WHERE name = $1").bind(&message.batch);
    let Some((batch,)): Option<(i64,)> = transaction.optional(batch).await? else {
        return transaction.commit().await.map(|()| Claim::Outside);
    };
    let row = query(
        "SELECT epoch, state IN ('done', 'cancelled'), coalesce(lease_until > now(), false)
         FROM federation.jobs WHERE batch = $1 AND id = $2 FOR UPDATE",
    );
    let row: Option<(i32, bool, bool)> = transaction.optional(row.bind(batch).bind(id)).await?;
    let place = BatchQueue { batch: BatchId(batch), queue: queue.clone() };
    let Some((epoch, is_final, is_leased)) = row else {
        if place.batch == BatchId::TRACKED {
            return transaction.commit().await.map(|()| Claim::Outside);
        }
        let job = Outgoing::resend(&message.envelope, queue.clone(), Duration::ZERO);
        let added = NewJobs::of(job).insert(&transaction, &Placement::record(place.batch)).await?;
        transaction.commit().await?;
        return Ok(match added {
            Inserted::Forgotten => Claim::Outside,
            // Somebody added the job meanwhile, so the message must be compared with that row.
            Inserted::Added(ids) if ids.is_empty() => Claim::Leased,
            _ => Claim::Superseded(place),
        });
    };

    // The body is read after the lock, so that it is the one that goes with the row.
    let body = query("SELECT body FROM federation.job_bodies WHERE batch = $1 AND id = $2");
    let (body,): (Vec<u8>,) = transaction.one(body.bind(batch).bind(id)).await?;
    let stored = Envelope::decode(&body).ok();
    let is_edit = !stored
        .as_ref()
        .is_some_and(|it| same_payload(it.payload_json(), message.envelope.payload_json()));
    // An edit keeps `created_at`. A job that was submitted anew has another.
    let is_same_job = stored.is_some_and(|it| it.created_at() == message.envelope.created_at());
    let superseded = Claim::Superseded(place);
    let claim = match message.epoch {
        Some(sent) if !is_same_job || is_final || sent < epoch.unsigned_abs() => superseded,
        None if is_final && !is_edit => superseded,
        // Somebody published this payload on purpose, so it runs as a plain job and leaves the row alone.
        None if is_final || !is_same_job => Claim::Outside,
        _ if is_leased => Claim::Leased,
        _ => {
            let store = query(
                "WITH stored AS (
                     UPDATE federation.job_bodies SET body = $3 WHERE batch = $1 AND id = $2
                 ), held AS (
                     UPDATE federation.jobs
                     SET state = CASE WHEN state IN ('waiting', 'scheduled') THEN state ELSE 'held' END,
                         not_before = CASE state WHEN 'scheduled' THEN not_before END,
                         epoch = epoch + 1, queue = $6,
                         payload_epoch = CASE WHEN $4 THEN epoch + 1 ELSE payload_epoch END,
                         attempt = 1, crashes = 0, lease_until = NULL, run = NULL,
                         finished_at = NULL, reason = NULL, error = NULL, cause = NULL
                     WHERE batch = $1 AND id = $2
                 )
                 INSERT INTO federation.events (batch, id, what, worker)
                 VALUES ($1, $2, CASE WHEN $4 THEN 'edited' ELSE 'resent' END, $5)",
            );
            let store = store.bind(batch).bind(id).bind(message.envelope.as_json().as_bytes());
            let store =
                store.bind(is_edit).bind(ascii_only(&identity::PROCESS)).bind(queue.as_str());
            transaction.execute(store).await?;
            superseded
        }
    };
    transaction.commit().await.map(|()| claim)
}
