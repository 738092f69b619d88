//! Turns a schedule's tick into a tracked job.
//!
//! A tick is one transaction under the lock of the schedule's row. It makes the job and
//! stores the next time, or does neither, so no leader is needed.

use chrono::{DateTime, TimeDelta, Utc};
use federation_core::QueueName;
use sqlx::query;
use uuid::Uuid;

use super::Timetable;
use crate::{
    error::Error,
    postgres::{Database, Statements, Transaction, ascii_only},
};

/// How many of a schedule's ticks stay on record.
const KEPT_TICKS: i64 = 100;
/// A tick that is later than this was missed, and its job stands for all that were missed.
/// One that is less late has only waited for a poll, so the next tick still counts.
const MISSED_AFTER: TimeDelta = TimeDelta::seconds(2);

const DUE: &str = "
    SELECT name FROM federation.schedules
    WHERE queue = $1 AND NOT paused AND next_at <= now() AND (retry_at IS NULL OR retry_at <= now())
    ORDER BY next_at LIMIT 100";

const LOCK_IF_DUE: &str = "
    SELECT cron, zone, next_at, clock_timestamp() FROM federation.schedules
    WHERE name = $1 AND NOT paused AND next_at <= now() FOR UPDATE SKIP LOCKED";

/// A statement of its own, so that it sees a job that was committed just before the lock.
const MUST_SKIP: &str = "
    SELECT NOT overlap AND EXISTS (
        SELECT FROM federation.jobs WHERE batch = 0 AND id = last_job AND finished_at IS NULL
    ) FROM federation.schedules WHERE name = $1";

const ENQUEUE: &str = "
    UPDATE federation.schedules SET last_job = federation.enqueue(queue, payload)
    WHERE name = $1 RETURNING last_job";

const RECORD: &str = "
    WITH pruned AS (
        DELETE FROM federation.schedule_ticks WHERE schedule = $1 AND seq <= (
            SELECT seq FROM federation.schedule_ticks WHERE schedule = $1
            ORDER BY seq DESC OFFSET $4 - 1 LIMIT 1
        )
    )
    INSERT INTO federation.schedule_ticks (schedule, due_at, job) VALUES ($1, $2, $3)";

const ADVANCE: &str =
    "UPDATE federation.schedules SET next_at = $2, error = NULL, retry_at = NULL WHERE name = $1";

const NOTE_FAILURE: &str = "
    UPDATE federation.schedules SET error = $2, retry_at = now() + interval '10 s' WHERE name = (
        SELECT name FROM federation.schedules WHERE name = $1 AND next_at <= now() FOR UPDATE SKIP LOCKED
    )";

/// Fires one tick of each due schedule of `queue`, and returns whether any moved on. A
/// schedule that fails keeps its tick for later. Only a failure of the database is returned.
pub(in crate::ledger) async fn fire_due(
    database: &Database,
    queue: &QueueName,
) -> Result<bool, Error> {
    let mut has_fired = false;
    for (name,) in database.all::<(String,)>(query(DUE).bind(queue.as_str())).await? {
        match fire(database, &name).await {
            Ok(fired) => has_fired |= fired,
            Err(error) => {
                let cause = ascii_only(&error.to_string());
                database.execute(query(NOTE_FAILURE).bind(&name).bind(cause)).await?;
                tracing::warn!(schedule = name, %error, "cannot fire a schedule");
            }
        }
    }
    Ok(has_fired)
}

/// Returns false if another process has the tick.
async fn fire(database: &Database, name: &str) -> Result<bool, Error> {
    let transaction = database.begin().await?;
    let locked: Option<(String, String, DateTime<Utc>, DateTime<Utc>)> =
        transaction.optional(query(LOCK_IF_DUE).bind(name)).await?;
    let Some((cron, zone, due_at, now)) = locked else {
        return transaction.commit().await.map(|()| false);
    };
    let covered_to = if now - due_at > MISSED_AFTER { now } else { due_at };
    let next_at = Timetable::new(&cron, &zone)?.required_after(covered_to)?;
    let (must_skip,): (bool,) = transaction.one(query(MUST_SKIP).bind(name)).await?;
    let job = if must_skip { None } else { Some(enqueue(&transaction, name).await?) };
    record(&transaction, name, Some(due_at), job).await?;
    transaction.execute(query(ADVANCE).bind(name).bind(next_at)).await?;
    transaction.commit().await?;
    match job {
        Some(job) => tracing::info!(schedule = name, %job, "schedule fired"),
        None => tracing::info!(schedule = name, "tick skipped: the last job has not ended"),
    }
    Ok(true)
}

/// Makes a job of a schedule whose row `transaction` has locked.
pub(super) async fn enqueue(transaction: &Transaction, name: &str) -> Result<Uuid, Error> {
    transaction.one(query(ENQUEUE).bind(name)).await.map(|(job,)| job)
}

/// Records a tick, and drops the oldest from a full record.
pub(super) async fn record(
    transaction: &Transaction,
    name: &str,
    due_at: Option<DateTime<Utc>>,
    job: Option<Uuid>,
) -> Result<(), Error> {
    transaction.execute(query(RECORD).bind(name).bind(due_at).bind(job).bind(KEPT_TICKS)).await
}
