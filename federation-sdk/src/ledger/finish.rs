//! Making a batch whole. A job is sent again by going back to `held` in a new
//! epoch, so a copy that the broker still had is dropped when it turns up.

use std::{collections::HashMap, num::NonZeroU16, time::Duration};

use chrono::{DateTime, Utc};
use federation_core::{QueueName, internal::uuid_of};
use uuid::Uuid;

use super::{Batch, Cause, Fault, status};
use crate::{DeadLetters, identity};

const POLL: Duration = Duration::from_millis(250);

/// What finishing a batch did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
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
enum Pick<'a> {
    Dead {
        cause: &'a str,
        limit: Option<NonZeroU16>,
    },
    /// Those that no worker is running.
    Queued {
        queues: Vec<String>,
    },
}

pub(super) async fn finish(batch: &Batch, canaries: Option<NonZeroU16>) -> Result<Finished, Fault> {
    let id = batch.id(&mut *batch.database.connection().await?).await?;
    outwait_dead_workers(batch, id).await?;
    let republished =
        resend(batch, id, Pick::Queued { queues: doubtful_queues(batch, id).await? }).await?;
    let mut finished = Finished { republished: republished.len() as u64, ..Finished::default() };
    let mut causes = status::causes(&mut *batch.database.connection().await?, id).await?;
    if canaries.is_some() {
        let mut trials = Vec::new();
        for cause in causes.drain(..) {
            let ids =
                resend(batch, id, Pick::Dead { cause: &cause.group, limit: canaries }).await?;
            finished.replayed += ids.len() as u64;
            trials.push((cause, ids));
        }
        batch.feed().await?;
        for (cause, ids) in trials {
            let verdict = if all_succeed(batch, id, &ids).await? {
                &mut causes
            } else {
                &mut finished.still_failing
            };
            verdict.push(cause);
        }
    }
    for cause in &causes {
        finished.replayed +=
            resend(batch, id, Pick::Dead { cause: &cause.group, limit: None }).await?.len() as u64;
    }
    batch.feed().await?;
    drop_stale_dead_letters(batch, id).await?;
    Ok(finished)
}

async fn resend(batch: &Batch, id: i64, pick: Pick<'_>) -> Result<Vec<Uuid>, Fault> {
    let (cause, limit, queues) = match pick {
        Pick::Dead { cause, limit } => {
            (Some(cause), limit.map(|limit| i64::from(limit.get())), Vec::new())
        }
        Pick::Queued { queues } => (None, None, queues),
    };
    // Canaries are those that were tried least, so that one odd job cannot hold its cause back.
    let query = sqlx::query_scalar(
        "WITH picked AS (
             SELECT id FROM federation.jobs
             WHERE batch = $1 AND (state = 'dead' AND cause = $2
                 OR state = 'queued' AND queue = ANY($4) AND NOT coalesce(lease_until > now(), false))
             ORDER BY epoch, seq LIMIT $3 FOR UPDATE
         ), resent AS (
             UPDATE federation.jobs
             SET state = 'held', epoch = epoch + 1, lease_until = NULL, finished_at = NULL,
                 reason = NULL, error = NULL, cause = NULL
             WHERE batch = $1 AND id = ANY(ARRAY(SELECT id FROM picked)) RETURNING id
         )
         INSERT INTO federation.events (batch, id, what, worker)
         SELECT $1, id, 'resent', $5 FROM resent RETURNING id",
    );
    let query = query.bind(id).bind(cause).bind(limit).bind(queues).bind(&**identity::PROCESS);
    Ok(query.fetch_all(&mut *batch.database.connection().await?).await?)
}

/// Waits until each lease has been renewed or has run out. A worker that has
/// just died would otherwise pass for one that has its job.
async fn outwait_dead_workers(batch: &Batch, id: i64) -> Result<(), Fault> {
    let mut connection = batch.database.connection().await?;
    let latest = sqlx::query_scalar(
        "SELECT max(lease_until) FROM federation.jobs WHERE batch = $1 AND state = 'queued'",
    );
    let latest: Option<DateTime<Utc>> = latest.bind(id).fetch_one(&mut *connection).await?;
    let unproven = "SELECT EXISTS (
        SELECT FROM federation.jobs WHERE batch = $1 AND state = 'queued' AND lease_until > now() AND lease_until <= $2
    )";
    while sqlx::query_scalar(unproven).bind(id).bind(latest).fetch_one(&mut *connection).await? {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// The queues that do not hold exactly as many jobs as the ledger gave them.
/// Looking at the jobs themselves would count as deliveries.
async fn doubtful_queues(batch: &Batch, id: i64) -> Result<Vec<String>, Fault> {
    let query = sqlx::query_as(
        "SELECT queue, count(*) FROM federation.jobs
         WHERE state = 'queued' AND NOT coalesce(lease_until > now(), false)
         GROUP BY queue HAVING bool_or(batch = $1)",
    );
    let given: Vec<(String, i64)> =
        query.bind(id).fetch_all(&mut *batch.database.connection().await?).await?;
    let mut doubtful = Vec::new();
    for (queue, count) in given {
        if batch.ready_jobs(&queue).await?.map(i64::from) != Some(count) {
            doubtful.push(queue);
        }
    }
    Ok(doubtful)
}

async fn all_succeed(batch: &Batch, id: i64, jobs: &[Uuid]) -> Result<bool, Fault> {
    loop {
        let query = sqlx::query_as(
            "SELECT count(*) FILTER (WHERE state IN ('held', 'queued')), count(*) FILTER (WHERE state = 'dead')
             FROM federation.jobs WHERE batch = $1 AND id = ANY($2)",
        );
        let counts =
            query.bind(id).bind(jobs).fetch_one(&mut *batch.database.connection().await?).await?;
        match counts {
            (0i64, dead @ 0i64..) => return Ok(dead == 0),
            _ => tokio::time::sleep(POLL).await,
        }
    }
}

/// A job that was sent again must not also stay in its DLQ.
async fn drop_stale_dead_letters(batch: &Batch, id: i64) -> Result<(), Fault> {
    let query = sqlx::query_as(
        "SELECT id, epoch, queue FROM federation.jobs WHERE batch = $1 AND epoch > 1",
    );
    let resent: Vec<(Uuid, i32, String)> =
        query.bind(id).fetch_all(&mut *batch.database.connection().await?).await?;
    let epochs: HashMap<Uuid, u32> =
        resent.iter().map(|(id, epoch, _)| (*id, epoch.unsigned_abs())).collect();
    let queues = resent.iter().flat_map(|(.., queue)| queue.parse::<QueueName>());
    for domain in queues.map(|queue| queue.domain()).collect::<std::collections::BTreeSet<_>>() {
        let pass = DeadLetters::open(&batch.config, &domain).await?.with_filter(|job| {
            epochs
                .get(&uuid_of(job.id()))
                .is_some_and(|epoch| job.stamp.epoch.unwrap_or(0) < *epoch)
                && job.envelope().is_some_and(|envelope| envelope.batch() == Some(&batch.name))
        });
        pass.purge().await?;
    }
    Ok(())
}
