//! Publishes a batch's held jobs, so that each queue has a window of them and no
//! more. A worker feeds before it acks a job, so no daemon is needed.

use std::time::Duration;

use federation_core::{Priority, QueueName, internal::id_from_uuid};
use futures_util::{StreamExt, stream};
use sqlx::query;
use uuid::Uuid;

use super::{BatchQueue, full_windows::Fullness};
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
    /// This many jobs, whatever the window has.
    Extra(i64),
}

/// How many jobs may be sent now.
#[derive(Clone, Copy)]
enum Room {
    ForUrgent(i64),
    ForAny(i64),
}

/// What a look at a window finds.
enum Window {
    Open(Room),
    Full(Fullness),
    /// The batch is stopped, or has no held job.
    Idle,
}

/// What a feed did.
pub(super) struct Fed {
    pub sent: usize,
    /// Set if it ended at a window that is too full.
    pub fullness: Option<Fullness>,
}

/// Id, body, epoch, attempt, crashes, delay in milliseconds, traceparent, tracestate and urgency.
type HeldJob = (Uuid, Vec<u8>, i32, i64, i64, i64, Option<String>, Option<String>, bool);

/// Locks the next held jobs. A worker that gets one before the commit waits for its row.
/// A row that an application's open transaction has locked is passed over.
macro_rules! next_held {
    ($only:literal) => {
        concat!(
            "WITH next AS (
                 SELECT id, seq FROM federation.jobs WHERE batch = $1 AND queue = $2 AND state = 'held' ",
            $only,
            " ORDER BY seq LIMIT $3 FOR UPDATE SKIP LOCKED
             ), sized AS (
                 SELECT next.id, next.seq, sum(size) OVER (ORDER BY seq) - size AS before
                 FROM next, LATERAL (
                     SELECT octet_length(body) AS size FROM federation.job_bodies WHERE batch = $1 AND id = next.id LIMIT 1
                 ) AS stored
             )
             SELECT id FROM sized WHERE before < $4"
        )
    };
}

/// A statement of its own, so that it sees an edit that was committed while the lock was awaited.
const READ_HELD: &str = "
    SELECT j.id, body, epoch, attempt, crashes,
           greatest(0, ceil(1000 * date_part('epoch', greatest(j.not_before, b.not_before) - now())))::bigint,
           traceparent, tracestate, is_urgent
    FROM unnest($2::uuid[]) AS next (id),
         LATERAL (SELECT * FROM federation.jobs WHERE batch = $1 AND id = next.id LIMIT 1) AS j,
         LATERAL (SELECT * FROM federation.job_bodies WHERE batch = $1 AND id = next.id LIMIT 1) AS b
    ORDER BY seq";

pub(super) async fn feed(
    database: &Database,
    publishing: &PublishConnection,
    place: &BatchQueue,
    refill: Refill,
) -> Result<Fed, Error> {
    let (batch, queue, mut total) = (place.batch.0, place.queue.as_str(), 0);
    // A worker sends only what had room at first. Its own job waits meanwhile, and the
    // other slots could go on making room for as long as the batch lasts.
    let mut most = usize::MAX;
    while total < most {
        match look(database, place, refill).await? {
            Window::Open(_) => {}
            Window::Full(fullness) => return Ok(Fed { sent: total, fullness: Some(fullness) }),
            Window::Idle => break,
        }
        let _turn = database.long_transaction_turn().await?;
        let transaction = database.begin().await?;
        // The feeders of all processes take turns too, or together they would overfill the window.
        let turn = query("SELECT pg_advisory_xact_lock(hashtextextended('federation:' || $2, $1))");
        transaction.execute(turn.bind(batch).bind(queue)).await?;
        let Window::Open(room) = look(&transaction, place, refill).await? else {
            transaction.commit().await?;
            break;
        };
        let (next, room) = match room {
            Room::ForUrgent(room) => (next_held!("AND is_urgent"), room),
            Room::ForAny(room) => (next_held!(""), room),
        };
        if total == 0 && matches!(refill, Refill::AtAQuarter) {
            most = room.unsigned_abs() as usize;
        }
        let next = query(next).bind(batch).bind(queue).bind(room.min(WINDOW as i64));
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
        total += sent.len();
        if let Some(error) = results.into_iter().find_map(Result::err) {
            return Err(error.into_error());
        } else if sent.is_empty() || matches!(refill, Refill::Extra(_)) {
            break;
        }
    }
    Ok(Fed { sent: total, fullness: None })
}

/// The window, its queued jobs, and its urgent queued jobs if an urgent one is held. It has
/// no row unless the batch has a job to send.
const WINDOW_USE: &str = "
    SELECT feed_window::bigint,
           (SELECT count(*) FROM (
               SELECT FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'queued' LIMIT b.feed_window
           ) AS queued),
           CASE WHEN (SELECT seq FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'held' AND is_urgent
                      ORDER BY seq LIMIT 1) IS NOT NULL
           THEN (SELECT count(*) FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'queued' AND is_urgent) END
    FROM federation.batches b
    WHERE b.id = $1 AND paused IS NULL AND cancelled_at IS NULL AND (
        SELECT seq FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'held' ORDER BY seq LIMIT 1
    ) IS NOT NULL";

/// What the queue may take now, if some jobs are held and `refill` says to send them.
/// Urgent jobs have a window of their own, so they wait for no job of normal priority.
async fn look(
    database: &impl Statements,
    place: &BatchQueue,
    refill: Refill,
) -> Result<Window, Error> {
    let used = query(WINDOW_USE).bind(place.batch.0).bind(place.queue.as_str());
    let Some((window, queued, urgent)): Option<(i64, i64, Option<i64>)> =
        database.optional(used).await?
    else {
        return Ok(Window::Idle);
    };
    let least = match refill {
        Refill::Always => 1,
        Refill::AtAQuarter => (window / 4).max(1),
        Refill::WhenEmpty => window,
        Refill::Extra(jobs) if urgent.is_some() => return Ok(Window::Open(Room::ForUrgent(jobs))),
        Refill::Extra(jobs) => return Ok(Window::Open(Room::ForAny(jobs))),
    };
    let queued = urgent.unwrap_or(queued);
    Ok(match window - queued {
        room if room < least => Window::Full(Fullness { queued, surplus: least - room }),
        room if urgent.is_some() => Window::Open(Room::ForUrgent(room)),
        room => Window::Open(Room::ForAny(room)),
    })
}

fn message<'a>(job: &'a HeldJob, queue: &QueueName) -> Message<'a> {
    let (id, body, epoch, attempt, crashes, delay_ms, traceparent, tracestate, is_urgent) = job;
    let id = id_from_uuid(*id);
    let state = DeliveryState {
        attempt: (*attempt).try_into().unwrap_or(u32::MAX),
        crashes: (*crashes).try_into().unwrap_or(u32::MAX),
        epoch: Some(epoch.unsigned_abs()),
        priority: if *is_urgent { Priority::High } else { Priority::Normal },
        trace: traceparent.clone().map(|parent| TraceContext { parent, state: tracestate.clone() }),
        ..DeliveryState::default()
    };
    let route = Route::to(queue, Duration::from_millis(delay_ms.unsigned_abs()));
    Message { id, route, body, properties: Properties::fresh(id, &state), origin: Origin::Producer }
}
