//! Keeps the ledger and the dead-letter queues in agreement.
//!
//! The broker dead-letters a job that expires or passes its delivery limit, and
//! no worker sees that. Such a job is found by reading the dead-letter queue.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use federation_core::{Domain, Envelope, QueueName, internal::uuid_of};
use sqlx::query;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::{Batch, BatchId, Sending, claim::digest};
use crate::{
    amqp::{Browser, Delivery, Failure},
    error::{Error, ErrorKind},
    postgres::{Database, Statements},
};

/// A status waits this long for the broker, or for another reader of the queue.
const BROKER_TIMEOUT: Duration = Duration::from_secs(3);
/// Each search counts as a delivery of every dead job, and keeps a replay waiting.
const SHORTEST_REST: Duration = Duration::from_secs(10);

/// A dead letter of a batch job, without its body.
struct Found {
    batch: String,
    id: Uuid,
    epoch: Option<u32>,
    digest: Vec<u8>,
    failure: Failure,
}

fn sending(message: &Delivery) -> Option<Sending> {
    Sending::of(&Envelope::decode(message.body()).ok()?, &message.state())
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
        let Ok(pass) = timeout(BROKER_TIMEOUT, Browser::open(&batch.config, &domain)).await else {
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
async fn scan(database: &Database, mut pass: Browser, domain: &Domain) -> Result<i64, Error> {
    let queued = query(
        "SELECT id FROM federation.jobs WHERE state = 'queued' AND split_part(queue, '.', 1) = $1",
    );
    let queued: BTreeSet<Uuid> =
        database.all(queued.bind(domain.as_str())).await?.into_iter().map(|(id,)| id).collect();
    let mut found = Vec::new();
    while let chunk @ [_, ..] = &pass.next_chunk().await?[..] {
        for message in chunk {
            let is_queued = |it: &Sending| queued.contains(&uuid_of(it.envelope.id()));
            if let Some(Sending { batch, envelope, epoch }) = sending(message).filter(is_queued) {
                let (id, digest) = (uuid_of(envelope.id()), digest(&envelope));
                found.push(Found { batch, id, epoch, digest, failure: message.failure() });
            }
        }
    }
    pass.finish(0).await?;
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
        .bind(found.iter().map(|it| it.batch.as_bytes()).collect::<Vec<_>>())
        .bind(found.iter().map(|it| it.id).collect::<Vec<_>>())
        .bind(found.iter().map(|it| it.epoch.map(i64::from)).collect::<Vec<_>>())
        .bind(found.iter().map(|it| &*it.digest).collect::<Vec<_>>())
        .bind(found.iter().map(|it| it.failure.reason_or_unknown().name()).collect::<Vec<_>>())
        .bind(found.iter().map(|it| text(&it.failure.error)).collect::<Vec<_>>())
        .bind(found.iter().map(|it| it.failure.group()).collect::<Vec<_>>())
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
    // A dead letter with no epoch may be an edit that the ledger has never seen.
    let is_superseded = |sent: Sending| {
        let epochs = sent.epoch.zip(epochs.get(&uuid_of(sent.envelope.id())));
        sent.batch == batch.name && epochs.is_some_and(|(sent, now)| sent < *now)
    };
    for domain in domains(resent.iter().map(|(.., queue)| queue)) {
        let (mut pass, mut purged) = (Browser::open(&batch.config, &domain).await?, 0);
        while let chunk @ [_, ..] = &pass.next_chunk().await?[..] {
            for message in chunk.iter().filter(|it| sending(it).is_some_and(is_superseded)) {
                message.ack().await?;
                purged += 1;
            }
        }
        pass.finish(purged).await?;
    }
    Ok(())
}

fn domains<'a>(queues: impl Iterator<Item = &'a String>) -> BTreeSet<Domain> {
    queues.flat_map(|queue| queue.parse::<QueueName>()).map(|queue| queue.domain()).collect()
}
