//! Keeps the ledger and the dead-letter queues in agreement.
//!
//! The broker dead-letters a job that expires or passes its delivery limit, and
//! no worker sees that. Such a job is found by reading the dead-letter queue.

use std::{
    collections::{BTreeSet, HashMap},
    ops::ControlFlow,
    time::Duration,
};

use federation_core::{Domain, QueueName, Reason, internal::uuid_of};
use sqlx::query;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::{Batch, BatchId, Sending, claim::digest};
use crate::{
    DeadLetters,
    error::{Error, ErrorKind},
    postgres::{Database, Statements},
};

/// A status waits this long for the broker, or for another reader of the queue.
const BROKER_TIMEOUT: Duration = Duration::from_secs(3);
/// Each search counts as a delivery of every dead job, and keeps a replay waiting.
const SHORTEST_REST: Duration = Duration::from_secs(10);

/// A dead letter of a job that the ledger has as queued.
struct Found {
    sending: Sent,
    reason: Reason,
    error: String,
    group: String,
}

/// A [`Sending`] without its body.
struct Sent {
    batch: String,
    id: Uuid,
    epoch: Option<u32>,
    digest: Vec<u8>,
}

/// Marks as dead the queued jobs that are in a dead-letter queue. It reads a
/// queue only if its length differs from what the ledger explains. Returns
/// whether it marked any.
pub(super) async fn find_unrecorded(batch: &Batch, id: BatchId) -> Result<bool, Error> {
    let queues = query(
        "SELECT DISTINCT queue FROM federation.jobs
         WHERE batch = $1 AND state = 'queued' AND NOT coalesce(lease_until > now(), false)",
    );
    let silent = || {
        Error::new(
            ErrorKind::Timeout,
            format!("the broker did not answer within {BROKER_TIMEOUT:?}"),
        )
    };
    let mut has_marked = false;
    for domain in domains(batch.database.all(queues.bind(id.0)).await?.iter().map(|(queue,)| queue))
    {
        let length = timeout(BROKER_TIMEOUT, batch.ready_jobs(&domain.dlq())).await;
        let Some(length @ 1..) = length.map_err(|_| silent())?? else { continue };
        let due = query(
            "WITH now AS (
                 SELECT $2 - count(*) AS surplus FROM federation.jobs
                 WHERE state = 'dead' AND split_part(queue, '.', 1) = $1
             )
             SELECT now.surplus FROM now LEFT JOIN federation.dlq_scans last ON domain = $1
             WHERE domain IS NULL OR scanned_at < now() - interval '1 hour'
                OR now.surplus <> last.surplus AND not_before <= now()",
        );
        let due =
            batch.database.optional(due.bind(domain.as_str()).bind(i64::from(length))).await?;
        let Some((surplus,)): Option<(i64,)> = due else { continue };
        // Another reader has the queue. A later status tries again.
        let Ok(pass) = timeout(BROKER_TIMEOUT, DeadLetters::open(&batch.config, &domain)).await
        else {
            continue;
        };
        let began = Instant::now();
        let marked = scan(&batch.database, pass?, &domain).await?;
        let note = query(
            "INSERT INTO federation.dlq_scans VALUES ($1, $2, now(), now() + make_interval(secs => $3))
             ON CONFLICT (domain) DO UPDATE
             SET surplus = excluded.surplus, scanned_at = now(), not_before = excluded.not_before",
        );
        let rest = (20 * began.elapsed()).max(SHORTEST_REST);
        let note = note.bind(domain.as_str()).bind(surplus - marked).bind(rest.as_secs_f64());
        batch.database.execute(note).await?;
        has_marked |= marked > 0;
    }
    Ok(has_marked)
}

