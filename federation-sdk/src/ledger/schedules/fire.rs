//! Turns a schedule's tick into a tracked job.
//!
//! A tick is one transaction under the lock of the schedule's row. It makes the job and
//! stores the next time, or does neither, so no leader is needed.

use chrono::{DateTime, TimeDelta, Utc};
use federation_core::QueueName;
use uuid::Uuid;

use super::{Locked, Timetable};
use crate::{
    error::Error,
    postgres::{Database, Statements, Transaction, ascii_only},
};

/// How many of a schedule's ticks stay on record.
const KEPT_TICKS: i64 = 100;
/// A tick that is later than this was missed, and its job stands for all that were missed.
/// One that is less late has only waited for a poll, so the next tick still counts.
const MISSED_AFTER: TimeDelta = TimeDelta::seconds(2);

/// Fires one tick of each due schedule of `queue`, and returns whether any moved on. A
/// schedule that fails keeps its tick for later. Only a failure of the database is returned.
pub(in crate::ledger) async fn fire_due(
    database: &Database,
    queue: &QueueName,
) -> Result<bool, Error> {
    let mut has_fired = false;
    for name in database.values::<String>(sql!("schedules/due").bind(queue.as_str())).await? {
        match fire(database, &name).await {
            Ok(fired) => has_fired |= fired,
            Err(error) => {
                let cause = ascii_only(&error.to_string());
                database.execute(sql!("schedules/note_failure").bind(&name).bind(cause)).await?;
                tracing::warn!(schedule = name, %error, "cannot fire a schedule");
            }
        }
    }
    Ok(has_fired)
}

/// Returns false if another process has the tick.
async fn fire(database: &Database, name: &str) -> Result<bool, Error> {
    let transaction = database.begin().await?;
    let locked: Option<Locked> =
        transaction.optional(sql!("schedules/lock_if_due").bind(name)).await?;
    let Some(Locked { cron, zone, next_at: due_at, now }) = locked else {
        return transaction.commit().await.map(|()| false);
    };
    let covered_to = if now - due_at > MISSED_AFTER { now } else { due_at };
    let next_at = Timetable::stored(&cron, &zone)?.required_after(covered_to)?;
    let must_skip = transaction.value(sql!("schedules/must_skip").bind(name)).await?;
    let job = if must_skip { None } else { Some(enqueue(&transaction, name).await?) };
    record(&transaction, name, Some(due_at), job).await?;
    transaction.execute(sql!("schedules/advance").bind(name).bind(next_at)).await?;
    transaction.commit().await?;
    match job {
        Some(job) => tracing::info!(schedule = name, %job, "schedule fired"),
        None => tracing::info!(schedule = name, "tick skipped: the last job has not ended"),
    }
    Ok(true)
}

/// Makes a job of a schedule whose row `transaction` has locked.
pub(super) async fn enqueue(transaction: &Transaction, name: &str) -> Result<Uuid, Error> {
    transaction.value(sql!("schedules/enqueue").bind(name)).await
}

/// Records a tick, and drops the oldest from a full record.
pub(super) async fn record(
    transaction: &Transaction,
    name: &str,
    due_at: Option<DateTime<Utc>>,
    job: Option<Uuid>,
) -> Result<(), Error> {
    transaction
        .execute(sql!("schedules/record_tick").bind(name).bind(due_at).bind(job).bind(KEPT_TICKS))
        .await
}
