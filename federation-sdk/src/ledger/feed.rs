//! Publishes a batch's held jobs, so that each queue has a window of them and no
//! more. A worker feeds before it acks a job, so no daemon is needed.

use std::time::Duration;

use federation_core::{QueueName, internal::id_from_uuid};
use futures_util::{StreamExt, stream};
use sqlx::query;
use uuid::Uuid;

use super::BatchQueue;
use crate::{
    amqp::{DeliveryState, Properties, Route},
    error::Error,
    observe::TraceContext,
    postgres::{Database, Statements},
    publish::{Message, Origin, PublishConnection, WINDOW},
};

/// Bounds the bodies that are in memory at once.
const ROUND_BYTES: i64 = 16 * 1024 * 1024;

/// How much room the window must have before it is refilled.
#[derive(Clone, Copy)]
pub(super) enum Refill {
    Always,
    /// When a quarter is free, which avoids a transaction for each job.
    AtAQuarter,
    /// Only when the window is empty, since no later ack would trigger a refill.
    WhenEmpty,
}

/// Id, body, epoch, attempt, crashes, delay in milliseconds, traceparent and tracestate.
type HeldJob = (Uuid, Vec<u8>, i32, i64, i64, i64, Option<String>, Option<String>);

/// Locks the next held jobs. A worker that gets one before the commit waits for its row.
const NEXT_HELD: &str = "
    WITH next AS (
        SELECT id, seq, epoch, attempt, crashes, not_before FROM federation.jobs
        WHERE batch = $1 AND queue = $2 AND state = 'held' ORDER BY seq LIMIT $3 FOR UPDATE
    ), sized AS (
        SELECT next.id, next.seq, sum(size) OVER (ORDER BY seq) - size AS before
        FROM next, LATERAL (
            SELECT octet_length(body) AS size FROM federation.job_bodies WHERE batch = $1 AND id = next.id LIMIT 1
        ) AS stored
    )
    SELECT id FROM sized WHERE before < $4";

/// A statement of its own, so that it sees an edit that was committed while the lock was awaited.
const READ_HELD: &str = "
    SELECT j.id, body, epoch, attempt, crashes,
           greatest(0, ceil(1000 * date_part('epoch', greatest(j.not_before, b.not_before) - now())))::bigint,
           traceparent, tracestate
    FROM unnest($2::uuid[]) AS next (id),
         LATERAL (SELECT * FROM federation.jobs WHERE batch = $1 AND id = next.id LIMIT 1) AS j,
         LATERAL (SELECT * FROM federation.job_bodies WHERE batch = $1 AND id = next.id LIMIT 1) AS b
    ORDER BY seq";

pub(super) async fn feed(
    database: &Database,
    publishing: &PublishConnection,
    place: &BatchQueue,
    refill: Refill,
) -> Result<(), Error> {
    let (batch, queue) = (place.batch.0, place.queue.as_str());
    while room(database, place, refill).await?.is_some() {
        let _turn = database.long_transaction_turn().await?;
        let transaction = database.begin().await?;
        // The feeders of all processes take turns too, or together they would overfill the window.
        let turn = query("SELECT pg_advisory_xact_lock(hashtextextended('federation:' || $2, $1))");
        transaction.execute(turn.bind(batch).bind(queue)).await?;
        let Some(room) = room(&transaction, place, refill).await? else {
            return transaction.commit().await;
        };
        let next = query(NEXT_HELD).bind(batch).bind(queue).bind(room.min(WINDOW as i64));
        let next = transaction.all(next.bind(ROUND_BYTES)).await?;
        let next: Vec<Uuid> = next.into_iter().map(|(id,)| id).collect();
        let held: Vec<HeldJob> = transaction.all(query(READ_HELD).bind(batch).bind(next)).await?;

        let sends: Vec<_> =
            held.iter().map(|job| publishing.send_or_defer(message(job, &place.queue))).collect();
        let results: Vec<_> = stream::iter(sends).buffered(WINDOW).collect().await;
        let sent: Vec<Uuid> =
            held.iter().zip(&results).filter(|(_, it)| it.is_ok()).map(|(job, _)| job.0).collect();
        let mark =
            query("UPDATE federation.jobs SET state = 'queued' WHERE batch = $1 AND id = ANY($2)");
        transaction.execute(mark.bind(batch).bind(&sent)).await?;
        transaction.commit().await?;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            return Err(error.into_error());
        } else if sent.is_empty() {
            break;
        }
    }
    Ok(())
}

/// How many more jobs the queue may have, if some are held and `refill` says to send them.
async fn room(
    database: &impl Statements,
    place: &BatchQueue,
    refill: Refill,
) -> Result<Option<i64>, Error> {
    let room = query(
        "SELECT b.feed_window - (
             SELECT count(*) FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'queued'
         ), b.feed_window::bigint
         FROM federation.batches b
         WHERE b.id = $1 AND (
             SELECT seq FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'held'
             ORDER BY seq LIMIT 1
         ) IS NOT NULL",
    );
    let room = database.optional(room.bind(place.batch.0).bind(place.queue.as_str())).await?;
    Ok(room.and_then(|(room, window): (i64, i64)| {
        let least = match refill {
            Refill::Always => 1,
            Refill::AtAQuarter => (window / 4).max(1),
            Refill::WhenEmpty => window,
        };
        (room >= least).then_some(room)
    }))
}

fn message<'a>(job: &'a HeldJob, queue: &QueueName) -> Message<'a> {
    let (id, body, epoch, attempt, crashes, delay_ms, traceparent, tracestate) = job;
    let id = id_from_uuid(*id);
    let state = DeliveryState {
        attempt: (*attempt).try_into().unwrap_or(u32::MAX),
        crashes: (*crashes).try_into().unwrap_or(u32::MAX),
        epoch: Some(epoch.unsigned_abs()),
        trace: traceparent.clone().map(|parent| TraceContext { parent, state: tracestate.clone() }),
        ..DeliveryState::default()
    };
    let route = Route::to(queue, Duration::from_millis(delay_ms.unsigned_abs()));
    Message { id, route, body, properties: Properties::fresh(id, &state), origin: Origin::Producer }
}
