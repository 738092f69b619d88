//! Sends a batch's dead and lost jobs again. Each goes back to `held` in a new
//! epoch, so a copy that the broker still had is dropped when it is delivered.

use std::{num::NonZeroU16, time::Duration};

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::query;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{Batch, BatchId, Cause, dead_letters, leases::LEASE, status};
use crate::{
    error::Error,
    postgres::{Database, Statements, ascii_only},
    process::identity,
};

const POLL: Duration = Duration::from_millis(250);
/// The most dead jobs that one statement resends, so that it ends within its deadline.
const STEP: i64 = 20_000;

/// What finishing a batch did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finished {
    /// Dead jobs that were sent again, canaries included.
    pub replayed: u64,
    /// Pending jobs that were sent again because the broker may have lost them.
    pub republished: u64,
    /// The causes whose canaries failed. Their other jobs stay dead.
    pub still_failing: Vec<Cause>,
}

/// Which jobs of a batch to send again.
enum Selection<'a> {
    /// Up to `limit` jobs that died of `cause` before `died_by`.
    Dead { cause: &'a str, died_by: DateTime<Utc>, limit: i64 },
    /// The queued jobs that no worker is running. All of them, because other jobs
    /// share the queue, so its length cannot show that these are in it.
    Queued,
}

pub(super) async fn finish(batch: &Batch, canaries: Option<NonZeroU16>) -> Result<Finished, Error> {
    let (database, id) = (&batch.database, batch.id().await?);
    match canaries {
        Some(_) => expect_running(batch, id).await?,
        None => drop(batch.expect_not_cancelled(database, id).await?),
    }
    wait_for_dead_workers_leases(database, id).await?;
    let republished = resend(database, id, Selection::Queued).await?.len() as u64;
    let mut finished = Finished { republished, ..Finished::default() };
    finished.replayed += dead_letters::adopt_unstored_edits(batch, id).await?;
    let mut causes = status::causes(database, id).await?;
    if let Some(canaries) = canaries {
        let (mut trials, died_by) = (Vec::new(), now(database).await?);
        for cause in causes.drain(..) {
            let dead =
                Selection::Dead { cause: &cause.group, died_by, limit: canaries.get().into() };
            let ids = resend(database, id, dead).await?;
            finished.replayed += ids.len() as u64;
            trials.push((cause, ids));
        }
        batch.feed(id).await?;
        for (cause, ids) in trials {
            match all_succeed(batch, id, &ids).await? {
                true => causes.push(cause),
                false => finished.still_failing.push(cause),
            }
        }
    }
    // A job that dies again meanwhile is left, so that this ends.
    let died_by = now(database).await?;
    for cause in &causes {
        let dead = || Selection::Dead { cause: &cause.group, died_by, limit: STEP };
        while let count @ 1.. = resend(database, id, dead()).await?.len() {
            finished.replayed += count as u64;
        }
    }
    batch.feed(id).await?;
    dead_letters::purge_superseded(batch, id).await?;
    Ok(finished)
}

async fn now(database: &Database) -> Result<DateTime<Utc>, Error> {
    database.one(query("SELECT now()")).await.map(|(now,)| now)
}

async fn resend(
    database: &Database,
    batch: BatchId,
    selection: Selection<'_>,
) -> Result<Vec<Uuid>, Error> {
    let (cause, died_by, limit) = match selection {
        Selection::Dead { cause, died_by, limit } => (Some(cause), Some(died_by), Some(limit)),
        Selection::Queued => (None, None, None),
    };
    // Canaries are the least resent jobs, so that one bad job cannot block its whole group.
    // A lease that lapsed without an outcome is a crash, and the job's next message must say so.
    let resend = query(
        "WITH picked AS (
             SELECT id FROM federation.jobs
             WHERE batch = $1 AND (state = 'dead' AND cause = $2 AND finished_at <= $3
                 OR state = 'queued' AND $2 IS NULL AND NOT coalesce(lease_until > now(), false))
             ORDER BY epoch, seq LIMIT $4 FOR UPDATE
         ), resent AS (
             UPDATE federation.jobs
             SET attempt = CASE state WHEN 'dead' THEN 1 ELSE attempt END,
                 crashes = CASE state WHEN 'dead' THEN 0 ELSE crashes + (lease_until IS NOT NULL)::int END,
                 state = 'held', epoch = epoch + 1, lease_until = NULL, run = NULL,
                 finished_at = NULL, reason = NULL, error = NULL, cause = NULL
             WHERE batch = $1 AND id = ANY(ARRAY(SELECT id FROM picked)) RETURNING id
         )
         INSERT INTO federation.events (batch, id, what, worker)
         SELECT $1, id, 'resent', $5 FROM resent RETURNING id",
    );
    let resend = resend.bind(batch.0).bind(cause).bind(died_by).bind(limit);
    let ids = database.all(resend.bind(ascii_only(&identity::PROCESS))).await?;
    Ok(ids.into_iter().map(|(id,)| id).collect())
}

/// Waits until each lease has been renewed or has lapsed. Until then a worker
/// that has just died looks like one that is running its job.
async fn wait_for_dead_workers_leases(database: &Database, batch: BatchId) -> Result<(), Error> {
    let leases = query(
        "SELECT coalesce(array_agg(id), '{}'), coalesce(array_agg(lease_until), '{}')
         FROM federation.jobs WHERE batch = $1 AND state = 'queued' AND lease_until > now()",
    );
    let (ids, ends): (Vec<Uuid>, Vec<DateTime<Utc>>) = database.one(leases.bind(batch.0)).await?;
    let unchanged = || {
        query(
            "SELECT FROM federation.jobs JOIN unnest($2::uuid[], $3::timestamptz[]) AS seen (id, lease_until)
                 USING (id, lease_until)
             WHERE batch = $1 AND lease_until > now() LIMIT 1",
        )
        .bind(batch.0)
        .bind(&ids)
        .bind(&ends)
    };
    // Only a jump of the database's clock makes a lease outlast this.
    let deadline = Instant::now() + 2 * LEASE;
    while Instant::now() < deadline && !database.rows(unchanged()).await?.is_empty() {
        sleep(POLL).await;
    }
    Ok(())
}

/// Canaries would wait for ever in a batch that is paused.
async fn expect_running(batch: &Batch, id: BatchId) -> Result<(), Error> {
    batch.expect_not_cancelled(&batch.database, id).await?.map_or(Ok(()), |reason| {
        let name = &batch.name;
        Err(Error::config(format!(
            "batch {name:?} runs no canaries, since {reason}: resume it first"
        )))
    })
}

/// Waits for `jobs` to end, which needs a worker.
async fn all_succeed(batch: &Batch, id: BatchId, jobs: &[Uuid]) -> Result<bool, Error> {
    loop {
        batch.check_dead_letters(id).await;
        let counts = query(
            "SELECT count(*) FILTER (WHERE state IN ('held', 'queued')), count(*) FILTER (WHERE state = 'dead')
             FROM federation.jobs WHERE batch = $1 AND id = ANY($2)",
        );
        match batch.database.one(counts.bind(id.0).bind(jobs)).await? {
            (0i64, dead @ 0i64..) => return Ok(dead == 0),
            _ => sleep(POLL).await,
        }
        expect_running(batch, id).await?;
    }
}
