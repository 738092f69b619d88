//! A worker's dealings with the ledger. Each is one statement.

use std::{sync::Arc, time::Duration};

use federation_core::{
    Envelope, JobId, Outcome, QueueName,
    internal::{error_shape, group_id, uuid_of},
};
use futures_util::FutureExt;
use secrecy::SecretString;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::{
    Database,
    feed::{Appetite, feed},
    manifest::Rows,
};
use crate::{
    Error,
    books::{Answer, Books, Claim, Entry},
    context::CheckpointKey,
    identity,
    publisher::{Outbox, Outgoing},
    runtime::{self, Task},
};

const LEASE_SEC: f64 = 15.0;
const RENEWAL: Duration = Duration::from_secs(5);
/// A feed waits for its turn and for the broker's confirms.
const FEED_TIMEOUT: Duration = Duration::from_secs(150);

/// Losing a claim in a crash of Postgres loses nothing, so it waits for no disk.
const CLAIM: &str = "
    WITH b AS (
        SELECT id, set_config('synchronous_commit', 'off', true) FROM federation.batches WHERE name = $1
    ), found AS (
        SELECT batch, id, epoch,
               state = 'done' OR (state <> 'held' AND coalesce($3 < epoch, false)) AS is_spent,
               coalesce(lease_until > now(), false) AS is_taken
        FROM federation.jobs WHERE batch = (SELECT id FROM b) AND id = $2 FOR UPDATE
    ), claimed AS (
        UPDATE federation.jobs
        SET state = 'queued', lease_until = now() + make_interval(secs => $4),
            finished_at = NULL, reason = NULL, error = NULL, cause = NULL
        WHERE batch = (SELECT id FROM b) AND id = $2 AND (SELECT NOT is_spent AND NOT is_taken FROM found)
        RETURNING batch, id
    ), told AS (
        INSERT INTO federation.events (batch, id, what, attempt, worker)
        SELECT batch, id, 'started', $5, $6 FROM claimed
    )
    SELECT found.epoch, found.is_spent, found.is_taken FROM b LEFT JOIN found ON true";

/// Done is final. Any other outcome counts only for the job's latest sending.
const RECORD: &str = "
    WITH settled AS (
        UPDATE federation.jobs
        SET state = CASE WHEN $4 IN ('done', 'dead') THEN $4 ELSE state END,
            finished_at = CASE WHEN $4 IN ('done', 'dead') THEN now() ELSE finished_at END,
            lease_until = NULL, reason = coalesce($8, CASE WHEN $4 <> 'done' THEN reason END),
            cause = coalesce($9, CASE WHEN $4 <> 'done' THEN cause END),
            error = CASE $4 WHEN 'dead' THEN $7 WHEN 'done' THEN NULL ELSE error END
        WHERE batch = (SELECT id FROM federation.batches WHERE name = $1) AND id = $2
          AND state <> 'done' AND ($4 = 'done' OR coalesce($3 >= epoch, true))
        RETURNING batch, id
    ), cleared AS (
        DELETE FROM federation.checkpoints WHERE id = $2 AND $4 = 'done'
    )
    INSERT INTO federation.events (batch, id, what, attempt, worker, error)
    SELECT batch, id, $4, $5, $6, $7 FROM settled";

#[derive(Clone)]
pub(crate) struct Bookkeeper {
    database: Database,
    outbox: Arc<Outbox>,
    /// Bounds the tidying that nobody waits for.
    tidying: Arc<Semaphore>,
}

impl Bookkeeper {
    pub(crate) fn new(url: &SecretString, outbox: Arc<Outbox>) -> Result<Self, Error> {
        Ok(Self { database: Database::new(url)?, outbox, tidying: Semaphore::new(1).into() })
    }

    async fn try_claim(&self, entry: &Entry, envelope: &Envelope) -> Result<Claim, Error> {
        loop {
            let query = sqlx::query_as(CLAIM)
                .bind(entry.batch.clone())
                .bind(uuid_of(entry.id))
                .bind(entry.epoch.map(i64::from))
                .bind(LEASE_SEC)
                .bind(i64::from(entry.attempt))
                .bind(&**identity::PROCESS);
            let found: Option<(Option<i32>, Option<bool>, Option<bool>)> = self
                .database
                .request(|mut db| async move { Ok(query.fetch_optional(&mut *db).await?) })
                .await?;
            return Ok(match found {
                None => Claim::Unlisted,
                Some((_, Some(true), _)) => Claim::Spent,
                Some((_, _, Some(true))) => Claim::Taken,
                Some((Some(epoch), ..)) => {
                    let lease = Task::spawn(renew(
                        self.database.clone(),
                        entry.batch.clone(),
                        uuid_of(entry.id),
                    ));
                    Claim::Granted { epoch: epoch.unsigned_abs(), lease }
                }
                // It names the batch and has no row: a worker with no database published it.
                Some((None, ..)) => {
                    let job = Outgoing::resend(envelope, entry.queue.clone(), Duration::ZERO);
                    self.enlist(entry.batch.as_deref().unwrap_or_default(), &job).await?;
                    continue;
                }
            });
        }
    }

