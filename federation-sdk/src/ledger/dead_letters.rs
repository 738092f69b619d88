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

use super::{
    Batch, BatchId, BatchMessage,
    claim::{digest, store_message},
};
use crate::{
    amqp::{Browser, Delivery, Failure},
    config::Config,
    error::{Error, ErrorKind},
    postgres::{Database, Statements},
};

/// A status waits this long for the broker, or for another reader of the queue.
const BROKER_TIMEOUT: Duration = Duration::from_secs(3);
/// Each search counts as a delivery of every dead job, and keeps a replay waiting.
const MIN_SCAN_INTERVAL: Duration = Duration::from_secs(10);

/// A dead letter of a batch job, without its body.
struct Found {
    batch: String,
    id: Uuid,
    epoch: Option<u32>,
    digest: Vec<u8>,
    failure: Failure,
}

fn batch_message(message: &Delivery) -> Option<BatchMessage> {
    BatchMessage::of(&Envelope::decode(message.body()).ok()?, &message.state())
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
        let length = length.map_err(|_| silent())??.unwrap_or_default();
        has_marked |= search_if_due(&batch.database, &batch.config, &domain, length).await?;
    }
    Ok(has_marked)
}

/// Searches one dead-letter queue, which has `length` jobs. Returns whether it marked any.
pub(super) async fn search_if_due(
    database: &Database,
    config: &Config,
    domain: &Domain,
    length: u32,
) -> Result<bool, Error> {
    if length == 0 {
        return forget_last_scan(database, domain).await.map(|()| false);
    }
    let due = query(
        "WITH now AS (
             SELECT $2 - count(*) AS surplus FROM federation.jobs
             WHERE state = 'dead' AND split_part(queue, '.', 1) = $1
         )
         SELECT now.surplus FROM now LEFT JOIN federation.dlq_scans last ON domain = $1
         WHERE domain IS NULL OR scanned_at < now() - interval '1 hour'
            OR now.surplus <> last.surplus AND not_before <= now()",
    );
    let due = database.optional(due.bind(domain.as_str()).bind(i64::from(length))).await?;
    let Some((surplus,)): Option<(i64,)> = due else { return Ok(false) };
    // Another reader has the queue. A later call tries again.
    let Ok(pass) = timeout(BROKER_TIMEOUT, Browser::open(config, domain)).await else {
        return Ok(false);
    };
    let began = Instant::now();
    let marked = scan(database, pass?).await?;
    let note = query(
        "INSERT INTO federation.dlq_scans VALUES ($1, $2, now(), now() + make_interval(secs => $3))
         ON CONFLICT (domain) DO UPDATE
         SET surplus = excluded.surplus, scanned_at = now(), not_before = excluded.not_before",
    );
    let interval = (20 * began.elapsed()).max(MIN_SCAN_INTERVAL);
    let note = note.bind(domain.as_str()).bind(surplus - marked).bind(interval.as_secs_f64());
    database.execute(note).await.map(|()| marked > 0)
}

/// The last search says nothing about a queue that has been empty since.
async fn forget_last_scan(database: &Database, domain: &Domain) -> Result<(), Error> {
    // It looks first, so that a role that may only read gets no error where there is nothing to do.
    let exists = query("SELECT FROM federation.dlq_scans WHERE domain = $1").bind(domain.as_str());
    if database.rows(exists).await?.is_empty() {
        return Ok(());
    }
    database
        .execute(query("DELETE FROM federation.dlq_scans WHERE domain = $1").bind(domain.as_str()))
        .await
}

/// Covers every batch, since one search serves them all. Returns how many jobs it marked.
async fn scan(database: &Database, mut pass: Browser) -> Result<i64, Error> {
    let mut marked = 0;
    // The pass keeps replays out, so none of these jobs can have been sent again meanwhile.
    while let chunk @ [_, ..] = &pass.next_chunk().await?[..] {
        let found = chunk.iter().filter_map(|message| {
            let BatchMessage { batch, envelope, epoch } = batch_message(message)?;
            let (id, digest) = (uuid_of(envelope.id()), digest(&envelope));
            Some(Found { batch, id, epoch, digest, failure: message.failure() })
        });
        marked += mark_dead(database, &found.collect::<Vec<_>>()).await?;
    }
    pass.finish(0).await.map(|_| marked)
}