/// Covers every batch, since one search serves them all. Returns how many jobs it marked.
async fn scan(database: &Database, pass: DeadLetters<'_>, domain: &Domain) -> Result<i64, Error> {
    let queued = query(
        "SELECT id FROM federation.jobs WHERE state = 'queued' AND split_part(queue, '.', 1) = $1",
    );
    let queued: BTreeSet<Uuid> =
        database.all(queued.bind(domain.as_str())).await?.into_iter().map(|(id,)| id).collect();
    let mut found = Vec::new();
    let browsing = pass.browse(|job| {
        let envelope = queued.contains(&uuid_of(job.id())).then(|| job.envelope()).flatten();
        if let Some(Sending { batch, envelope, epoch }) =
            envelope.and_then(|it| Sending::of(&it, &job.stamp))
        {
            let sending = Sent { batch, id: uuid_of(job.id()), epoch, digest: digest(&envelope) };
            found.push(Found {
                sending,
                reason: job.reason(),
                error: job.error().into(),
                group: job.group(),
            });
        }
        ControlFlow::Continue(())
    });
    browsing.await?;
    let mark = |text: fn(&str) -> String| {
        query(
            "WITH marked AS (
                 UPDATE federation.jobs j
                 SET state = 'dead', finished_at = now(), reason = dead.reason, error = dead.error,
                     cause = dead.cause, attempt = 1, crashes = 0, not_before = NULL, lease_until = NULL, run = NULL
                 FROM unnest($1::bytea[], $2::uuid[], $3::bigint[], $4::bytea[], $5::text[], $6::text[], $7::text[])
                     AS dead (name, id, epoch, digest, reason, error, cause)
                 JOIN federation.batches b ON convert_to(b.name, 'UTF8') = dead.name
                 WHERE (j.batch, j.id, j.epoch) = (b.id, dead.id, dead.epoch)
                   AND state = 'queued' AND NOT coalesce(lease_until > now(), false)
                   AND dead.digest = (SELECT sha256(body) FROM federation.job_bodies WHERE batch = j.batch AND id = j.id)
                 RETURNING j.batch, j.id, j.error
             )
             INSERT INTO federation.events (batch, id, what, error)
             SELECT batch, id, 'dead', error FROM marked RETURNING 1",
        )
        .bind(found.iter().map(|it| it.sending.batch.as_bytes()).collect::<Vec<_>>())
        .bind(found.iter().map(|it| it.sending.id).collect::<Vec<_>>())
        .bind(found.iter().map(|it| it.sending.epoch.map(i64::from)).collect::<Vec<_>>())
        .bind(found.iter().map(|it| &*it.sending.digest).collect::<Vec<_>>())
        .bind(found.iter().map(|it| it.reason.name()).collect::<Vec<_>>())
        .bind(found.iter().map(|it| text(&it.error)).collect::<Vec<_>>())
        .bind(found.iter().map(|it| &*it.group).collect::<Vec<_>>())
    };
    Ok(database.all_with_text::<()>(mark).await?.len() as i64)
}

/// Purges the dead letters of jobs that have been sent again since.
pub(super) async fn purge_superseded(batch: &Batch, id: BatchId) -> Result<(), Error> {
    let resent =
        query("SELECT id, epoch, queue FROM federation.jobs WHERE batch = $1 AND epoch > 1");
    let resent: Vec<(Uuid, i32, String)> = batch.database.all(resent.bind(id.0)).await?;
    let epochs: HashMap<Uuid, u32> =
        resent.iter().map(|(id, epoch, _)| (*id, epoch.unsigned_abs())).collect();
    for domain in domains(resent.iter().map(|(.., queue)| queue)) {
        let pass = DeadLetters::open(&batch.config, &domain).await?.with_filter(|job| {
            // A dead letter with no epoch may be an edit that the ledger has never seen.
            job.stamp
                .epoch
                .zip(epochs.get(&uuid_of(job.id())))
                .is_some_and(|(sent, now)| sent < *now)
                && job.envelope().is_some_and(|envelope| envelope.batch() == Some(&batch.name))
        });
        pass.purge().await?;
    }
    Ok(())
}

fn domains<'a>(queues: impl Iterator<Item = &'a String>) -> BTreeSet<Domain> {
    queues.flat_map(|queue| queue.parse::<QueueName>()).map(|queue| queue.domain()).collect()
}
