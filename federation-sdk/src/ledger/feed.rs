//! Moves a batch's held jobs to their queue, so that the queue has a window of
//! them and no more. Whoever settles a job feeds before the ack, so no daemon is needed.

use std::time::Duration;

use federation_core::{QueueName, internal::id_from_uuid};
use futures_util::{StreamExt, stream};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::Fault;
use crate::{
    amqp::Properties,
    publisher::{Message, Origin, Outbox, WINDOW},
    route::Route,
    stamp::Stamp,
};

/// Bounds the bodies in memory at once.
const ROUND_BYTES: i64 = 16 * 1024 * 1024;

/// When a feed is worth its transaction.
#[derive(Clone, Copy)]
pub(super) enum Appetite {
    /// Once a quarter of the window is free.
    Quarter,
    AnyRoom,
    /// Only once no job is left whose ending would feed.
    LastChance,
}

/// Id, epoch, body, delay and traceparent.
type Held = (Uuid, i32, Vec<u8>, i64, Option<String>);

/// The batch's id and how many more jobs `queue` may have, if it has any held.
async fn room(
    connection: &mut PgConnection,
    batch: &str,
    queue: &QueueName,
) -> Result<Option<(i64, i64, i32)>, Fault> {
    let query = sqlx::query_as(
        "SELECT b.id, b.feed_window - (
             SELECT count(*) FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'queued'
         ), b.feed_window
         FROM federation.batches b
         WHERE b.name = $1 AND (
             SELECT seq FROM federation.jobs WHERE batch = b.id AND queue = $2 AND state = 'held'
             ORDER BY seq LIMIT 1
         ) IS NOT NULL",
    );
    Ok(query.bind(batch).bind(queue.as_str()).fetch_optional(connection).await?)
}

/// Returns how many jobs it published.
pub(super) async fn feed(
    connection: &mut PgConnection,
    outbox: &Outbox,
    batch: &str,
    queue: &QueueName,
    appetite: Appetite,
) -> Result<u64, Fault> {
    let is_enough = |&(_, room, window): &(i64, i64, i32)| match appetite {
        Appetite::Quarter => room > 0 && room >= (window / 4).into(),
        Appetite::AnyRoom => room > 0,
        Appetite::LastChance => room >= window.into(),
    };
    let mut fed = 0;
    while let Some((id, ..)) = room(connection, batch, queue).await?.filter(is_enough) {
        let mut transaction = connection.begin().await?;
        // Feeders take turns. One whose machine vanishes must not keep its turn.
        let turn = sqlx::query(
            "SELECT set_config('idle_in_transaction_session_timeout', '120s', true),
                    pg_advisory_xact_lock(hashtextextended('federation:' || $2, $1))",
        );
        turn.bind(id).bind(queue.as_str()).execute(&mut *transaction).await?;
        let Some((id, room, _)) = room(&mut transaction, batch, queue).await?.filter(is_enough)
        else {
            transaction.commit().await?;
            break;
        };
        // A worker that gets one of these before the commit waits on its row.
        let held = sqlx::query_as(
            "WITH next AS (
                 SELECT id, seq, epoch FROM federation.jobs
                 WHERE batch = $1 AND queue = $2 AND state = 'held' ORDER BY seq LIMIT $3 FOR UPDATE
             ), sized AS (
                 SELECT next.*, body, traceparent,
                        greatest(0, ceil(1000 * date_part('epoch', not_before - now())))::bigint AS delay_ms,
                        sum(octet_length(body)) OVER (ORDER BY seq) - octet_length(body) AS before
                 FROM next, LATERAL (
                     SELECT * FROM federation.job_bodies WHERE batch = $1 AND id = next.id LIMIT 1
                 ) AS stored
             )
             SELECT id, epoch, body, delay_ms, traceparent FROM sized WHERE before < $4 ORDER BY seq",
        );
        let held =
            held.bind(id).bind(queue.as_str()).bind(room.min(WINDOW as i64)).bind(ROUND_BYTES);
        let held: Vec<Held> = held.fetch_all(&mut *transaction).await?;
        let sends: Vec<_> =
            held.iter().map(|job| outbox.send_or_defer(message(job, queue))).collect();
        let results: Vec<_> = stream::iter(sends).buffered(WINDOW).collect().await;
        let sent: Vec<Uuid> =
            held.iter().zip(&results).filter(|(_, it)| it.is_ok()).map(|(job, _)| job.0).collect();
        let mark = sqlx::query(
            "UPDATE federation.jobs SET state = 'queued' WHERE batch = $1 AND id = ANY($2)",
        );
        mark.bind(id).bind(&sent).execute(&mut *transaction).await?;
        transaction.commit().await?;
        fed += sent.len() as u64;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            return Err(error.into_error().into());
        } else if sent.is_empty() {
            break;
        }
    }
    Ok(fed)
}

fn message<'a>(
    (id, epoch, body, delay_ms, traceparent): &'a Held,
    queue: &QueueName,
) -> Message<'a> {
    let id = id_from_uuid(*id);
    let stamp = Stamp {
        epoch: Some(epoch.unsigned_abs()),
        trace: traceparent.clone().map(|parent| crate::stamp::TraceContext { parent, state: None }),
        ..Stamp::default()
    };
    let route = Route::to(queue, Duration::from_millis(delay_ms.unsigned_abs()));
    Message { id, route, body, properties: Properties::fresh(id, &stamp), origin: Origin::Producer }
}