async fn mark_dead(database: &Database, found: &[Found]) -> Result<i64, Error> {
    if found.is_empty() {
        return Ok(0);
    }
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
                   AND state IN ('queued', 'unclaimed') AND NOT coalesce(lease_until > now(), false)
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

/// A worker of the first release ran an edited job without storing the edit, so only
/// the job's latest dead letter has it. This stores such edits, which makes their jobs
/// held, and returns how many they are.
pub(super) async fn adopt_unstored_edits(batch: &Batch, id: BatchId) -> Result<u64, Error> {
    // Such a job died at least twice: once before the edit, and once after.
    let rows = query(
        "SELECT id, epoch, queue, (SELECT sha256(body) FROM federation.job_bodies WHERE batch = $1 AND id = j.id)
         FROM federation.jobs j WHERE batch = $1 AND state = 'dead'
           AND (SELECT count(*) FROM federation.events WHERE batch = $1 AND id = j.id AND what = 'dead') > 1",
    );
    let rows: Vec<(Uuid, i32, String, Vec<u8>)> = batch.database.all(rows.bind(id.0)).await?;
    let stored: HashMap<_, _> =
        rows.iter().map(|(id, epoch, _, digest)| (*id, (epoch.unsigned_abs(), digest))).collect();
    let mut latest: HashMap<Uuid, (Failure, Option<BatchMessage>)> = HashMap::new();
    for domain in domains(rows.iter().map(|(_, _, queue, _)| queue)) {
        let mut pass = Browser::open(&batch.config, &domain).await?;
        while let chunk @ [_, ..] = &pass.next_chunk().await?[..] {
            for (failure, message) in
                chunk.iter().filter_map(|it| Some((it.failure(), batch_message(it)?)))
            {
                let job = uuid_of(message.envelope.id());
                if let Some((epoch, stored_digest)) = stored.get(&job)
                    && (&message.batch, message.epoch) == (&batch.name, Some(*epoch))
                    && latest.get(&job).is_none_or(|(known, _)| known.at < failure.at)
                {
                    latest.insert(
                        job,
                        (
                            failure,
                            Some(message).filter(|it| digest(&it.envelope) != **stored_digest),
                        ),
                    );
                }
            }
        }
        pass.finish(0).await?;
    }
    let mut adopted = 0;
    for (failure, edit) in latest.into_values() {
        if let (Some(edit), Some(Ok(queue))) = (edit, failure.queue.as_deref().map(str::parse)) {
            store_message(&batch.database, &edit, &queue).await?;
            adopted += 1;
        }
    }
    Ok(adopted)
}

/// Purges the dead letters of jobs that have been sent again since.
pub(super) async fn purge_superseded(batch: &Batch, id: BatchId) -> Result<(), Error> {
    let resent =
        query("SELECT id, epoch, queue FROM federation.jobs WHERE batch = $1 AND epoch > 1");
    let resent: Vec<(Uuid, i32, String)> = batch.database.all(resent.bind(id.0)).await?;
    let epochs: HashMap<Uuid, u32> =
        resent.iter().map(|(id, epoch, _)| (*id, epoch.unsigned_abs())).collect();
    // A dead letter with no epoch may be an edit that the ledger has never seen.
    let is_superseded = |sent: BatchMessage| {
        let epochs = sent.epoch.zip(epochs.get(&uuid_of(sent.envelope.id())));
        sent.batch == batch.name && epochs.is_some_and(|(sent, now)| sent < *now)
    };
    for domain in domains(resent.iter().map(|(.., queue)| queue)) {
        let (mut pass, mut purged) = (Browser::open(&batch.config, &domain).await?, 0);
        while let chunk @ [_, ..] = &pass.next_chunk().await?[..] {
            for message in chunk.iter().filter(|it| batch_message(it).is_some_and(is_superseded)) {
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
