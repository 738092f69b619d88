//! Decides whether a message of a batch may run, and holds the job's lease while it does.
//!
//! Only a message that the ledger itself sent, in the row's epoch and with the
//! row's body, is granted a lease. Any other message for the job is either
//! dropped, or stored in the row for the feeder to send.

use std::time::Duration;

use federation_core::{Envelope, QueueName, internal::uuid_of};
use sha2::{Digest, Sha256};
use sqlx::query;
use tokio::time::{MissedTickBehavior, timeout};
use uuid::Uuid;

use super::{
    BatchId, BatchMessage, BatchQueue, Claim, Lease, canonical::same_payload, insert::NewJobs,
};
use crate::{
    amqp::DeliveryState,
    error::{Error, Refusal},
    postgres::{Database, Statements, ascii_only},
    process::identity,
    publish::Outgoing,
    runtime,
};

pub(super) const LEASE: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(5);

/// A claim that is lost in a crash of Postgres costs only a second run, so it
/// does not wait for the disk.
const CLAIM: &str = "
    WITH b AS (
        SELECT id, set_config('synchronous_commit', 'off', true) FROM federation.batches WHERE name = $1
    ), found AS (
        SELECT batch, id, queue, epoch, state = 'done' OR $3 < epoch AS is_superseded,
               (SELECT sha256(body) = $4 FROM federation.job_bodies WHERE batch = j.batch AND id = j.id) AS is_same_body,
               coalesce(lease_until > now(), false) AS is_leased
        FROM federation.jobs j WHERE batch = (SELECT id FROM b) AND id = $2 FOR UPDATE
    ), claimed AS (
        UPDATE federation.jobs
        SET state = 'queued', lease_until = now() + make_interval(secs => $5), run = $6,
            attempt = $7, crashes = greatest(crashes, $8), not_before = NULL,
            finished_at = NULL, reason = NULL, error = NULL, cause = NULL
        WHERE batch = (SELECT id FROM b) AND id = $2
          AND (SELECT is_same_body AND NOT is_superseded AND NOT is_leased FROM found)
        RETURNING batch, id
    ), noted AS (
        INSERT INTO federation.events (batch, id, what, attempt, worker)
        SELECT batch, id, 'started', $7, $9 FROM claimed
    )
    SELECT batch, queue, epoch, is_superseded, is_same_body, is_leased FROM found";

/// The digest by which Postgres compares a message's body with the row's.
pub(super) fn digest(envelope: &Envelope) -> Vec<u8> {
    Sha256::digest(envelope.as_json()).to_vec()
}

pub(super) async fn claim(
    database: &Database,
    message: &BatchMessage,
    queue: &QueueName,
    state: &DeliveryState,
) -> Result<Claim, Error> {
    let claim = match message.epoch {
        Some(epoch) => claim_row(database, message, epoch, queue, state).await,
        None => store_message(database, message, queue).await,
    };
    match claim {
        // No batch can have a name that the database's encoding cannot hold.
        Err(error) if error.refusal() == Some(Refusal::Permanent) => Ok(Claim::Outside),
        claim => claim,
    }
}

async fn claim_row(
    database: &Database,
    message: &BatchMessage,
    epoch: u32,
    queue: &QueueName,
    state: &DeliveryState,
) -> Result<Claim, Error> {
    let (job, run) = (message.envelope.id(), Uuid::now_v7());
    let claim = query(CLAIM)
        .bind(&message.batch)
        .bind(uuid_of(job))
        .bind(i64::from(epoch))
        .bind(digest(&message.envelope))
        .bind(LEASE.as_secs_f64())
        .bind(run)
        .bind(i64::from(state.attempt))
        .bind(i64::from(state.crashes))
        .bind(ascii_only(&identity::PROCESS));
    let found: Option<(i64, String, i32, bool, bool, bool)> = database.optional(claim).await?;
    let Some((batch, own_queue, epoch, is_superseded, is_same_body, is_leased)) = found else {
        return Ok(Claim::Outside);
    };
    let place = BatchQueue { batch: BatchId(batch), queue: own_queue.parse()? };
    if is_superseded {
        // The message frees a place in the window of the queue that delivered it.
        Ok(Claim::Superseded(BatchQueue { queue: queue.clone(), ..place }))
    } else if !is_same_body {
        store_message(database, message, queue).await
    } else if is_leased {
        Ok(Claim::Leased)
    } else {
        let lease = Lease {
            place,
            report: <_>::default(),
            job,
            epoch,
            attempt: state.attempt,
            run,
            delivered_by: queue.clone(),
        };
        Ok(Claim::Granted(lease.clone(), runtime::spawn(renew(database.clone(), lease))))
    }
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
        "SELECT epoch, state = 'done', coalesce(lease_until > now(), false)
         FROM federation.jobs WHERE batch = $1 AND id = $2 FOR UPDATE",
    );
    let row: Option<(i32, bool, bool)> = transaction.optional(row.bind(batch).bind(id)).await?;
    let place = BatchQueue { batch: BatchId(batch), queue: queue.clone() };
    let Some((epoch, is_done, is_leased)) = row else {
        let job = Outgoing::resend(&message.envelope, queue.clone(), Duration::ZERO);
        let added = NewJobs::of(job).insert(&transaction, place.batch).await?;
        transaction.commit().await?;
        return Ok(match added {
            None => Claim::Outside,
            // Somebody added the job meanwhile, so the message must be compared with that row.
            Some(ids) if ids.is_empty() => Claim::Leased,
            Some(_) => Claim::Superseded(place),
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
        Some(sent) if !is_same_job || is_done || sent < epoch.unsigned_abs() => superseded,
        None if is_done && !is_edit => superseded,
        // Somebody published this payload on purpose, so it runs as a plain job and leaves the row alone.
        None if is_done || !is_same_job => Claim::Outside,
        _ if is_leased => Claim::Leased,
        _ => {
            let store = query(
                "WITH stored AS (
                     UPDATE federation.job_bodies SET body = $3 WHERE batch = $1 AND id = $2
                 ), held AS (
                     UPDATE federation.jobs
                     SET state = 'held', epoch = epoch + 1, queue = $6,
                         payload_epoch = CASE WHEN $4 THEN epoch + 1 ELSE payload_epoch END,
                         attempt = 1, crashes = 0, not_before = NULL, lease_until = NULL, run = NULL,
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

async fn renew(database: Database, lease: Lease) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + RENEWAL, RENEWAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let renew = query(
            "UPDATE federation.jobs SET lease_until = now() + make_interval(secs => $4)
             WHERE batch = $1 AND id = $2 AND run = $3 AND lease_until IS NOT NULL",
        );
        let renew = renew.bind(lease.place.batch.0).bind(uuid_of(lease.job)).bind(lease.run);
        // A silent connection is given up in time for the next try to keep the lease.
        // A lapsed lease risks only a second run, and an outage shows when the job ends.
        let _ = timeout(RENEWAL, database.execute(renew.bind(LEASE.as_secs_f64()))).await;
    }
}