    async fn write_outcome(&self, entry: &Entry, outcome: &Outcome) -> Result<(), Error> {
        let shape = || error_shape(outcome.error().unwrap_or_default());
        let query = sqlx::query(RECORD)
            .bind(entry.batch.clone())
            .bind(uuid_of(entry.id))
            .bind(entry.epoch.map(i64::from))
            .bind(outcome.name())
            .bind(i64::from(entry.attempt))
            .bind(&**identity::PROCESS)
            .bind(outcome.error().map(str::to_owned))
            .bind(outcome.reason().map(|reason| reason.name()))
            .bind(outcome.reason().map(|reason| group_id(entry.queue.as_str(), reason, &shape())));
        self.database
            .request(|mut db| async move { Ok(query.execute(&mut *db).await.map(drop)?) })
            .await
    }

    async fn clear_checkpoint(self, id: JobId) -> Result<(), Error> {
        let query =
            sqlx::query("DELETE FROM federation.checkpoints WHERE id = $1").bind(uuid_of(id));
        self.database
            .request(|mut db| async move { Ok(query.execute(&mut *db).await.map(drop)?) })
            .await
    }
}

async fn renew(database: Database, batch: Option<String>, id: Uuid) {
    loop {
        tokio::time::sleep(RENEWAL).await;
        let query = sqlx::query(
            "UPDATE federation.jobs SET lease_until = now() + make_interval(secs => $3)
             WHERE batch = (SELECT id FROM federation.batches WHERE name = $1) AND id = $2
               AND lease_until IS NOT NULL",
        );
        let query = query.bind(batch.clone()).bind(id).bind(LEASE_SEC);
        // A lapsed lease risks only a second run, and the outage shows when the job ends.
        let _ = database.request(|mut db| async move { Ok(query.execute(&mut *db).await?) }).await;
    }
}

impl Books for Bookkeeper {
    fn are_kept(&self) -> bool {
        true
    }

    fn claim<'a>(&'a self, entry: &'a Entry, envelope: &'a Envelope) -> Answer<'a, Claim> {
        self.try_claim(entry, envelope).boxed()
    }

    fn record<'a>(&'a self, entry: &'a Entry, outcome: &'a Outcome) -> Answer<'a, ()> {
        if entry.batch.is_some() {
            return self.write_outcome(entry, outcome).boxed();
        } else if *outcome == Outcome::Done && entry.touched_checkpoint {
            return self.clone().clear_checkpoint(entry.id).boxed();
        } else if *outcome == Outcome::Done
            && let Ok(permit) = self.tidying.clone().try_acquire_owned()
        {
            // An earlier run may have left one. This run needed no database, so no outage may hold it.
            runtime::handle().spawn(self.clone().clear_checkpoint(entry.id).map(|_| drop(permit)));
        }
        async { Ok(()) }.boxed()
    }

    fn enlist<'a>(&'a self, batch: &'a str, job: &'a Outgoing) -> Answer<'a, bool> {
        let (batch, mut rows) = (batch.replace('\0', ""), Rows::default());
        rows.push(job.clone());
        self.database
            .request(|mut db| async move { Ok(rows.insert(&mut db, &batch).await?.is_some()) })
            .boxed()
    }

    fn revive(&self, jobs: Vec<(String, JobId)>, began: tokio::time::Instant) -> Answer<'_, ()> {
        let (batches, ids): (Vec<_>, Vec<_>) =
            jobs.into_iter().map(|(batch, id)| (batch, uuid_of(id))).unzip();
        // One that has died again meanwhile stays dead.
        let query = sqlx::query(
            "UPDATE federation.jobs j
             SET state = 'queued', finished_at = NULL, reason = NULL, error = NULL, cause = NULL
             FROM unnest($1::text[], $2::uuid[]) AS given (name, id) JOIN federation.batches b USING (name)
             WHERE (j.batch, j.id) = (b.id, given.id) AND state = 'dead'
               AND finished_at < now() - make_interval(secs => $3)",
        );
        let query = query.bind(batches).bind(ids);
        let reviving = self.database.request(move |mut db| async move {
            Ok(query.bind(began.elapsed().as_secs_f64()).execute(&mut *db).await.map(drop)?)
        });
        reviving.boxed()
    }

    fn feed<'a>(&'a self, batch: &'a str, queue: &'a QueueName) -> Answer<'a, ()> {
        let (outbox, batch, queue) = (self.outbox.clone(), batch.to_owned(), queue.clone());
        let feeding = self.database.request_within(FEED_TIMEOUT, |mut db| async move {
            // Under an alarm acks must go on, since draining the queues is what ends it.
            let appetite =
                if outbox.is_blocked() { Appetite::LastChance } else { Appetite::Quarter };
            feed(&mut db, &outbox, &batch, &queue, appetite).await.map(drop)
        });
        feeding.boxed()
    }

    fn load_checkpoint(&self, key: CheckpointKey) -> Answer<'_, Option<String>> {
        let query = sqlx::query_scalar(
            "SELECT value FROM federation.checkpoints WHERE id = $1 AND payload = $2",
        );
        let query = query.bind(uuid_of(key.0)).bind(key.1);
        self.database
            .request(|mut db| async move { Ok(query.fetch_optional(&mut *db).await?) })
            .boxed()
    }

    fn save_checkpoint(&self, key: CheckpointKey, json: String) -> Answer<'_, ()> {
        let query = sqlx::query(
            "INSERT INTO federation.checkpoints (id, payload, value) VALUES ($1, $2, $3)
             ON CONFLICT (id) DO UPDATE SET payload = $2, value = $3, saved_at = now()",
        );
        let query = query.bind(uuid_of(key.0)).bind(key.1).bind(json);
        self.database
            .request(|mut db| async move { Ok(query.execute(&mut *db).await.map(drop)?) })
            .boxed()
    }
}
